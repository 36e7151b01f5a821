"""Forecasting a launch from the agent's page, in Chromium."""

from playwright.sync_api import expect

from tests.support.calls import ProblemCalls, lines, ok


def test_a_launch_is_forecast_beside_the_traffic_control(page, api, name):
    problem = ProblemCalls.declare(api, name)
    ok(problem.put("/datasets/trial", confounded=False), 200, 201)
    problem.upload("trial", lines("new", "none", 100, 900) + lines("new", "coupon", 300, 700))
    agent = problem.agent(traffic=0)
    page.goto(f"/problems/{name}/agents/a")
    card = page.locator("#forecast")
    card.get_by_role("button").click()
    expect(card.get_by_role("alert")).to_contain_text("fill in “Episodes a day”")

    card.get_by_label("Episodes a day").fill("5000")
    card.get_by_label("Baseline action").select_option("none")
    card.get_by_role("button").click()
    expect(card).to_contain_text("Days to a verdict", timeout=60_000)
    same = ok(agent.get("/forecast", traffic=0.1, per_day=5000, baseline="none"))
    expect(card).to_contain_text(same["statement"])
    assert ok(agent.get())["traffic"] == 0
