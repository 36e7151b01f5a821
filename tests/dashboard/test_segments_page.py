"""The Bounds page of a problem with features, in Chromium."""

from playwright.sync_api import expect

from tests.dashboard.visiting import MARKUP, PHONE, press, text_of
from tests.reports.test_segments import FEATURES, experiment
from tests.support.calls import ProblemCalls, ok


def test_choosing_between_learned_segments_and_columns(page, api, name):
    declaration = {"observations": ["all"], "actions": ["none", "coupon"], "features": FEATURES}
    problem = ProblemCalls.declare(api, name, **declaration)
    ok(problem.upload_file("test", experiment().replace("FR", MARKUP).to_csv(index=False)))
    ok(problem.put("/datasets/test", confounded=False))
    headings = page.locator("article h3")
    page.goto(f"/problems/{name}/bounds")
    expect(headings).to_have_text(["age >= 40 or missing", "age < 40"])
    expect(page.locator(".advice")).to_contain_text("went into finding the segments")

    page.get_by_label("Group by").select_option("country")
    press(page, "Update")
    expect(headings).to_have_count(5)
    expect(headings.filter(has_text="<img src=x")).to_have_count(1)
    page.get_by_label("And by").select_option("age")
    press(page, "Update")
    page.get_by_label("Find a group").fill("country = DE")
    press(page, "Search")
    expect(headings).to_have_count(5)
    expect(headings.filter(has_text="country = DE and age is missing")).to_have_count(1)
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    for choice in page.locator("select[name=by]").all():
        choice.select_option(index=0)
    press(page, "Update")
    expect(headings).to_have_count(2)


def test_a_column_that_is_never_missing_is_not_said_to_be(site, name):
    declaration = {"observations": ["all"], "actions": ["none", "coupon"], "features": FEATURES}
    problem = ProblemCalls.declare(site, name, **declaration)
    ok(problem.upload_file("test", experiment().dropna().to_csv(index=False)))
    ok(problem.put("/datasets/test", confounded=False))
    assert any("or missing" in each["observation"] for each in ok(problem.get("/report"))["items"])
    for address in ("bounds", "bounds?as_file=1", "compare?policy=actions"):
        said = text_of(site.get(f"/problems/{name}/{address}"))
        assert "age >= 40" in said
        assert "or missing" not in said
