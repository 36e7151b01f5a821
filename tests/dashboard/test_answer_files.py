"""The HTML file and the notebook's cell, in Chromium."""

import re
from dataclasses import replace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from ctpsrl.reports.comparisons.records import Balance, Cause
from ctpsrl_client import Client
from ctpsrl_client.display.report_html import comparison_document
from tests.dashboard.visiting import MARKUP, PHONE
from tests.support.calls import ProblemCalls, lines, ok
from tests.support.comparisons import BALANCE, COUNTS, comparison, gain, partial_overlap

GOOD, BAD = f"</svg></title></style>{MARKUP}", "<script>alert(1)</script>$x$"
COLUMN = "<img src=y>"


@pytest.fixture
def problem(api, service_url, name):
    """Every label is markup. The feature predicts the action, so the picture names it."""
    labels = {"observations": [MARKUP, "w" * 200], "actions": [BAD, GOOD]}
    declared = ProblemCalls.declare(api, name, **labels, features={COLUMN: "category"})
    rows = [
        line | {COLUMN: level}
        for observation in labels["observations"]
        for level, given in (("<img src=z>", 3), ("plain", 1))
        for line in lines(observation, GOOD, 70 * given, 30 * given)
        + lines(observation, BAD, 60, 140)
    ]
    ok(declared.upload("staff", rows))
    with Client(service_url) as client:
        yield client.problem(name)


def assert_shows_text(page, sentence):
    expect(page.locator(".statement")).to_have_text(sentence)
    expect(page.locator(".by-gamma text").filter(has_text=COLUMN)).to_have_count(1)
    assert page.locator(".ctpsrl :is(img, script)").count() == 0
    assert "</svg></title></style><img" in page.locator(".ctpsrl").inner_text()


def test_labels_stay_text_and_a_file_needs_nothing_else(browser, problem, tmp_path):
    report, comparison = problem.report(), problem.compare(GOOD, BAD)
    with browser.new_context(offline=True) as context:
        page, loads = context.new_page(), []
        page.on("request", lambda request: loads.append(request.url))
        for found, sentence in ((report, report["answer"]), (comparison, comparison["statement"])):
            file = found.to_html(tmp_path / "answer.html")
            assert not re.search(r"<(script|link)|<[^>]*(href|src)=\"|url\(", file.read_text())
            page.goto(file.as_uri())
            assert_shows_text(page, sentence)
            assert loads == [file.as_uri()]
            loads.clear()
            page.goto("about:blank")
            page.set_content(found._repr_html_())
            assert_shows_text(page, sentence)


def test_the_dashboard_offers_the_same_file(page, problem, name):
    page.goto(f"/problems/{name}/bounds?gamma=1.3")
    for kind, found in (
        ("report", problem.report(gamma=1.3)["answer"]),
        ("comparison", problem.compare(GOOD, {"dataset": "staff"}, gamma=1.3)["statement"]),
    ):
        assert_shows_text(page, found)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.suggested_filename == f"{name}-{kind}.html"
        with page.context.new_page() as opened:
            opened.set_content(download.value.path().read_text())
            assert_shows_text(opened, found)
        if kind == "report":
            page.get_by_role("link", name="against what 'staff' did").click()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_file_is_accessible_and_fits_a_phone(browser, problem, tmp_path, scheme):
    with browser.new_context(viewport=PHONE, color_scheme=scheme, bypass_csp=True) as context:
        page = context.new_page()
        for found in (problem.report(), problem.compare(GOOD, BAD)):
            page.goto(found.to_html(tmp_path / "answer.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            checked = Axe().run(page)
            assert checked.violations_count == 0, checked.generate_report()


# Each bar's height, and each dot's place as a multiple of the band's width.
DIAGNOSTICS = """() => {
  const all = (selector) =>
    [...document.querySelectorAll(selector)].map((each) => each.getBoundingClientRect());
  const [band] = all(".balanced");
  const place = (dot) => (dot.left + dot.width / 2 - band.left) / band.width;
  const [axis] = all(".overlap .zero");
  return {
    taken: all("rect.is-taken").map((bar) => axis.top + axis.height / 2 - bar.top),
    others: all("rect.is-other").map((bar) => bar.bottom - axis.top - axis.height / 2),
    before: all("circle.is-before").slice(0, 3).map(place),
    after: all("circle.is-after").slice(0, 3).map(place),
  };
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_overlap_and_balance_are_drawn_to_scale_and_fit_a_phone(browser, scheme):
    overlap = replace(partial_overlap(gain(0.02, 0.08, 0.05)), others=MARKUP)
    balance = [*BALANCE, Balance(MARKUP + "w" * 200, BAD, 0, 0)]
    causes = [Cause("conflict", f"The logs disagree on {MARKUP}.")]
    found = comparison(gain(-0.4, 0.5), overlap=overlap, balance=balance, causes=causes)
    with browser.new_context(viewport=PHONE, color_scheme=scheme, bypass_csp=True) as context:
        page = context.new_page()
        page.set_content(comparison_document("p", found, "python").as_page())
        page.get_by_text("3 more columns").click()
        expect(page.locator(".flag")).to_have_text(["Better where both were tried", "Conflict"])
        expect(page.locator(".statement")).to_have_text(found["statement"])
        assert page.locator("img, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        checked, drawn = Axe().run(page), page.evaluate(DIAGNOSTICS)
    assert checked.violations_count == 0, checked.generate_report()
    for side, counts in zip(("taken", "others"), zip(*COUNTS, strict=True), strict=True):
        shares = [height / max(drawn[side]) for height in drawn[side]]
        assert shares == pytest.approx(
            [max(n / max(counts), 3 / 84) for n in counts if n], abs=0.01
        )
    assert drawn["before"] == pytest.approx([3, 9, 6.2], rel=0.02)
    assert drawn["after"] == pytest.approx([1.4, 0.4, 0.2], abs=0.05)
