"""Importing a model's picks, and comparing each kind of policy, in Chromium."""

from playwright.sync_api import expect

from ctpsrl_client import Client
from tests.comparisons.shop import BIG_SPENDERS, DECLARATION, customers
from tests.dashboard.visiting import check_and_import, choose_file, match_columns


def test_picks_rules_a_stored_policy_and_an_agent_are_compared(page, service_url, name):
    log = customers(0, 1_200).drop(columns="effect")
    log["partial"] = log["model_pick"].where(log["model_pick"] == "coupon")
    with Client(service_url) as client:
        problem = client.problem(name)
        problem.put(**DECLARATION)
        page.goto(f"/problems/{name}/logs")
        choose_file(page, "test.csv", log.to_csv(index=False).encode())
        match_columns(page, model_pick="Candidate policy's pick", partial="Candidate policy's pick")
        page.get_by_label("How it chose").select_option(label="Unconfounded")
        check_and_import(page)
        problem.policy("crm").put()
        problem.agent("live").put()

        def shows(policy, against="none"):
            statement = problem.compare(policy, against)["statement"]
            expect(page.locator(".statement")).to_have_text(statement)

        page.goto(f"/problems/{name}/compare?policy=action:coupon&against=action:none")
        menu, answer = page.locator("select[name=policy]"), page.locator("#answer")
        for kind, own in (("policy", "crm"), ("agent", "live"), ("column", "model_pick")):
            menu.select_option(label=f"The {kind} {own}")
            shows({kind: own})
        menu.select_option(label="The column partial")
        expect(answer).to_contain_text("has no action for")
        page.get_by_label("Otherwise, where it is empty").select_option("none")
        shows({"column": "partial", "otherwise": "none"})

        menu.select_option(label="Rules that you write")
        page.locator("#policy-else").select_option("none")
        page.get_by_label("Rule 1: then").select_option("coupon")
        page.get_by_label("Rule 1: if").fill("<b>age</b> > 3")
        page.keyboard.press("Tab")
        expect(answer).to_contain_text("Rule 1, '<b>age</b> > 3', is refused.")
        page.get_by_label("Rule 1: if").fill("history >= 350")
        page.keyboard.press("Tab")
        shows(BIG_SPENDERS)
        page.get_by_label("Rule 2: then").select_option("coupon")
        page.get_by_label("Rule 2: if").fill("channel = 'In store' and history > 300")
        page.keyboard.press("Tab")
        second = {"when": "channel = 'In store' and history > 300", "action": "coupon"}
        both = BIG_SPENDERS | {"rules": [*BIG_SPENDERS["rules"], second]}
        shows(both)
        page.reload()
        shows(both)
        expect(page.get_by_label("Rule 3: if")).to_have_value("")
