"""The Targeting page, and a stored policy in a notebook and as a file."""

import csv
import re

import pytest
from playwright.sync_api import expect

from ctpsrl_client import Client
from ctpsrl_client.display.gain_picture import gain_picture
from ctpsrl_client.display.policy_view import gains_chart, split_statement, verdict_of
from tests.dashboard.test_access import signed_in
from tests.dashboard.test_appearance import OVERFLOWING, assert_reads_well
from tests.dashboard.visiting import (
    ADMIN_KEY,
    LAPTOP,
    MARKUP,
    PHONE,
    new_key,
    press,
    submit,
    text_of,
)
from tests.support.calls import ProblemCalls, lines, ok

FEATURE, KEEN, OTHER = "<b>kind</b>", "<i>keen</i>" + "w" * 80, "other"
FORM = {"name": "crm", "limit": "none", "form": "rules", "depth": "2", "dataset": "trial"}
LIMITED = FORM | {"limit": "share", "percent": "57", "limited": MARKUP}
CUSTOMERS = f"id,{FEATURE},age\n1,{KEEN},30\n2,{KEEN},40\n3,{OTHER},50\n"
DROP = """(text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "list.csv"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def actions_in(text):
    return {row["id"]: row["action"] for row in csv.DictReader(text.splitlines())}


def trial(http, name, confounded=False):
    """The action raises the rate from 0.2 to 0.8 for the keen half, and lowers it for the rest."""
    labels = {"observations": ["all"], "actions": ["none", MARKUP]}
    features = {FEATURE: "category", "age": "number"}
    problem = ProblemCalls.declare(http, name, **labels, features=features)
    ok(problem.put("/datasets/trial", confounded=confounded))
    rows = [
        line | {FEATURE: level, "age": age}
        for age in range(80)
        for level, best, worst in ((KEEN, MARKUP, "none"), (OTHER, "none", MARKUP))
        for line in lines("all", best, 4, 1) + lines("all", worst, 1, 4)
    ]
    ok(problem.upload("trial", rows))
    return problem


def test_a_policy_is_fitted_refitted_and_deleted_without_a_script(site, api, name):
    problem, pages = trial(api, name), f"/problems/{name}/targeting"
    assert f'href="{pages}">Who should get what?' in site.get(f"/problems/{name}/bounds").text
    assert site.post(pages, data=LIMITED).headers["location"] == f"{pages}/crm"
    policy = ok(problem.get("/policies/crm"))
    assert policy["limit"] == {"actions": [MARKUP], "share": 0.57}
    assert (policy["depth"], policy["datasets"]) == (2, None)
    assert site.get(pages).headers["location"] == f"{pages}/crm"
    shown = site.get(f"{pages}/crm")
    assert 'name="percent" step="any" value="57"' in shown.text
    assert all(rule["statement"] in text_of(shown) for rule in policy["rules"])
    assert "Targeting helps" in text_of(site.get(f"{pages}/crm?as_file=1"))
    assert site.get(f"{pages}/crm/sql").text == ok(problem.get("/policies/crm/sql"))["sql"] + "\n"
    assigned = site.post(f"{pages}/crm/assignments", files={"log": ("list.csv", CUSTOMERS)})
    assert actions_in(assigned.text) == {"1": MARKUP, "2": MARKUP, "3": "none"}
    assert "already" in text_of(site.post(pages, data=FORM), 409)

    costs = {"costs": "none = 0.01", "next": f"{pages}/crm"}
    assert site.post(f"/problems/{name}/costs", data=costs).headers["location"] == f"{pages}/crm"
    assert "Out of date" in text_of(site.get(f"{pages}?all=1"))
    assert "Fit it again" in text_of(site.get(f"{pages}/crm"))
    site.post(f"{pages}/crm/refit")
    assert "Fit it again" not in text_of(site.get(f"{pages}/crm"))
    assert ok(problem.get("/policies/crm"))["limit"] == policy["limit"]
    site.post(f"{pages}/crm", data=LIMITED | {"limit": "none"})
    assert ok(problem.get("/policies/crm"))["limit"] is None

    assert [site.post(f"{pages}/crm/delete").status_code for _ in range(2)] == [303, 303]
    for path in ("crm", "crm/refit"):
        assert site.post(f"{pages}/{path}", data=FORM).status_code == 404
    assert ok(problem.get("/policies"))["items"] == []


def test_a_refusal_is_shown_in_the_form_with_what_was_typed(site, api, name):
    problem, pages = trial(api, name), f"/problems/{name}/targeting"
    for change, told in (
        ({"limited": ["none", MARKUP]}, "The limit cannot be met"),
        ({"limited": []}, "Tick the actions"),
        ({"dataset": []}, "at least 100 logged rows"),
        ({"limit": "cost", "cost": "0.1"}, "it has none"),
        ({"limit": "cost", "cost": "-1"}, "0 or more"),
        ({"gamma": "0.5"}, "greater than or equal to 1"),
    ):
        refused = site.post(pages, data=LIMITED | change)
        assert told in text_of(refused, 422)
        assert 'name="name" value="crm"' in refused.text
        assert 'value="57"' in refused.text
    assert ok(problem.get("/policies"))["items"] == []


def test_the_page_says_what_is_needed_where_no_policy_can_be_fitted(site, api, name):
    for horizon, link in ((1, "logs"), (3, "agents")):
        ProblemCalls.declare(api, f"{name}{horizon}", horizon=horizon)
        shown = site.get(f"/problems/{name}{horizon}/targeting")
        assert f"Go to the {link}" in text_of(shown)
        assert "<form" not in shown.text


@pytest.mark.slow
def test_a_key_that_reads_sees_a_policy_but_no_control(locked, name):
    with locked.client(ADMIN_KEY) as http:
        problem = trial(http, name)
        ok(problem.put("/policies/crm"))
        ok(problem.put(costs={MARKUP: 0.1}))
    with signed_in(locked, new_key(locked, "read")[1]) as http:
        shown, listed = (http.get(f"/problems/{name}/targeting{end}") for end in ("/crm", "?all=1"))
    assert "Targeting helps" in text_of(shown)
    assert "out of date" in text_of(shown)
    assert re.search(r"<fieldset[^>]* disabled", shown.text)
    assert set(re.findall(r"<button[^>]*>(.*?)<", shown.text + listed.text)) == {
        "Sign out",
        "Assign the actions",
    }


def test_a_notebook_shows_each_verdict_under_hidden_bias(api, service_url, name, tmp_path):
    trial(api, name, confounded=True)
    with Client(service_url) as client:
        policy = client.problem(name).policy("crm")
        model, robust = policy.put(form="model"), policy.put(form="rules", gamma=1.2)
        assert policy.get()._repr_html_() == robust._repr_html_()
        unchanged = policy.put(gamma=100)
    assert [verdict_of(each).title for each in (model, robust, unchanged)] == [
        "Helps if there is no hidden bias",
        "Better than today",
        "No change is shown to help",
    ]
    for found, gain, bias in (
        (model, model["gain"]["against_logs"]["without_bias"], "if there were no hidden bias"),
        (robust, robust["gain"]["against_logs"], "with gamma 1.2"),
    ):
        chart = gains_chart(found)
        assert bias in chart.caption
        assert chart.rows[-1].ends == (gain["lower"], gain["upper"])
    first, later = split_statement(model, "python")
    assert sorted(" ".join([first, *later]).split()) == sorted(model["statement"].split())
    for found in (model, robust, unchanged):
        assert not re.search(r"<(img|i)\b|<b>", found.to_html(tmp_path / "policy.html").read_text())

    frame, rule = robust.to_frame(), robust["rules"][0]
    assert len(frame) == len(robust["rules"])
    assert frame.loc[0, ["when", "share"]].tolist() == [rule["when"], rule["share"]]
    assert frame.loc[0, "estimate"] == rule["values"][0]["estimate"]
    assert model.to_frame().empty
    assert unchanged.to_frame()["estimate"].isna().all()


def test_the_gain_is_drawn_to_scale():
    points = [(0, 0, 0, 0), (0.25, 2, 3, 4), (1, 0, 1, 2)]
    points = [dict(zip(("share", "lower", "estimate", "upper"), at, strict=True)) for at in points]
    curve = {"treated": ["a"], "share": 0.25, "points": points, "caption": ""}
    # The axis runs from 0 at y = 224 to 4 at y = 24.
    drawn = gain_picture(curve, "max", is_robust=False)
    assert 'points="0,224.0 25.0,74.0 100,174.0" class="estimated"' in drawn
    assert 'points="0,224.0 100,174.0" class="at-random"' in drawn
    assert '<polygon points="0,224.0 25.0,24.0 100,124.0 100,224.0 25.0,124.0 0,224.0"' in drawn
    assert re.search(r'x1="25.0%"[^>]*class="breakdown"', drawn)


@pytest.mark.slow
def test_from_costs_to_a_list_in_a_browser(page, api, name):
    trial(api, name)
    page.goto(f"/problems/{name}/bounds")
    page.get_by_role("link", name="Who should get what?").click()
    press(page, "Set the costs of actions")
    page.get_by_role("textbox", name="Costs of actions").fill(f"{MARKUP} = 0.1")
    submit(page, "Save the costs")
    page.get_by_label("On the share").check()
    page.get_by_label("Greatest share").fill("60")
    expect(page.get_by_role("checkbox", name=MARKUP)).to_be_checked()
    page.get_by_role("checkbox", name="none").check()
    press(page, "Fit the policy")
    expect(page.locator("#settings").get_by_role("alert")).to_contain_text("cannot be met")
    assert_reads_well(page, LAPTOP)

    page.get_by_role("checkbox", name="none").uncheck()
    held = []
    page.route("**/targeting", lambda route: held.append(route), times=1)
    with page.expect_request("**/targeting"):
        press(page, "Fit the policy")
    expect(page.get_by_role("status")).to_contain_text("Fitting the policy")
    with page.expect_navigation():
        while not held:
            page.wait_for_timeout(10)
        held[0].continue_()
    expect(page.locator(".verdict")).to_have_text("Targeting helps")
    expect(page.locator(".rules ol")).to_contain_text(repr(MARKUP))
    expect(page.locator(".rules ol")).to_contain_text(FEATURE)
    expect(page.locator(".by-share")).to_contain_text("The policy treats 50%")

    lacking = {"name": "list.csv", "mimeType": "text/csv", "buffer": b"id,age\n1,30\n"}
    page.get_by_label("Drop a file").set_input_files(lacking)
    expect(page.locator("#assign").get_by_role("alert")).to_contain_text(f"no column {FEATURE!r}")
    page.get_by_text("How to read the file").click()
    page.get_by_label("Line of the column names").fill("2")
    with page.expect_download() as download:
        page.evaluate(DROP, f"a,b,c\n{CUSTOMERS}" + f"1,{KEEN},30\n" * 97)
    assert actions_in(download.value.path().read_text()) == {"1": MARKUP, "2": MARKUP, "3": "none"}
    expect(page.locator("#assign").get_by_role("status")).to_contain_text("100 rows")
    expect(page.locator("#assign .reply")).to_contain_text("over the limit of 60.0%")

    for summary in page.locator(".ctpsrl summary").all():
        summary.click()
    for size, scheme in ((LAPTOP, "light"), (PHONE, "dark")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        assert_reads_well(page, size)
        assert page.evaluate(OVERFLOWING) == []
    press(page, "Delete")
    submit(page, "Delete the policy")
    expect(page.get_by_role("heading", name="Who should get what?")).to_be_visible()
