"""Every page, full and empty, by axe's rules of accessibility and at a phone's width."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.dashboard.visiting import (
    LAPTOP,
    PHONE,
    check_and_import,
    choose_file,
    diverse_logs,
    press,
)
from tests.support.calls import ProblemCalls, lines, ok

pytestmark = pytest.mark.slow

LONG = "w" * 200
OVERFLOWING = """[...document.querySelectorAll(".card")]
  .filter((card) => card.scrollWidth > card.clientWidth).map((card) => card.innerText)"""


def assert_reads_well(page, size):
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url
    found = Axe().run(page)
    assert found.violations_count == 0, f"{page.url}\n{found.generate_report()}"


@pytest.mark.parametrize(("size", "scheme"), [(LAPTOP, "light"), (PHONE, "dark")])
def test_every_page(page, api, locked, name, size, scheme):
    full, empty = name.ljust(64, "w"), f"{name}-empty"
    problem = diverse_logs(api, full, observations=["new", LONG, "c", "d"])
    ok(problem.upload("d" * 64, lines(LONG, "none", 500, 0)))
    ok(problem.upload("rule", lines(LONG, "none", 0, 500)))
    agent = problem.agent("a" * 64)
    agent.act_many([LONG, "short"], observation=LONG)
    agent.tell_many([LONG], [1])
    ProblemCalls.declare(api, empty, horizon=3)
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)

    own = f"compare?policy=actions&against=shares&gamma=2&observation={LONG}"
    tabs = ("logs", "bounds", "compare", "targeting", "agents")
    pages = [
        f"/problems/{full}/{own}",
        *(f"/problems/{p}/{t}" for p in (full, empty) for t in tabs),
    ]
    for path in ("/", "/problems/missing/logs", f"{locked.url}/sign-in", *pages):
        page.goto(path)
        assert_reads_well(page, size)
    with page.expect_navigation():
        press(page, "Create the agent")
    assert_reads_well(page, size)

    page.goto(f"/problems/{full}/logs")
    choose_file(page, f"{LONG}.csv", f"observation,action,reward\n{LONG},none,\n".encode())
    check_and_import(page)
    choose_file(page, "a.csv", b"observation,action,reward\nnew,none,1\n")
    for width in (710, 820, 1060, size["width"]):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OVERFLOWING) == [], width

    page.goto("/new")
    choose_file(page, f"{LONG}.csv", f"action,reward,{LONG}\n{LONG},0,\nb,2.5,\n".encode())
    press(page, "Propose a problem")
    expect(page.locator(".facts")).to_contain_text("2.5")
    assert_reads_well(page, size)
    choices = page.locator("#mapping")
    choices.get_by_label("Any amount in a range").check()
    choices.get_by_label("Least").fill("0")
    choices.get_by_label("Greatest").fill("1")
    press(page, "Propose a problem")
    expect(page.get_by_role("alert")).to_contain_text("2.5")
    page.get_by_text("Without a file").click()
    assert_reads_well(page, size)
