"""That the Bounds page, the terminal, the picture and the notebook show the same, and truly."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect
from rich.console import Console

from ctpsrl.interfaces.cli.report_plot import save_plot
from ctpsrl.interfaces.cli.report_text import show_report
from ctpsrl_client import Client
from ctpsrl_client.display.report_view import view_of
from tests.dashboard.visiting import PHONE, diverse_logs, press
from tests.support.calls import ProblemCalls, lines, ok


@pytest.fixture
def elsewhere(page, service_url, name, tmp_path):
    """The text of the bars in the terminal, the picture and the notebook."""

    def texts():
        with Client(service_url) as client:
            report = client.problem(name).report()
        view, console = view_of(name, report), Console(width=140, markup=False)
        with console.capture() as terminal:
            show_report(console, view, report)
        save_plot(view, tmp_path / "plot.svg")
        picture = "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
        page.goto("about:blank")
        page.set_content(report._repr_html_())
        whole = terminal.get(), page.locator(".ctpsrl").inner_text()
        bars = [text[text.index("each action's true value") :] for text in whole]
        return [" ".join(text.split()) for text in (*bars, picture)]

    return texts


def test_open_actions_come_before_those_with_a_better_worst_case(page, api, name, elsewhere):
    beaten = [f"beaten{number}" for number in range(7)]
    actions = [*beaten, "good", "untried"]
    problem = ProblemCalls.declare(api, name, observations=["new"], actions=actions)
    rows = [line for action in beaten for line in lines("new", action, 3000, 7000)]
    ok(problem.upload("test", rows + lines("new", "good", 6000, 4000)))
    ok(problem.put("/datasets/test", confounded=False))
    page.goto(f"/problems/{name}/bounds")
    expect(page.locator("article h4")).to_contain_text(
        ["good ◆ Safe action ○ Open", "untried ○ Open", "✕ Ruled out", "✕ Ruled out"]
    )
    expect(page.locator("article header")).to_contain_text("2 actions open, 7 ruled out")
    for text in elsewhere():
        assert re.search(r"good .*untried .*beaten", text)
        assert re.search(r"safe, open .*1\.000 [^a-z]*open .*ruled out", text)
        assert "and 3 more actions (3 ruled out)" in text


def test_the_ends_of_a_click_rate_differ(page, api, name, elsewhere):
    problem = ProblemCalls.declare(api, name, observations=["new"])
    ok(problem.upload("test", lines("new", "none", 21_000, 9_979_000)))
    ok(problem.put("/datasets/test", confounded=False))
    page.goto(f"/problems/{name}/bounds")
    for text in (page.locator("article").inner_text(), *elsewhere()):
        assert re.search(r"0\.00206\d+( to)? 0\.00213\d+", text), text


def test_among_many_datasets_the_one_that_disagrees_is_drawn(page, api, name, elsewhere):
    problem = ProblemCalls.declare(api, name, observations=["new"], actions=["none", "coupon"])
    rows = [
        line | {"dataset": f"d{n}"} for n in range(7) for line in lines("new", "none", 900, 100)
    ]
    odd = lines("new", "none", 0, 300) + lines("new", "coupon", 0, 300)
    ok(problem.upload(None, rows + [line | {"dataset": "odd"} for line in odd]))
    page.goto(f"/problems/{name}/bounds")
    action = page.locator(".action").filter(has_text="Conflict")
    expect(action.locator("li .name")).to_contain_text(["d", "odd", "If any one is right"])
    expect(action).to_contain_text("2 more datasets, not drawn")
    expect(page.locator(".legend")).to_contain_text("spans them, and is valid if any one is")
    for text in elsewhere():
        assert "[odd]" in text
        assert "the bar spans the datasets" in text


def test_the_bars_are_those_that_the_form_shows(page, api, name):
    diverse_logs(api, name)
    page.goto(f"/problems/{name}/bounds")
    boxes, ruled_out = page.get_by_role("checkbox"), page.locator(".tag.ruled-out")
    boxes.last.uncheck()
    expect(ruled_out).to_have_count(0)
    boxes.first.uncheck()
    with page.expect_navigation():
        press(page, "Update")
    expect(page.get_by_role("heading", name="No dataset with rows is ticked")).to_be_visible()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)
    boxes.first.check()
    page.get_by_label("Gamma", exact=True).fill("1.1")
    expect(ruled_out).to_have_count(1)
    page.get_by_role("link", name="Agents").click()
    page.go_back()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(1)
    expect(page.get_by_label("Gamma", exact=True)).to_have_value("1.1")
    expect(ruled_out).to_have_count(1)


def test_with_no_script_the_form_comes_back_as_the_bars_are(browser, service_url, api, name):
    diverse_logs(api, name)
    with browser.new_context(base_url=service_url, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"/problems/{name}/bounds")
        page.get_by_role("checkbox", name="rule").uncheck()
        press(page, "Update")
        expect(page.locator(".tag.ruled-out")).to_have_count(0)
        page.go_back()
        expect(page.locator(".tag.ruled-out")).to_have_count(1)
        expect(page.get_by_role("checkbox", name="rule")).to_be_checked()


def test_the_place_in_a_long_list_is_kept(page, api, name):
    problem = ProblemCalls.declare(api, name, observations=30, actions=5)
    ok(problem.upload("old", lines(0, 0, 5, 5)))
    page.goto(f"/problems/{name}/bounds")
    page.get_by_role("link", name="Next").click()
    page.get_by_label("Confidence").select_option(label="80%")
    expect(page.locator(".legend")).to_contain_text("80%")
    page.get_by_role("link", name="All 5 actions at 17").click()
    page.get_by_role("link", name="All observations").click()
    expect(page.locator(".pager")).to_contain_text("11 to 20 of 30")
    expect(page.get_by_role("heading", name="17", exact=True)).to_be_in_viewport()
    expect(page.get_by_label("Confidence")).to_have_value("0.8")


def test_a_phone_shows_the_best_and_the_open_actions_on_its_first_screen(page, api, name):
    diverse_logs(api, name)
    page.set_viewport_size(PHONE)
    page.goto(f"/problems/{name}/bounds")
    standings = page.locator(".standings li")
    expect(standings).to_have_text(["new: best coupon", "returning: open every action"])
    expect(standings.first).to_be_in_viewport()


def test_a_download_holds_what_was_searched_for(site, name):
    problem = ProblemCalls.declare(site, name, observations=[f"shop {at}" for at in range(30)])
    ok(problem.upload("old", lines("shop 0", "none", 5, 5)))

    def saved(query):
        text = site.get(f"/problems/{name}/bounds?as_file=1&{query}").text
        return re.findall(r'colspan="4"><bdi>shop (\d+)</bdi>', text)

    assert len(saved("")) == 30
    assert saved("q=9") == ["9", "19", "29"]
    assert saved("observation=shop 17") == ["17"]
    assert saved("q=nowhere") == []
