import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ctpsrl.app.agents.shared_draws import SharedDraws
from tests.support import Server, eventually
from tests.support.calls import ProblemCalls, lines, ok, refused

EPISODES = [f"e{index}" for index in range(40)]


def test_asking_again_replays_and_asking_otherwise_conflicts(declare):
    agent = declare(horizon=2).agent()
    first = ok(agent.ask("e", allowed=["gift", "none"]))
    assert first["action"] == ["none", "coupon", "gift"][first["action_index"]] != "coupon"
    assert ok(agent.ask("e", allowed=["none", "gift"])) == first | {"replayed": True}
    refused(agent.ask("e"), 409, "decision_conflict")
    refused(agent.ask("e", 0, "returning", allowed=["gift", "none"]), 409, "decision_conflict")
    assert agent.counts()["decisions"] == 1


def test_at_horizon_one_with_one_observation_an_empty_body_will_do(declare):
    agent = declare(observations=["all"]).agent()
    first, second = (ok(agent.post("/decisions", {})) for _ in range(2))
    assert (first["step"], first["observation"]) == (0, "all")
    assert first["episode"] != second["episode"]
    results = ok(agent.post("/transitions", [{"episode": first["episode"], "reward": 1}]), 200)
    assert results == {"results": [{"episode": first["episode"], "step": 0, "status": "recorded"}]}


def test_integers_stand_for_their_text_and_text_stays_text(declare):
    odd = 'caf\u00e9 \'); DROP TABLE x;-- %s \\ "q" \U0001f600'
    agent = declare(observations=[7, odd], horizon=2).agent()
    assert ok(agent.ask(12, 0, 7))["observation"] == "7"
    assert ok(agent.ask("12", 0, "7"))["replayed"]
    assert ok(agent.ask(odd, 0, odd.replace("\u00e9", "e\u0301")))["observation"] == odd
    assert agent.tell(odd, reward=1, terminated=True) == "recorded"
    assert [entry["episode"] for entry in agent.trail(episode=odd)] == [odd]


def test_batch_items_stand_or_fall_alone(declare):
    agent = declare(horizon=2).agent()
    good = {"episode": "e", "step": 0, "observation": "new"}
    changes = [
        {},
        {},
        {"observation": "returning"},
        {"step": 2},
        {"step": None},
        {"observation": "nobody"},
        {"observation": None},
        {"allowed": ["bribe"]},
        {"step": 1},
    ]
    results = ok(agent.post("/decisions/batch", [good | each for each in changes]), 207)["results"]
    assert [r["error"]["code"] if "error" in r else r["status"] for r in results] == [
        "recorded",
        "duplicate",
        "decision_conflict",
        "step_past_horizon",
        "step_required",
        "unknown_observation",
        "observation_required",
        "unknown_action",
        "recorded",
    ]
    assert agent.counts() == {
        "episodes": 1,
        "decisions": 2,
        "learned": 0,
        "pending": 2,
        "late": 0,
        "observed": 0,
        "corrected": 0,
    }


def test_concurrent_callers_share_commits_but_not_their_faults(declare):
    agent = declare().agent()

    def call(index):
        return agent.ask(f"e{index // 2}", 0, "nobody" if index % 10 == 9 else "new")

    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(call, range(200)))
    assert [r.status_code for r in responses] == ([200] * 9 + [422]) * 20
    stored = {entry["episode"]: entry["action"] for entry in agent.trail()}
    answers = [r.json() for r in responses if r.is_success]
    assert all(stored[answer["episode"]] == answer["action"] for answer in answers)
    assert sum(not answer["replayed"] for answer in answers) == len(stored) == 100


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_seed_fixes_the_actions_whatever_else_is_asked(declare, horizon):
    problem = declare(horizon=horizon)
    plain, watched, other = (problem.agent(n, seed=s) for n, s in [("p", 1), ("w", 1), ("o", 2)])
    expected = plain.act_many(EPISODES)
    actions = []
    for episode in EPISODES:
        actions.append(watched.act(f"other-{episode}"))
        watched.act(f"other-{episode}")
        watched.odds(draws=2)
    assert actions == expected != other.act_many(EPISODES)


def test_an_episode_keeps_its_policy_across_a_restart_and_a_change_of_mind(database_url):
    with Server(database_url) as server, server.client() as http:
        problem = ProblemCalls.declare(http, "p", horizon=2)
        agent, twin = (problem.agent(each, seed=5, doubt=0) for each in ("a", "twin"))
        agent.act_many(EPISODES)
        twin.act_many(EPISODES)
        undisturbed = twin.act_many(EPISODES, 1)
        assert len(set(undisturbed)) == 3

        for action, wins in {"none": 0, "coupon": 0, "gift": 900}.items():
            ok(problem.upload(action, lines("new", action, wins, 900 - wins)))
        server.restart()
        assert agent.act_many(EPISODES, 1) == undisturbed
        assert set(agent.act_many([f"later-{e}" for e in EPISODES], 1)) == {"gift"}


