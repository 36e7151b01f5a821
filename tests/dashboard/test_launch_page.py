"""Running a launch from the agent's page, in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.test_access import sign_in
from tests.dashboard.test_pages import curve
from tests.dashboard.visiting import ADMIN_KEY, press, submit, text_of, version_of
from tests.support.calls import ProblemCalls, lines, ok


def serve(agent, numbers, pays="coupon", **fields):
    episodes = [f"e{n}" for n in numbers]
    actions = agent.act_many(episodes, **fields)
    agent.tell_many(episodes, [int(action == pays) for action in actions])


def test_a_launch_is_ramped_watched_and_stopped(page, api, name):
    agent = ProblemCalls.declare(api, name).agent(traffic=0, seed=1)
    serve(agent, range(50), baseline="none")
    page.clock.install()
    page.goto(f"/problems/{name}/agents/a")
    expect(page.locator("#state h2")).to_have_text("a Shadow mode")
    expect(page.locator("#lift")).to_contain_text("In shadow mode the agent agreed")

    page.get_by_label("The agent's share").fill("50")
    page.get_by_label("Halt once").check()
    press(page, "Set the traffic")
    expect(page.locator("#state")).to_contain_text("50% of the traffic")
    assert ok(agent.get())["halt_on_harm"]

    page.get_by_label("The agent's share").fill("75")
    for first in range(100, 700, 100):
        serve(agent, range(first, first + 100), baseline="none")
    page.clock.fast_forward(6000)
    expect(page.locator("#lift h2")).to_contain_text("Better")
    expect(page.locator("#lift").get_by_role("img").first).to_have_accessible_name(
        ok(agent.get("/lift"))["statement"]
    )
    expect(page.get_by_label("The agent's share")).to_have_value("75")
    expect(page.locator("#traffic")).to_contain_text("The agent decides 50%")

    press(page, "Stop")
    press(page, "Stop now")
    expect(page.locator("#traffic tbody td")).to_have_text(["0%", "50%", "0%"])
    expect(page.locator("#state h2")).to_have_text("a Stopped")
    assert ok(agent.ask("after", baseline="none"))["arm"] == "baseline"
    assert ok(agent.get())["halt_on_harm"]

    agent.delete()
    page.clock.fast_forward(6000)
    expect(page.get_by_role("alert")).to_contain_text("could not be refreshed")


def test_two_admins_cannot_undo_each_others_stop(page, api, name):
    agent = ProblemCalls.declare(api, name).agent(traffic=0.2, default_action="none")
    agent.act("first")
    colleague = page.context.new_page()
    page.clock.install()
    for tab in (page, colleague):
        tab.goto(f"/problems/{name}/agents/a")
    page.get_by_label("The agent's share").fill("60")
    press(colleague, "Stop")
    submit(colleague, "Stop now")

    page.clock.fast_forward(6000)
    expect(page.locator("#traffic")).to_contain_text("The agent is stopped")
    press(page, "Set the traffic")
    expect(page.locator("#traffic").get_by_role("alert")).to_contain_text("Nothing was saved")
    expect(page.get_by_label("The agent's share")).to_have_value("60")
    assert ok(agent.get())["traffic"] == 0

    with page.expect_navigation():
        page.get_by_role("link", name="Load the current settings").click()
    expect(page.get_by_label("The agent's share")).to_have_value("0")
    press(colleague, "Stop")
    page.get_by_label("The agent's share").fill("60")
    page.get_by_label("Default action").select_option("gift")
    submit(page, "Set the traffic")
    assert ok(agent.get())["traffic"] == 0.6
    submit(colleague, "Stop now")
    assert (ok(agent.get())["traffic"], agent.act("last")) == (0, "gift")


def test_every_change_but_a_stop_needs_the_current_version(site, name):
    problem = ProblemCalls.declare(site, name)
    agent, address = problem.agent(traffic=0, min_probability=0.3), f"/problems/{name}/agents/a"
    agent.act("e", baseline="none")
    seen = version_of(site, address)
    ok(agent.put(traffic=0.5))
    # With a fourth action the floor is impossible, which must not prevent the stop.
    ok(problem.put(actions=["call"]))
    assert site.post(f"{address}/stop").is_redirect
    before = ok(agent.get())
    assert before["traffic"] == 0
    forms = {"traffic": {"percent": 5}, "mode": {"mode": "safe"}}
    for route, form in (forms | {"retired": {"label": "gift", "retired": "yes"}}).items():
        assert "has changed" in text_of(site.post(f"{address}/{route}", data=form | seen), 409)
    assert ok(agent.get()) == before


def test_a_split_never_makes_requests_fail_unawares(site, name):
    agent, address = ProblemCalls.declare(site, name).agent(), f"/problems/{name}/agents/a"
    agent.act("e")

    def post(**form):
        return site.post(f"{address}/traffic", data=form | version_of(site, address))

    assert "would be refused" in text_of(post(percent=50), 422)
    assert "from 0 to 100" in text_of(post(percent="nan"), 422)
    assert ok(agent.get())["traffic"] == 1
    assert post(percent=100, halt_on_harm="yes").is_redirect
    assert "Learning 95% of the traffic" in text_of(site.get(address))
    assert post(percent=50, default_action="none").is_redirect


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({}, ("gift", "coupon")),
        ({"default_action": "none"}, ("none", "coupon")),
        ({"retired": ["gift"]}, ("none", "coupon")),
    ],
)
def test_the_page_says_what_a_stop_would_serve_and_then_what_it_served(
    site, name, settings, served
):
    problem = ProblemCalls.declare(site, name, available={"returning": ["coupon", "gift"]})
    logged = lines("new", "gift", 9, 90) + lines("new", "none", 5, 5)
    ok(problem.upload("staff", logged + lines("returning", "coupon", 3, 3)))
    agent, address = problem.agent(**settings), f"/problems/{name}/agents/a"
    agent.act_many(range(20), allowed=["coupon"])
    assert "gets {} at new , {} at returning".format(*served) in text_of(site.get(address))
    site.post(f"{address}/stop")
    assert (agent.act("x"), agent.act("y", observation="returning")) == served
    shown = text_of(site.get(address, params={"observation": "new"}))
    assert re.search(rf"{served[0]} [^%]*\d+% recommended 100% served", shown)
    assert "a Stopped" in text_of(site.get(f"/problems/{name}/agents?all=1"))


def test_a_halted_agent_says_why_it_takes_no_traffic(site, name):
    agent = ProblemCalls.declare(site, name).agent(traffic=0.5, halt_on_harm=True, seed=1)
    address = f"/problems/{name}/agents/a"
    episodes = range(400)
    arms = [each["arm"] for each in ok(agent.ask_many(episodes, baseline="none"))["results"]]
    assert "Another 400 have no final outcome" in text_of(site.get(address))
    agent.tell_many(episodes, [int(arm == "baseline") for arm in arms])
    assert "a Halted" in text_of(site.get(address))
    form = {"percent": 20} | version_of(site, address)
    refusal = site.post(f"{address}/traffic", data=form | {"halt_on_harm": "yes"})
    assert "turn off “Halt once the lift shows harm”" in text_of(refusal, 409)
    assert site.post(f"{address}/traffic", data=form).is_redirect
    assert "a Learning 20% of the traffic" in text_of(site.get(address))


def test_double_clicks_retiring_and_a_hung_server(page, api, name):
    problem = ProblemCalls.declare(api, name)
    upload = ok(problem.upload("d", lines("new", "none", 1, 1)))["upload"]
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.goto(f"/problems/{name}/logs")
    press(page, "Withdraw")
    problem.delete(f"/uploads/{upload}")
    with page.expect_navigation():
        page.get_by_role("button", name="Withdraw the upload").dblclick()
    page.clock.install()
    page.goto(f"/problems/{name}/agents")
    with page.expect_navigation():
        page.get_by_role("button", name="Create the agent").dblclick()
    assert len(posts) == 2

    for verb, retired in (("Retire", ["gift"]), ("Restore", [])):
        press(page, f"{verb} an action")
        page.get_by_label(f"Action to {verb.lower()}").select_option("gift")
        submit(page, verb)
        assert ok(problem.get("/agents/live"))["retired"] == retired

    held = []
    page.route("**/agents/live", lambda route: held.append(route))
    with page.expect_request("**/agents/live"):
        page.clock.fast_forward(6000)
    page.clock.fast_forward(11_000)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    held[0].continue_()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_signing_in_again_returns_to_the_page(page, locked, name):
    with locked.client(ADMIN_KEY) as http:
        ProblemCalls.declare(http, name).agent()
    page.goto(address := f"{locked.url}/problems/{name}/agents/a?q=new")
    sign_in(page, ADMIN_KEY)
    page.context.clear_cookies()
    press(page, "Stop")
    press(page, "Stop now")
    page.get_by_role("link", name="Sign in").click()
    sign_in(page, ADMIN_KEY)
    assert page.url == address


def test_a_refund_counts_where_its_episode_finished(site, name):
    agent = ProblemCalls.declare(site, name).agent()
    for episodes in (range(100), range(100, 200)):
        agent.act_many(episodes)
        agent.tell_many(episodes, [1] * 100)
    agent.tell_many(range(150), [0] * 150, correction=1)
    agent.act_many(range(200, 240))
    agent.tell_many(range(200, 240), [0] * 40)
    points, rewards = curve(site, name), (np.arange(240) >= 150) & (np.arange(240) < 200)
    stretches = np.split(rewards, [int(each["x"]) for each in points[:-1]])
    assert len(points) > 5
    assert [p["y"] for p in points] == pytest.approx([s.mean() for s in stretches], abs=1e-3)


def test_a_name_in_use_is_said_to_be(site, name):
    ProblemCalls.declare(site, name).agent(confidence=0.5)
    created = site.post(f"/problems/{name}/agents", data={"name": "a"})
    assert "There is already an agent 'a'" in text_of(created, 409)


def test_the_curve_has_every_episode_and_the_change_is_listed(site, name):
    agent = ProblemCalls.declare(site, name).agent()
    rewards = np.arange(9000) % 3000 < 400
    for first in range(0, 9000, 1000):
        episodes = range(first, first + 1000)
        agent.act_many(episodes, allowed=["none"])
        agent.tell_many(episodes, rewards[episodes].astype(int).tolist())
    points = curve(site, name)
    sizes = np.diff([0, *(each["x"] for each in points)])
    assert sizes.sum() == 9000
    assert sizes @ [each["y"] for each in points] / 9000 == pytest.approx(rewards.mean(), abs=1e-2)
    shown = text_of(site.get(f"/problems/{name}/agents/a"))
    assert "Changes noticed" in shown
    changes = ok(agent.get())["changes"]
    assert len(changes) >= 3
    assert all(old["after"] == new["before"] for new, old in pairwise(changes))
    assert re.search(r"none [^%]*\d+% likely 100% served", shown)


def test_a_released_pair_has_one_state(site, name):
    problem = ProblemCalls.declare(site, name, actions=["none", "coupon"])
    ok(problem.upload("a", lines("new", "none", 600, 400)))
    ok(problem.upload("b", lines("new", "coupon", 100, 900)))
    agent = problem.agent()
    address = f"/problems/{name}/agents/a?observation=new"
    assert "Ruled out" in text_of(site.get(address))
    serve(agent, range(30), allowed=["coupon"])
    shown = text_of(site.get(address))
    assert ("Released" in shown, "Ruled out" in shown) == (True, False)


def test_the_page_opens_while_actions_are_appended(site, name):
    problem = ProblemCalls.declare(site, name)
    problem.agent().act("e")
    with ThreadPoolExecutor(1) as pool:
        appending = pool.submit(lambda: [ok(problem.put(actions=[f"a{n}"])) for n in range(100)])
        statuses = {site.get(f"/problems/{name}/agents/a").status_code}
        while not appending.done():
            statuses.add(site.get(f"/problems/{name}/agents/a").status_code)
    assert statuses == {200}


def test_a_limit_is_set_and_followed_with_figures_net_of_costs(page, api, name):
    problem = ProblemCalls.declare(api, name, costs={"coupon": 0.1})
    agent = problem.agent(seed=1, traffic=0.8, min_probability=0.05)
    page.goto(f"/problems/{name}/agents/a")
    press(page, "Set a limit")
    page.get_by_label("On the share").check()
    page.get_by_label("Greatest share").fill("2")
    press(page, "Save the limit")
    expect(page.locator("#set-limit")).to_contain_text("The lowest possible share is 5.0%")
    page.get_by_label("Greatest share").fill("20")
    press(page, "Save the limit")
    expect(page.locator("#limit")).to_contain_text("At most 20% of the decisions get 'coupon'")

    for first in range(0, 600, 100):
        serve(agent, range(first, first + 100), baseline="none")
    page.reload()
    expect(page.locator("#limit")).to_contain_text(ok(agent.get())["limit_status"]["statement"])
    expect(page.locator("#limit")).to_contain_text("The price is")
    for card in ("#lift h2", "#curve h2"):
        expect(page.locator(card)).to_contain_text("net of costs")


def test_a_guardrail_is_set_on_the_page_and_raised_after_a_halt(page, api, name):
    metrics = {"left": {"min": 0, "max": 1, "goal": "min", "default": 0}}
    problem = ProblemCalls.declare(api, name, metrics=metrics)
    agent = problem.agent(traffic=0.5, seed=1, halt_on_harm=True, retired=["none"])

    def tolerate(button, harm):
        press(page, button)
        page.locator("#set-guardrails").get_by_label("left").fill(harm)
        submit(page, "Save the guardrails")

    page.goto(f"/problems/{name}/agents/a")
    tolerate("Set guardrails", "0.01")
    assert ok(agent.get())["guardrails"] == {"left": 0.01}
    episodes = [f"e{n}" for n in range(400)]
    served = zip(episodes, agent.act_many(episodes, baseline="none"), strict=True)
    own = [episode for episode, action in served if action == "coupon"]
    agent.tell_many(own, [1] * len(own), metrics={"left": 1})
    page.reload()
    expect(page.locator("#share")).to_contain_text("halted by the guardrail on left")
    expect(page.locator("#past-shares")).to_contain_text("Halted by left")
    expect(page.locator("#metrics tbody")).to_contain_text("Exceeded")
    tolerate("Change the guardrails", "")
    expect(page.locator("#state")).to_contain_text("50% of the traffic")
