"""Running a launch from the agent's page, in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.test_pages import curve
from tests.dashboard.visiting import press, text_of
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

    press(page, "Stop")
    press(page, "Stop now")
    expect(page.locator("#traffic tbody td")).to_have_text(["0%", "50%", "0%"])
    assert ok(agent.ask("after", baseline="none"))["arm"] == "baseline"
    assert ok(agent.get())["halt_on_harm"]

    agent.delete()
    page.clock.fast_forward(6000)
    expect(page.get_by_role("alert")).to_contain_text("could not be refreshed")


def test_stopping_never_makes_requests_fail_unawares(site, name):
    agent = ProblemCalls.declare(site, name).agent()
    agent.act("e")
    address = f"/problems/{name}/agents/a/traffic"
    assert "would be refused" in text_of(site.post(address, data={"percent": 0}), 422)
    assert "from 0 to 100" in text_of(site.post(address, data={"percent": "nan"}), 422)
    assert ok(agent.get())["traffic"] == 1
    assert site.post(address, data={"percent": 0, "default_action": "none"}).is_redirect
    assert agent.act("f") == "none"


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
    assert re.search(r"none [^%]*\d+% likely 100% recently", shown)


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