def test_the_agent_learns_what_pays(declare):
    agent, generator = declare().agent(seed=0), np.random.default_rng(0)
    rates = {"none": 0.2, "coupon": 0.8, "gift": 0.3}
    for batch in range(10):
        episodes = [f"{batch}-{episode}" for episode in EPISODES]
        actions = agent.act_many(episodes)
        agent.tell_many(episodes, [int(generator.random() < rates[a]) for a in actions])
    assert agent.odds()["coupon"] > 0.9
    assert sum(agent.odds("returning").values()) == pytest.approx(1)
    # It borrows from the other label, and is not as sure.
    assert 0.5 < agent.odds("returning")["coupon"] < 0.9


def test_planning_knows_what_is_never_allowed(declare):
    """`side` has a rich action, by the logs, that is never on offer."""
    problem = declare(observations=["new", "plain", "side"], actions=["a", "b"], horizon=2)
    for observation, action, wins, following in [
        ("new", "a", 0, "plain"),
        ("new", "b", 0, "side"),
        ("plain", "a", 500, "plain"),
        ("plain", "b", 500, "plain"),
        ("side", "a", 0, "side"),
        ("side", "b", 1000, "side"),
    ]:
        logged = lines(observation, action, wins, 1000 - wins)
        ok(problem.upload(action, [line | {"next_observation": following} for line in logged]))
    agent = problem.agent(guard=False, seed=0)
    assert agent.odds() == {"a": 0, "b": 1}
    assert set(agent.act_many([f"{i}" for i in range(200)], 1, "side", allowed=["a"])) == {"a"}
    assert agent.odds() == {"a": 1, "b": 0}


@pytest.mark.parametrize("horizon", [1, 2])
def test_safe_mode_serves_the_reports_safe_action(declare, horizon):
    problem = declare(horizon=horizon)
    ok(problem.upload("d", lines("new", "coupon", 300, 500) + lines("new", "gift", 150, 0)))
    agent = problem.agent(mode="safe")
    [reported] = ok(problem.get("/report", observation="new"))["items"]
    assert set(agent.act_many(EPISODES)) == {reported["safe_action"]} == {"coupon"}
    assert agent.act("masked", allowed=["none", "gift"]) == "gift"
    assert agent.odds() == {"none": 0, "coupon": 1, "gift": 0}
    assert {entry["source"] for entry in agent.trail()} == {"safe"}


def test_appended_labels_lose_nothing_and_reach_open_episodes(declare):
    problem = declare(horizon=3)
    ok(problem.upload("d", [line | {"terminated": True} for line in lines("new", "gift", 9, 1)]))
    agent = problem.agent()
    agent.act_many(["one", "two", "three"])
    assert agent.tell("one", reward=1, next_observation="new") == "recorded"
    before = problem.everything("/bounds", confidence=0)

    ok(problem.put(observations=["vip"], actions=["upgrade"]))
    after = problem.everything("/bounds", confidence=0)
    assert len(after) == 12
    assert all(item in after for item in before)
    assert agent.act("one", 1) != "upgrade"
    assert agent.act("two", 1, allowed=["upgrade"]) == "upgrade"
    agent.act("three", 1, "vip")
    versions = [entry["bounds_version"] for entry in agent.trail()]
    assert versions[0] == versions[3] != versions[4] == versions[5]
    assert agent.counts() == {
        "episodes": 3,
        "decisions": 6,
        "learned": 1,
        "pending": 5,
        "late": 0,
        "observed": 0,
        "corrected": 0,
    }


@pytest.mark.parametrize("horizon", [1, 2])
def test_shared_draws_are_shared_and_then_renewed(declare, horizon):
    agent = declare(horizon=horizon).agent(max_staleness=3600)
    assert len(set(agent.act_many(EPISODES))) == 1

    ok(agent.put(max_staleness=0.4))
    for action, reward in {"none": 0, "coupon": 0, "gift": 1}.items():
        episodes = [f"{action}{index}" for index in range(200)]
        agent.act_many(episodes, horizon - 1, allowed=[action])
        agent.tell_many(episodes, [reward] * 200, horizon - 1)
    made_up = [None] * 40
    eventually(lambda: set(agent.act_many(made_up, horizon - 1)) == {"gift"})


def test_a_shared_draw_is_renewed_in_the_background_before_it_expires():
    shared, drawn, background = SharedDraws(), iter(["new"]), ThreadPoolExecutor(1)
    with background:
        shared.add(time.monotonic() - 500, "old")
        assert shared.fresh(1000, time.monotonic(), drawn.__next__, background) == ["old"]
    assert shared.fresh(1000, time.monotonic(), drawn.__next__, background) == ["old", "new"]


def test_a_released_row_is_shown_and_stays_released_after_a_restart(database_url):
    with Server(database_url) as server, server.client() as http:
        problem = ProblemCalls.declare(http, "p")
        ok(problem.upload("d", lines("new", "gift", 3000, 2000)))
        agent = problem.agent()

        def live(prefix, rewards):
            episodes = [f"{prefix}{index}" for index in range(len(rewards))]
            agent.act_many(episodes, allowed=["gift"])
            agent.tell_many(episodes, rewards)

        live("bad", [0] * 30)
        released = [{"observation": "new", "action": "gift", "table": "reward"}]
        assert ok(agent.get())["released"] == released
        live("good", [1] * 45)
        server.restart()
        assert ok(agent.get())["released"] == released
        assert 'ctpsrl_releases{agent="a",problem="p"} 1.0' in http.get("/metrics").text

        ok(problem.upload("d", lines("new", "gift", 3, 2)))
        assert ok(agent.get())["released"] == []
