"""The dashboard as people use it, in Chromium."""

import csv
import io
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.dashboard.visiting import (
    MARKUP,
    check_and_import,
    choose_file,
    diverse_logs,
    match_columns,
    press,
)
from tests.support import require
from tests.support.calls import AgentCalls, ProblemCalls, ok

GIFT = "<b>gift</b>"
# The ends of each bar, read off the axis as the browser drew both, and its height above its row's.
DRAWN = """(figure) => {
  const middle = (element) => {
    const box = element.getBoundingClientRect();
    return { x: box.left + box.width / 2, y: box.top + box.height / 2 };
  };
  const [lines, labels] = [".grid", "text"].map((each) => [...figure.querySelectorAll(each)]);
  const [start, end] = [0, -1].map((i) => [middle(lines.at(i)).x, +labels.at(i).textContent]);
  const value = (x) => start[1] + ((x - start[0]) / (end[0] - start[0])) * (end[1] - start[1]);
  return [...figure.querySelectorAll(".track")].map((track) => ({
    ends: [...track.querySelectorAll("line:not(.bar)")].map((cap) => value(middle(cap).x)),
    offset: middle(track.querySelector(".bar")).y - middle(track).y,
  }));
}"""
CURVE = """(chart) => {
  const y = (element) => element.getBBox().y + element.getBBox().height / 2;
  const labels = [...chart.querySelectorAll(".beside")];
  const [low, high] = [0, -1].map((i) => labels.at(i));
  const [bottom, top] = [low, high].map((label) => y(label.previousElementSibling));
  const scale = (high.textContent - low.textContent) / (top - bottom);
  const points = [...chart.querySelectorAll("circle")];
  return points.map((point) => +low.textContent + (y(point) - bottom) * scale);
}"""


def table(*groups):
    text = io.StringIO()
    rows = [row for *row, count in groups for _ in range(count)]
    csv.writer(text).writerows([("Segment", "<i>Offer</i>", "Booked"), *rows])
    return text.getvalue().encode()


def match(page):
    match_columns(page, Segment="Observation", Booked="Reward", **{"<i>Offer</i>": "Action"})


def test_from_a_file_to_live_decisions(page, api, name):
    page.goto("/new")
    people = table((MARKUP, GIFT, 1, 720), (MARKUP, GIFT, 0, 180), (MARKUP, "none", 0, 100))
    choose_file(page, "people.csv", people)
    match(page)
    press(page, "Propose a problem")
    expect(page.locator(".facts")).to_contain_text(MARKUP)
    page.get_by_label("Name of the problem").fill(name)
    press(page, "Create and import")
    expect(page.get_by_role("status")).to_contain_text("Stored 1,000 rows")

    choose_file(page, "rule.csv", table((MARKUP, "none", 1, 5), (MARKUP, "none", "<u>7</u>", 1)))
    match(page)
    press(page, "Check the log")
    cells = page.get_by_role("alert").get_by_role("cell")
    expect(cells).to_contain_text(["7", "Booked", "<u>7</u>", "is not"])
    choose_file(page, "rule.csv", table((MARKUP, "none", 1, 200), (MARKUP, "none", 0, 800)))
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_label("Read Booked as")).to_have_value("reward:Booked")
    check_and_import(page)
    expect(page.get_by_role("row", name="rule 1,000 1 1 of 1 1 of 2")).to_be_visible()

    page.get_by_role("link", name="See what the logs show").click()
    expect(page.get_by_role("heading", level=3)).to_have_text(MARKUP)
    expect(page.get_by_role("heading", level=4)).to_have_text(
        [f"{GIFT} ★ Best", "none ✕ Ruled out"]
    )
    assert page.locator("main img, main b, main i").count() == 0

    page.get_by_role("link", name="Agents").click()
    press(page, "Create the agent")
    expect(page.get_by_role("heading", name="No decisions yet")).to_be_visible()
    agent = AgentCalls(api, f"/v1/problems/{name}/agents/live")
    agent.act_many(range(61), observation=MARKUP)
    agent.tell_many(range(60), [0] * 10 + [1] * 50)
    page.reload()
    assert page.locator("#curve .curve").evaluate(CURVE) == pytest.approx([11 / 21, 1, 1], abs=1e-3)
    expect(page.locator(".tiles dt + dd")).to_have_text(["61", "60", "1", "0"])
    expect(page.get_by_role("row").filter(has_text="Pending")).to_contain_text(GIFT)
    assert page.locator("main img, main b").count() == 0

    press(page, "Switch to safe mode")
    press(page, "Switch now")
    expect(page.get_by_role("heading", name="live Safe mode")).to_be_visible()
    expect(page.locator(".action .share")).to_contain_text(["100% likely", "0% likely"])
    assert agent.act("later", observation=MARKUP) == GIFT
    assert agent.trail(episode="later")[0]["source"] == "safe"


