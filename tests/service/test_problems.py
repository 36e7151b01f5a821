from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ctpsrl.storage.sql import tables
from tests.support import Server, eventually
from tests.support.calls import OFFERS, ProblemCalls, Resource, lines, ok, refused, select


def test_defaults_and_numbered_labels(http, name):
    body = {"actions": 3, "reward": {"min": -1, "max": 2.5}}
    problem = ok(http.put(f"/v1/problems/{name}", json=body), 201)
    assert problem["observations"] == ["all"]
    assert problem["actions"] == ["0", "1", "2"]
    assert problem["horizon"] == 1
    assert problem["reward"] == {"min": -1, "max": 2.5}


@pytest.mark.parametrize("suffix", ["", "/datasets/d", "/agents/a"])
def test_a_get_can_be_put_back(declare, suffix):
    problem = declare(horizon=3)
    ok(problem.put("/datasets/d", confounded=False), 201)
    problem.agent(seed=4, reward_window=60, default_reward=0)
    shown = ok(problem.get(suffix))
    assert ok(problem.put(suffix, **shown), 200) == shown


def test_a_put_appends_labels_and_keeps_the_rest(declare):
    problem = declare(horizon=4)
    changed = ok(problem.put(actions=["gift", 7, " none "], observations=["vip"]), 200)
    assert changed["actions"] == ["none", "coupon", "gift", "7"]
    assert changed["observations"] == ["new", "returning", "vip"]
    assert changed["horizon"] == 4


@pytest.mark.parametrize("change", [{"horizon": 2}, {"reward": {"min": 0, "max": 1}}])
def test_another_horizon_or_reward_is_a_conflict_that_changes_nothing(declare, change):
    problem = declare()
    before = ok(problem.get())
    refused(problem.put(actions=["more"], **change), 409, "problem_conflict")
    assert ok(problem.get()) == before


def test_racing_declarations_create_one_problem(http, name):
    def declare(index):
        return http.put(f"/v1/problems/{name}", json=OFFERS | {"actions": [f"a{index}"]})

    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(response.status_code for response in pool.map(declare, range(8)))
    assert statuses == [200] * 7 + [201]
    assert len(ok(http.get(f"/v1/problems/{name}"))["actions"]) == 8


def test_lists_are_paged(declare, http, name):
    problem = declare()
    names = [f"n{index}" for index in range(5)]
    for each in names:
        ok(problem.upload(each, lines("new", "none", 1, 0)))
        problem.agent(each)
    for suffix in ("/datasets", "/agents"):
        assert len(ok(problem.get(suffix, limit=2))["items"]) == 2
        assert [item["name"] for item in problem.everything(suffix, limit=2)] == names
    assert [[*item["datasets"]] for item in problem.everything("/uploads", limit=2)] == [
        [each] for each in names
    ]
    assert problem.everything("/bounds", limit=4) == ok(problem.get("/bounds"))["items"]
    listed = Resource(http, "/v1/problems").everything("", limit=7)
    assert [item["name"] for item in listed].count(name) == 1


def test_a_name_used_again_starts_from_nothing(declare):
    problem = declare()
    ok(problem.upload("d", lines("new", "none", 5, 5)))
    problem.agent().act("e")
    assert problem.delete().status_code == 204
    refused(problem.get(), 404, "problem_not_found")

    agent = declare(actions=["only"]).agent()
    assert ok(problem.get("/datasets"))["items"] == []
    decision = ok(agent.ask("e"))
    assert (decision["action"], decision["replayed"]) == ("only", False)
    assert agent.counts()["decisions"] == 1


def test_deleting_a_problem_leaves_no_row_behind(database_url):
    with Server(database_url) as server, server.client() as http:
        problem = ProblemCalls.declare(http, "p", horizon=3)
        ok(problem.upload("d", lines("new", "none", 5, 5)))
        agent = problem.agent(max_staleness=60)
        episodes = [f"e{index}" for index in range(2500)]
        agent.act_many(episodes, allowed=["none"])
        agent.tell_many(episodes[:9], [1] * 9, next_observation="new")

        launched = ProblemCalls.declare(http, "r").agent(traffic=0.5, default_action="none")
        launched.act("e", unit="u")
        launched.tell("e", reward=1)

        ok(problem.post("/erasures", {"episodes": ["e2499"]}))
        log = [
            {"episode": n, "observation": "new", "action": "none", "reward": n % 2}
            for n in range(90)
        ]
        for grown in (log[:60], log):
            ok(problem.upload("grown", grown))

        cases = ProblemCalls.declare(http, "q", features={"age": "number"})
        learner = cases.agent()
        eventually(lambda: not ok(learner.get())["fitting"])
        single = ProblemCalls.declare(http, "s", horizon=1)
        ok(single.upload("d", lines("new", "none", 60, 60)))
        ok(single.put("/policies/crm"))

        def filled():
            return {
                table.name
                for table in tables.metadata.sorted_tables
                if select(database_url, sa.select(table).limit(1))
            }

        assert filled() == tables.metadata.tables.keys() - {"api_keys", "sessions", "releases"}
        assert problem.delete().status_code == cases.delete().status_code == 204
        assert http.delete("/v1/problems/r").status_code == single.delete().status_code == 204
        eventually(lambda: not filled())
