"""The page of an agent with features."""

from playwright.sync_api import expect

from ctpsrl_client import Client
from tests.dashboard.test_appearance import assert_reads_well
from tests.dashboard.visiting import MARKUP, PHONE, press, text_of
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
    for age, shown in (("22", "coupon"), ("75", "gift"), ("old", "must be a number")):
        page.get_by_label("age", exact=True).fill(age)
        page.get_by_label("country").fill("DE")
        with page.expect_navigation():
            press(page, "Try")
        expect(page.locator("#try tbody th, #try [role=alert]").first).to_contain_text(shown)
