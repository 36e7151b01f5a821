"""The page of an agent with features."""

from playwright.sync_api import expect

from ctpsrl_client import Client
from tests.dashboard.test_appearance import assert_reads_well
from tests.dashboard.visiting import MARKUP, PHONE, submit, text_of
from tests.library import experiments, shoppers, visits
from tests.library.shop import DECLARATION, batches, log, play
from tests.support import eventually


def test_it_shows_what_matters_and_tries_a_case(page, site, service_url, name):
    path = f"/problems/{name}/agents/a"
    with Client(service_url) as client:
        problem, agent = client.problem(name), client.problem(name).agent("a")
        problem.put(**{**DECLARATION, "features": {**DECLARATION["features"], MARKUP: "category"}})
        problem.upload(
            [{**line, "features": {**line["features"], MARKUP: "x"}} for line in log()],
            dataset="staff",
        )
        agent.put(seed=1)
        assert "once the agent has made some decisions" in text_of(site.get(path))
        for numbers in batches(0, 600, 100):
            eventually(lambda: not agent.get()["fitting"], 120)
            play(agent, numbers)
        agent.decide(features={MARKUP: MARKUP})

    page.set_viewport_size(PHONE)
    page.goto(path)
    assert_reads_well(page, PHONE)
    matter = page.locator("section", has_text="Which features matter").get_by_role("rowheader")
    assert set(matter.all_inner_texts()[:2]) == {"age", "country"}
    expect(page.get_by_role("row", name="staff")).to_contain_text("Imitated")
    expect(page.get_by_label(MARKUP)).to_have_value(MARKUP)
    expect(page.get_by_label("country").locator("option")).to_have_text(
        ["(missing)", "DE", "FR", "US", "(any other)"]
    )
    for age, country, action, reason in (
        ("22", "DE", "coupon", "age"),
        ("75", "DE", "gift", "age"),
        ("22", "FR", "none", "country"),
    ):
        page.get_by_label("age", exact=True).fill(age)
        page.get_by_label("country").select_option(country)
        submit(page, "Try")
        expect(page.locator("#try tbody th").first).to_have_text(action)
        assert reason in page.locator("#reasons tbody th").all_inner_texts()[:2]
    assert "must be a number" in text_of(site.get(path, params={"try": 1, "f.age": "old"}))

    page.get_by_label("age", exact=True).fill("30")
    site.put(f"/v1{path}", json={"retired": ["none"]})
    expect(page.locator("#try tbody th").first).not_to_have_text("none")
    expect(page.get_by_label("age", exact=True)).to_have_value("30")


def test_a_case_is_tried_at_any_observation_and_step(page, service_url, name):
    with Client(service_url) as client:
        problem, agent = client.problem(name), client.problem(name).agent("a")
        problem.put(**{**shoppers.DECLARATION, "observations": ["app", "web"]})
        visits.holding(problem, shoppers.log().assign(observation="web"))
        agent.put(**shoppers.AT_RANDOM)
        shoppers.serve(shoppers.fitted(agent), range(40), observation="web")
        latest = agent.decisions()[-41]
    page.set_viewport_size(PHONE)
    page.goto(f"/problems/{name}/agents/a")
    assert_reads_well(page, PHONE)
    form, best = page.locator("#try"), page.locator("#try tbody th").first
    expect(form.get_by_label("Observation")).to_have_value("web")
    expect(form.get_by_label("Previous action")).to_have_value(latest["action"])
    form.get_by_label("Step").fill("0")
    for minutes, action in zip(("2", "30"), shoppers.RIGHT, strict=True):
        form.get_by_label("minutes").fill(minutes)
        submit(page, "Try")
        expect(best).to_have_text(action)


def test_a_suspect_is_shown_and_removed_on_the_logs_page(page, service_url, name):
    with Client(service_url) as client:
        problem = client.problem(name)
        problem.put(**experiments.ONE_LABEL, features=experiments.FEATURES)
        problem.upload(experiments.mailing(1000), dataset="test")
        problem.put_dataset("test", confounded=False)
        page.goto(f"/problems/{name}/logs")
        expect(page.locator(".audit")).to_contain_text("If not, tick “Removed” for 'opened'")
        page.get_by_text("Confirm or remove features").first.click()
        page.get_by_role("group", name="opened").get_by_label("Removed").check()
        page.get_by_role("button", name="Save the features").click()
        expect(page.locator(".features")).to_contain_text("opened (removed)")
        expect(page.locator(".audit")).to_have_count(0)
        assert problem.get()["removed_features"] == ["opened"]
