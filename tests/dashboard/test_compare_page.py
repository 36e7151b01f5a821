"""The answer on the dashboard, and the Compare page, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.visiting import press, text_of
from tests.reports.test_comparisons import customers
from tests.support.calls import ProblemCalls, lines, ok

SIDES = {"policy": "coupon", "against": {"dataset": "staff"}}
CHOSEN = "policy=action:coupon&against=dataset:staff"
# The band's corners and the marks, read off the axes as the browser drew them.
PICTURE = """(figure) => {
  const centre = (box) => ({ x: box.left + box.width / 2, y: box.top + box.height / 2 });
  const at = (element) => centre(element.getBoundingClientRect());
  const ticks = [...figure.querySelectorAll(".rule")].map((rule) => ({
    ...at(rule), value: +rule.nextElementSibling.textContent, isGamma: rule.hasAttribute("x1"),
  }));
  const scale = ([a, b], key, f) => (point) =>
    f(a.value) + ((point[key] - a[key]) / (b[key] - a[key])) * (f(b.value) - f(a.value));
  const logGamma = scale(ticks.filter((tick) => tick.isGamma), "x", Math.log);
  const value = scale(ticks.filter((tick) => !tick.isGamma), "y", (same) => same);
  const gamma = (point) => Math.exp(logGamma(point));
  const corners = [...figure.querySelectorAll("polygon")].flatMap((shape) =>
    [...shape.points].map((point) => point.matrixTransform(shape.getScreenCTM())));
  return {
    band: corners.map((point) => [gamma(point), value(point)]),
    zero: value(at(figure.querySelector(".zero"))),
    marks: [".breakdown", ".recorded circle", ".least circle"].map((each) => (
      gamma(at(figure.querySelector(each))))),
  };
}"""


@pytest.fixture
def problem(api, name):
    """Staff gave new customers the coupon more often, and it seems to do better everywhere."""
    declared = ProblemCalls.declare(api, name, actions=["none", "coupon"])
    rows = lines("new", "coupon", 3000, 3000) + lines("new", "none", 1200, 2800)
    rows += lines("returning", "coupon", 2000, 2000) + lines("returning", "none", 1800, 4200)
    ok(declared.upload("staff", rows))
    return declared


def compared(problem, sides=SIDES, **params):
    return ok(problem.http.post(f"{problem.path}/comparisons", json=sides, params=params))


def test_the_slider_changes_the_verdict_by_keyboard_and_the_address_keeps_it(page, problem, name):
    page.goto(f"/problems/{name}")
    statement, verdict = page.locator(".statement"), page.locator(".verdict")
    expect(statement).to_have_text(ok(problem.get("/report"))["answer"])
    page.get_by_role("link", name="against what 'staff' did").click()
    expect(statement).to_have_text(compared(problem)["statement"])
    slider = page.get_by_role("slider", name="Hidden bias")
    expect(slider).to_have_attribute("aria-valuetext", "as declared: no limit")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        slider.press(key)
    expect(statement).to_have_text(compared(problem, gamma=1.2)["statement"])
    expect(page.get_by_role("status")).to_contain_text("Better")
    expect(slider).to_be_focused()

    page.reload()
    expect(verdict).to_have_text("Better")
    expect(slider).to_have_attribute("aria-valuetext", "1.2")
    page.get_by_label("Repeated looks").check()
    expect(statement).to_have_text(compared(problem, gamma=1.2, sequential=True)["statement"])
    expect(page.locator("#answer")).not_to_contain_text("You look at the result once")

    ok(problem.put("/datasets/staff", gamma=1.1))
    slider.press("End")
    expect(verdict).to_have_text("Open")
    expect(page.get_by_role("row", name="any hidden bias")).to_be_visible()
    press(page, "Reset")
    expect(verdict).to_have_text("Better")
    expect(slider).to_have_attribute("aria-valuetext", "as declared: 1.1")


def test_a_verdict_that_could_not_be_refreshed_is_marked_and_then_catches_up(
    browser, service_url, problem, name
):
    with browser.new_context(base_url=service_url) as context:
        page = context.new_page()
        page.goto(f"/problems/{name}/compare?{CHOSEN}")
        context.set_offline(True)
        page.get_by_label("Gamma", exact=True).fill("1.2")
        expect(page.get_by_role("alert")).to_contain_text("for your earlier choices")
        expect(page.locator(".verdict")).to_have_text("Open")
        context.set_offline(False)
        expect(page.locator(".verdict")).to_have_text("Better")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_the_picture_is_the_apis_curve(page, problem, name):
    agent = problem.agent()
    agent.act_many(range(2000), allowed=["none"])
    agent.tell_many(range(2000), [1, 0, 1, 0, 0] * 400)
    page.goto(f"/problems/{name}/compare?{CHOSEN}")
    found, drawn = compared(problem), page.locator(".by-gamma").evaluate(PICTURE)
    for point in found["curve"]:
        for end in ("lower", "upper"):
            assert pytest.approx([point["gamma"], point[end]], abs=2e-3) in drawn["band"]
    assert drawn["zero"] == pytest.approx(0, abs=1e-3)
    marks = [found[kind][0]["gamma"] for kind in ("recorded_gammas", "least_gammas")]
    assert drawn["marks"] == pytest.approx([found["breakdown_gamma"], *marks], abs=2e-3)


def test_policies_are_chosen_with_no_script(browser, service_url, problem, name):
    with browser.new_context(base_url=service_url, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"/problems/{name}/compare")
        page.get_by_role("combobox", name="Is this").select_option("actions")
        page.get_by_role("combobox", name="Better than").select_option("shares")
        press(page, "Compare")
        page.get_by_role("combobox", name="new").select_option("coupon")
        page.get_by_role("combobox", name="returning").select_option("none")
        page.get_by_role("spinbutton", name="none").fill("75")
        page.get_by_role("spinbutton", name="coupon").fill("25")
        page.get_by_label("Gamma", exact=True).fill("1.1")
        press(page, "Compare")
        sides = {
            "policy": {"actions": {"new": "coupon", "returning": "none"}},
            "against": {"shares": {"none": 0.75, "coupon": 0.25}},
        }
        found = compared(problem, sides, gamma=1.1)
        expect(page.locator(".statement")).to_have_text(found["statement"])
        expect(page.locator(".chart").last.locator(".note")).to_contain_text(["better", "worse"])


def test_a_policy_for_many_observations_has_one_action_for_the_rest(site, name):
    problem = ProblemCalls.declare(site, name, observations=60, actions=["none", "coupon"])
    ok(problem.upload("staff", lines(59, "coupon", 90, 10) + lines(58, "none", 10, 90)))
    query = "policy=actions&policy.else=coupon&policy.at.50=none&against=action:none"
    said = text_of(site.get(f"/problems/{name}/compare?{query}&policy.at.gone=none"))
    actions = {str(at): "none" if at == 50 else "coupon" for at in range(60)}
    found = compared(problem, {"policy": {"actions": actions}, "against": "none"})
    assert found["statement"].split(". ")[-1] in said
    assert "50: 'none'" in said
    assert "The other 19" in said
    assert "These logs have no observation “gone”" in said


@pytest.mark.parametrize(
    ("query", "status", "told"),
    [
        ("gamma=0.5", 422, "1 or more"),
        ("gamma=nan", 422, "1 or more"),
        ("gamma=1,5", 422, "such as 1.5"),
        ("policy=action:cupon", 422, "'cupon' is not declared"),
        ("policy=dataset:old", 404, "'old' is not among the datasets"),
        ("policy=coupon", 422, "that the form does not offer"),
        ("policy=shares&policy.share.none=0", 422, "one must be above"),
        ("policy=shares&policy.share.none=1&policy.share.coupon=nan", 422, "No share may"),
        ("among=treated", 422, "all, overlap or action:NAME"),
        ("ticked=1", 200, "No dataset with rows is ticked"),
    ],
)
def test_a_wrong_address_is_explained(site, problem, name, query, status, told):
    assert told in text_of(site.get(f"/problems/{name}/compare?{query}"), status)


def test_an_invalid_field_hides_the_verdict_until_it_is_corrected(page, problem, name):
    page.goto(f"/problems/{name}/compare?{CHOSEN}&gamma=1.2")
    gamma, verdict = page.get_by_label("Gamma", exact=True), page.locator(".verdict")
    expect(verdict).to_have_text("Better")
    gamma.fill("1,5")
    expect(verdict).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("such as 1.5")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", "1.2")
    gamma.fill("9")
    expect(verdict).to_have_text("Open")
    expect(verdict).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_choices_go_along_between_bounds_and_compare(page, problem, name):
    ok(problem.upload("other", lines("new", "none", 5, 5)))
    page.goto(f"/problems/{name}/bounds")
    page.get_by_role("checkbox", name="other").uncheck()
    page.get_by_label("Confidence").select_option(label="80%")
    page.get_by_label("Gamma", exact=True).fill("1.1")
    for tab in ("Compare", "Bounds"):
        with page.expect_navigation(url=f"**/{tab.lower()}?*"):
            page.get_by_role("link", name=tab, exact=True).click()
        expect(page.get_by_role("checkbox", name="other")).not_to_be_checked()
        expect(page.get_by_label("Confidence")).to_have_value("0.8")
        expect(page.get_by_label("Gamma", exact=True)).to_have_value("1.1")


def test_any_of_many_observations_can_be_found(page, api, name):
    labels = [f"shop {at}" for at in range(439)]
    problem = ProblemCalls.declare(api, name, observations=labels, actions=["none", "coupon"])
    rows = [line for label in labels[:50] for line in lines(label, "none", 90, 90)]
    ok(problem.upload("staff", rows + lines("shop 437", "coupon", 9, 1)))
    page.goto(f"/problems/{name}/compare?policy=actions&against=action:none")
    search = page.get_by_label("At the observation")
    search.fill("p 43")
    search.blur()
    expect(page.locator("#answer")).to_contain_text("10 observations match")
    page.get_by_role("link", name="shop 437").click()
    expect(page.locator(".statement")).to_contain_text("At 'shop 437'")
    page.get_by_label("Find another observation").fill("437")
    page.get_by_label("Find another observation").blur()
    page.get_by_role("combobox", name="shop 437").select_option("coupon")
    expect(page.locator("#answer")).to_contain_text("shop 437: 'coupon'")


def test_among_chooses_the_cases_and_the_pictures_follow(page, api, name):
    declared = {"observations": ["all"], "actions": ["none", "coupon"]}
    problem = ProblemCalls.declare(api, name, **declared, features={"age": "number"})
    log = customers(np.random.default_rng(0), 2000).drop(columns="noise")
    ok(problem.upload_file("staff", log.to_csv(index=False)))
    page.goto(f"/problems/{name}/compare?policy=action:coupon&against=action:none")
    page.get_by_role("combobox", name="Among").select_option(label="Cases that got coupon")
    found = compared(
        problem, {"policy": "coupon", "against": "none", "among": {"action": "coupon"}}
    )
    expect(page.locator(".statement")).to_have_text(found["statement"])
    assert found["statement"].startswith("Among the cases that got 'coupon'")
    expect(page.locator(".key").first).to_contain_text(f"{(log.action == 'coupon').sum():,} rows")
    [age] = found["balance"]
    expect(page.locator(".balance tbody tr")).to_contain_text(f"age{abs(age['before']):.2f}")