@pytest.mark.parametrize("width", [1280, 360])
def test_bars_are_the_apis_bounds_and_lie_beside_their_text(page, api, name, width):
    problem = diverse_logs(api, name)
    page.goto(f"/problems/{name}/bounds")
    page.set_viewport_size({"width": width, "height": 800})
    page.get_by_label("Confidence").select_option(label="80%")
    press(page, "Update")
    page.wait_for_url("**confidence=0.8*")
    none, coupon = problem.everything("/bounds", observation="new", confidence=0.8)
    sources = [each for row in (coupon, none) for each in (*row["by_dataset"].values(), row)]
    drawn = page.locator(".intervals").first.evaluate(DRAWN)
    for bar, source in zip(drawn, sources, strict=True):
        expected = [source["reward"]["lower"], source["reward"]["upper"]]
        assert bar["ends"] == pytest.approx(expected, abs=1e-4)
        assert abs(bar["offset"]) < 2


def test_without_one_dataset_nothing_is_ruled_out(page, api, name):
    diverse_logs(api, name)
    page.goto(f"/problems/{name}/bounds")
    expect(page.locator(".tag.ruled-out")).to_have_count(1)
    page.get_by_role("checkbox", name="rule").uncheck()
    press(page, "Update")
    expect(page.locator(".advice")).to_contain_text("these logs decide nothing")
    expect(page.locator(".tag.ruled-out")).to_have_count(0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_large_dropped_file_is_previewed_by_its_top_and_stored_whole(page, api, name, encoding):
    ProblemCalls.declare(api, name, observations=["é" * 30])
    text = "observation,action,reward\n" + f"{'é' * 30},gift,1\n" * 20_000
    page.goto(f"/problems/{name}/logs")
    drop = """([text, wide]) => {
      const bytes = wide ? Uint16Array.from("\\ufeff" + text, (c) => c.charCodeAt(0)) : text;
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([bytes], "big.csv"));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    with page.expect_request("**/preview?*top=1"):
        page.evaluate(drop, [text, encoding == "utf-16"])
    expect(page.locator(".samples bdi").first).to_have_text("é" * 30)
    check_and_import(page)
    expect(page.get_by_role("status")).to_contain_text("Stored 20,000 rows")


def test_the_keyboard_alone_switches_to_safe_mode(page, api, name):
    agent = diverse_logs(api, name).agent("live")

    def reach(text):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == text:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {text!r}")

    page.goto(f"/problems/{name}/bounds")
    reach("Skip to the content")
    with page.expect_navigation():
        reach("Agents")
    reach("Switch to safe mode")
    page.keyboard.press("Escape")
    assert ok(agent.get())["mode"] == "learn"
    page.keyboard.press("Enter")
    with page.expect_navigation():
        reach("Switch now")
    assert ok(agent.get())["mode"] == "safe"


@pytest.mark.parametrize("traffic", [0, 0.5, 1])
def test_the_commands_for_a_new_agent_run_as_shown(page, api, name, traffic):
    require(shutil.which("curl"), "curl is not on PATH")
    label = "it's $(exit 1) `false`"
    problem = ProblemCalls.declare(api, name, observations=[label], horizon=3)
    agent = problem.agent("live", traffic=traffic)
    page.goto(f"/problems/{name}/agents")
    script = page.locator("pre").inner_text()
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True, timeout=60)
    assert [(each["observation"], each["learned_reward"]) for each in agent.trail()] == [(label, 1)]
