"""A problem's `returns` and `available`."""

import numpy as np
import pyarrow as pa
import pytest

import ctpsrl
from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.importer.available import available_specs, parse_available
from ctpsrl_client import Client, RefusedError

BINARY = {"values": [0, 1]}
SHOP = {
    "observations": ["guest", "member"],
    "actions": ["none", "coupon", "gift"],
    "reward": BINARY,
    "available": {"guest": ["none", "coupon"]},
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def lines(*rows):
    names = "observation", "action", "reward", "count", "next_observation"
    return [dict(zip(names, row, strict=False)) for row in rows]


def refusal(call, *arguments, **named):
    with pytest.raises(RefusedError) as caught:
        call(*arguments, **named)
    return caught.value


def actions_of(item):
    return [each["action"] for each in item["actions"]]


@pytest.mark.parametrize("goal", ["max", "min"])
def test_an_action_that_does_not_exist_leaves_nothing_open(goal):
    problem = ctpsrl.Problem(**SHOP, goal=goal)
    problem.upload(lines(("guest", "none", 0, 500), ("guest", "coupon", 1, 500)), dataset="test")
    problem.put_dataset("test", confounded=False)
    report = problem.report()
    guest, member = report["items"]
    assert (actions_of(guest), actions_of(member)) == (["none", "coupon"], SHOP["actions"])
    assert guest["decided"]
    assert guest["safe_action"] == ("coupon" if goal == "max" else "none")
    assert report["summary"]["ruled_out"] == 1
    assert {each["observation"] for each in report["summary"]["wanted_logs"]} == {"member"}
    assert len(problem.bounds()["items"]) == 5
    assert (
        refusal(problem.evaluate, {"guest": "gift", "member": "gift"}).code == "unavailable_action"
    )
    problem.put(available={})
    assert not problem.report()["items"][0]["decided"]


def test_values_and_plans_count_only_on_actions_that_exist_later():
    """The door leads to where nothing can be earned, though a gift is untried there."""
    problem = ctpsrl.Problem(
        observations=["hall", "cellar"],
        actions=["stay", "door", "gift"],
        horizon=2,
        reward={"min": 0, "max": 1},
        available={"hall": ["stay", "door"], "cellar": ["stay"]},
    )
    rows = [
        ("hall", "stay", 0.1, "hall"),
        ("hall", "door", 0, "cellar"),
        ("cellar", "stay", 0, "cellar"),
    ]
    problem.upload(lines(*((o, a, r, 10**5, y) for o, a, r, y in rows)), dataset="test")
    problem.put_dataset("test", confounded=False)
    stay, door = problem.report(confidence=0)["items"][0]["actions"]
    assert (stay["lower"], door["upper"]) == pytest.approx((0.2, 0))
    agent = problem.agent(seed=1, doubt=0)
    hall, cellar = agent.policy(draws=50)["items"]
    assert [each["probability"] for each in hall["actions"]] == [1, 0]
    assert hall["actions"][1]["value_upper"] < 0.01
    assert actions_of(cellar) == ["stay"]


@pytest.mark.parametrize("mode", ["learn", "safe"])
@pytest.mark.parametrize("kind", [{}, {"horizon": 3}, {"features": {"age": "number"}}], ids=str)
def test_no_agent_serves_what_is_not_available(mode, kind, tmp_path):
    problem = ctpsrl.Problem(**SHOP | kind | {"available": {"guest": ["coupon", "gift"]}})
    lines = [
        {"observation": "guest", "action": a, "reward": r} for a, r in (("coupon", 1), ("gift", 0))
    ]
    if mode == "safe":
        problem.upload([each | {"count": 50, "terminated": True} for each in lines], dataset="d")
    problem.agent(seed=1, mode=mode).save(tmp_path / "agent")
    agent = ctpsrl.Agent.load(tmp_path / "agent")

    def served(**more):
        asked = [{"observation": "guest", "step": 0, **more}] * 40
        return {each["action"] for each in agent.decide_batch(asked)}

    assert served() == ({"coupon", "gift"} if mode == "learn" else {"coupon"})
    assert served(allowed=["none", "gift"]) == {"gift"}
    refused = refusal(agent.decide, observation="guest", step=0, allowed=["none"])
    assert (refused.status, refused.code) == (422, "unavailable_action")
    odds = agent.odds(observation="guest") if "features" in kind else agent.policy()["items"][0]
    assert actions_of(odds) == ["coupon", "gift"]
    assert sum(each["probability"] for each in odds["actions"]) == pytest.approx(1)


def test_segments_have_the_actions_of_their_label():
    rng, size = np.random.default_rng(0), 4000
    old, acted = rng.random(size) < 0.5, rng.random(size) < 0.5
    problem = ctpsrl.Problem(**SHOP, features={"age": "number"})
    log = {"observation": ["guest"] * size, "action": np.where(acted, "coupon", "none")}
    problem.upload(pa.table(log | {"reward": old == acted, "age": 20 + 40 * old}), dataset="test")
    problem.put_dataset("test", confounded=False)
    for by in (None, "age"):
        *guests, member = problem.report(by=by)["items"]
        assert [(actions_of(each), each["decided"]) for each in guests] == [
            (["none", "coupon"], True)
        ] * 2
        assert actions_of(member) == SHOP["actions"]


def test_a_later_declaration_keeps_replaces_or_takes_back(server, name):
    with Client(server.url) as client:
        problem = client.problem(name)
        first = problem.put(**SHOP, horizon=4, returns={"min": 0, "max": 1})
        assert (first["returns"], first["available"]) == ({"min": 0, "max": 1}, SHOP["available"])
        assert problem.put(**problem.get()) == problem.put(horizon=4) == first
        problem.upload(lines(("member", "gift", 1)), dataset="staff")
        before = problem.report()
        assert before["summary"]["median_width"] <= 1

        assert refusal(problem.put, available={"member": ["none"]}).status == 409
        for wrong in (
            {"available": {"guest": []}},
            {"available": {"guest": ["cupon"]}},
            {"available": {"nobody": ["none"]}},
            {"returns": {"min": 1, "max": 0}},
            {"returns": {"min": 5, "max": 6}},
        ):
            assert refusal(problem.put, **wrong).status == 422
        assert problem.get() == first

        assert problem.put(returns=None)["available"] == SHOP["available"]
        after = problem.report()
        assert after["summary"]["median_width"] > 3
        assert after["version"] > before["version"]
        assert problem.put(actions=["call"])["available"] == SHOP["available"]
        assert actions_of(problem.report()["items"][0]) == ["none", "coupon"]


def test_a_line_that_takes_an_unavailable_action_is_refused():
    problem = ctpsrl.Problem(**SHOP)
    log = lines(("member", "gift", 1), ("guest", "gift", 1))
    refused = refusal(problem.upload, log, dataset="staff")
    assert " 2, column 'action': 'gift' is not available at 'guest'" in refused.detail
    assert not problem.datasets()


def test_returns_limit_each_step_by_what_earlier_ones_may_have_earned():
    def ends(reward, step):
        stated = {"actions": 1, "horizon": 9, "returns": {"min": 0, "max": 1}}
        [action] = ctpsrl.Problem(**stated, reward=reward).report(step=step)["items"][0]["actions"]
        return action["lower"], action["upper"]

    assert ends(BINARY, 0) == ends(BINARY, 3) == (0, 1)
    # After two steps, -2 to 4 is in hand.
    assert ends({"min": -1, "max": 2}, 0) == (0, 1)
    assert ends({"min": -1, "max": 2}, 2) == (-4, 3)


def test_returns_that_the_logs_contradict_are_pointed_out():
    problem = ctpsrl.Problem(actions=2, horizon=3, reward={"values": [-1, 0, 1]})
    problem.put(returns={"min": 0, "max": 1})

    def warnings(*episodes, **options):
        log = [
            {"episode": f"e{n}", "action": 0, "reward": r}
            for n, own in enumerate(episodes)
            for r in own
        ]
        return [
            w for w in problem.upload(log, dataset="d", **options)["warnings"] if "returns" in w
        ]

    # A later or an unknown reward could mend the first two, and the last 1 is past the horizon.
    assert not warnings([1, 1], [1, None, 1], [1, 0, 0, 1], dry_run=True)
    [told] = warnings([0, 1], [1, 1], [-1], last_row="terminated", dry_run=True)
    assert "2 episodes of this log, such as 'e1', with 2." in told

    assert warnings(*[[1, 1, 1]] * 200)
    assert any("outside those limits" in each for each in problem.report()["advice"])


def test_any_labels_can_be_typed():
    available = {"09:00": ['say "hi"', "a,b"], '"': ["x:y"], "phone|FR": ["none"]}
    assert parse_available(available_specs(available)) == available
    for wrong in ("guest", "guest:", ":none", "guest:none,,gift", "guest:a\nb"):
        with pytest.raises(Invalid):
            parse_available([wrong])
