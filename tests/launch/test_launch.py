"""A launch, in process and over HTTP."""

import numpy as np
import pytest

import ctpsrl
from ctpsrl_client import Client, RejectedError
from tests.launch.serving import code_of
from tests.library.traffic import timeless
from tests.support import eventually

OFFERS = {"actions": ["none", "coupon", "call"], "reward": {"values": [0, 1]}}
RATES = {"none": 0.2, "coupon": 0.6, "call": 0.1}


def agent_of(name="a", horizon=1, goal="max", **settings):
    return ctpsrl.Problem(**OFFERS, horizon=horizon, goal=goal).agent(name, seed=1, **settings)


def serve(agent, numbers, rates=RATES, **fields):
    """One episode for each number, which also makes its luck and its unit."""
    asked = [{"episode": f"e{n}", "unit": n % 997, **fields} for n in numbers]
    served = agent.decide_batch(asked)
    luck = np.random.default_rng(numbers[0]).random(len(served))
    told = [
        {"episode": each["episode"], "reward": int(u < rates[each["action"]])}
        for each, u in zip(served, luck, strict=True)
    ]
    agent.record(told)
    return served, told


def story(agent, saved):
    agent.put(seed=1, traffic=0)
    yield serve(agent, range(100), baseline="none")
    yield agent.lift()
    agent.put(traffic=0.3, min_probability=0.05, default_action="none", halt_on_harm=True)
    for first in range(100, 1600, 300):
        served, told = serve(agent, range(first, first + 300))
        yield served
    assert {each["status"] for each in agent.record(told)} == {"duplicate"}
    yield agent.record([{"episode": "e100", "action": "call"}])
    yield agent.lift()
    yield agent.get()
    yield agent.decisions(episode="e100")
    agent.save(saved)
    loaded = ctpsrl.Agent.load(saved)
    assert serve(loaded, range(2000, 2200)) == serve(agent, range(2000, 2200))
    yield loaded.lift()
    yield agent.lift()


def rounded(answer):
    if isinstance(answer, dict):
        return {key: rounded(value) for key, value in answer.items() if key != "at"}
    if isinstance(answer, list | tuple):
        return list(map(rounded, answer))
    return round(answer, 9) if isinstance(answer, float) else answer


def test_a_service_launches_as_the_library_does(server, name, tmp_path):
    here = [*story(ctpsrl.Problem(name, **OFFERS).agent("a"), tmp_path / "here")]
    with Client(server.url) as client:
        client.problem(name).put(**OFFERS)
        there = [*story(client.problem(name).agent("a"), tmp_path / "there")]
    assert rounded(timeless(there)) == rounded(timeless(here))
    lift = there[-1]
    assert rounded(there[-2]) == rounded(lift)
    assert (lift["verdict"], lift["warnings"]) == ("better", [])
    assert sum(arm["episodes"] for arm in lift["arms"].values()) == 1700
    assert [each["traffic"] for each in lift["traffic_history"]] == [0, 0.3]
    assert lift["history"][-1]["episodes"] == 1700


def test_in_shadow_mode_all_get_the_baseline_and_nothing_is_learned():
    agent = agent_of(traffic=0)
    served, _ = serve(agent, range(600), baseline="call")
    assert {(d["action"], d["arm"], d["probability"]) for d in served} == {("call", "baseline", 1)}
    counts, lift = agent.get()["counts"], agent.lift()
    assert (counts["learned"], counts["observed"], agent.get()["warnings"]) == (0, 600, [])
    agreement = np.mean([each["recommended"] == "call" for each in served])
    assert lift["shadow"]["agreement"] == agreement == pytest.approx(1 / 3, abs=0.08)
    assert lift["shadow"]["lower"] < np.mean(list(RATES.values())) - 0.1 < lift["shadow"]["upper"]
    assert (lift["verdict"], lift["estimate"]) == ("open", None)


def test_more_traffic_only_moves_units_towards_the_agent():
    def in_arm(agent, traffic):
        agent.put(traffic=traffic, default_action="none")
        served = agent.decide_batch([{"unit": n} for n in range(2000)])
        return {n for n, each in enumerate(served) if each["arm"] == "agent"}

    agent = agent_of()
    few, again, many = (in_arm(agent, traffic) for traffic in (0.1, 0.1, 0.5))
    assert few == again < many
    assert (len(few), len(many)) == pytest.approx((200, 1000), abs=70)
    assert len(few & in_arm(agent_of("other"), 0.1)) < 45


def test_a_split_needs_a_baseline_that_is_allowed():
    agent = agent_of()
    agent.decide(episode="early")
    agent.put(traffic=0.99)
    assert agent.decide(episode="early")["replayed"]
    assert code_of(agent.decide) == "baseline_required"
    assert code_of(agent.decide, baseline="gift") == "unknown_action"
    assert code_of(agent.decide, baseline="none", allowed=["call"]) == "baseline_not_allowed"
    assert code_of(agent.decide, episode="early", baseline="none") == "decision_conflict"
    before = agent.get()
    for wrong in ({"traffic": 1.1}, {"default_action": "gift"}, {"min_probability": 0.4}):
        code_of(agent.put, **wrong)
    assert agent.get() == before
    assert before["counts"]["decisions"] == 1


@pytest.mark.parametrize("features", [None, {"age": "number"}])
def test_weighted_by_their_inverse_the_probabilities_are_unbiased(features):
    agent = ctpsrl.Problem(**OFFERS, features=features).agent(seed=2, min_probability=0.1)
    case = {"features": {"age": 30}} if features else {}
    serve(agent, range(20), **case)
    served = agent.decide_batch([{"allowed": ["none", "call"], **case}] * 3000)
    for action in ("none", "call"):
        weights = np.array([(d["action"] == action) / d["probability"] for d in served])
        assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / len(served) ** 0.5)
    assert min(each["probability"] for each in served) == 0.1
    assert agent_of().decide()["probability"] is None


@pytest.mark.filterwarnings("ignore")
def test_an_exported_trail_tells_the_value_of_another_policy(tmp_path):
    agent = agent_of(min_probability=0.1)
    for first in range(0, 4000, 200):
        # The rates rise while the agent leaves `none`, so the plain mean of `none` is too low.
        serve(agent, range(first, first + 200), {a: r + first / 12_000 for a, r in RATES.items()})
    problem = ctpsrl.Problem(**OFFERS)
    problem.upload(agent.export_decisions(tmp_path / "trail.csv"), dataset="trail")
    problem.put_dataset("trail", confounded=False)
    found = problem.compare("none", "coupon")
    assert found["policy"]["lower"] < 0.2 + 1900 / 12_000 < found["policy"]["upper"]
    assert found["verdict"] == "worse"
    assert "propensities" in {each["code"] for each in found["assumptions"]}


def test_hidden_causes_of_overrides_and_baselines_do_not_bias_what_is_learned():
    agent, generator = agent_of(traffic=0.5), np.random.default_rng(0)
    # The keen buy whatever they get, and staff give them `call`. Only the coupon moves the rest.
    for _ in range(15):
        keen = generator.random(200) < 0.4
        served = agent.decide_batch([{"baseline": "call" if k else "none"} for k in keen])
        taken = ["call" if k else each["action"] for k, each in zip(keen, served, strict=True)]
        paid = keen | ((np.array(taken) == "coupon") & (generator.random(200) < 0.5))
        columns = zip(served, taken, paid, strict=True)
        agent.record([{"episode": d["episode"], "action": a, "reward": r} for d, a, r in columns])
    values = {each["action"]: each for each in agent.policy()["items"][0]["actions"]}
    assert values["coupon"]["value"] == pytest.approx(0.7, abs=0.05)
    assert values["call"]["value"] < 0.6
    last = {"episode": served[-1]["episode"], "action": "none" if taken[-1] != "none" else "call"}
    with pytest.raises(RejectedError, match="already recorded"):
        agent.record([last])
    assert agent.decisions(episode=last["episode"])[0]["taken"] == taken[-1]


@pytest.mark.parametrize(("goal", "baseline"), [("max", "coupon"), ("min", "call")])
def test_harm_halts_the_agent_until_that_is_switched_off(goal, baseline):
    # The floor makes it choose at random, which is worse than the baseline.
    agent = agent_of(goal=goal, traffic=0.5, min_probability=1 / 3, default_action=baseline)
    serve(agent, range(1500))
    assert (agent.lift()["verdict"], agent.get()["halted"]) == ("worse", False)
    info = agent.put(halt_on_harm=True)
    assert (info["halted"], info["traffic"], len(info["warnings"])) == (True, 0.5, 1)
    assert {each["arm"] for each in serve(agent, range(2000, 2050))[0]} == {"baseline"}
    assert agent.lift()["traffic_history"][-1]["cause"] == "harm"
    assert not agent.put(halt_on_harm=False)["halted"]


def test_a_service_halts_by_itself_and_keeps_its_lift_past_retention(server, name):
    with Client(server.url) as client:
        client.problem(name).put(**OFFERS)
        agent = client.problem(name).agent("a")
        agent.put(traffic=0.5, min_probability=1 / 3, default_action="coupon", halt_on_harm=True)
        serve(agent, range(1500))
        assert agent.decide()["arm"] == "baseline"
        before = agent.lift()
        agent.put(retention=0.01)
        eventually(lambda: not agent.decisions())
        assert (agent.lift(), before["verdict"]) == (before, "worse")


@pytest.fixture(params=["library", "service"])
def stepping(request, server, name):
    if request.param == "library":
        yield ctpsrl.Problem(name, **OFFERS, horizon=3).agent("a", seed=1)
        return
    with Client(server.url) as client:
        client.problem(name).put(**OFFERS, horizon=3)
        yield client.problem(name).agent("a")


def test_an_episode_keeps_its_arm_until_the_traffic_is_0_and_counts_when_whole(stepping):
    agent, names = stepping, range(40)
    agent.put(traffic=0.5, default_action="none")

    def arms(step):
        return [d["arm"] for d in agent.decide_batch([{"episode": n, "step": step} for n in names])]

    began = arms(0)
    agent.put(traffic=1)
    assert arms(1) == began
    agent.put(traffic=0)
    assert set(arms(2)) == {"baseline"}
    for step in (2, 0, 1):
        assert agent.lift()["arms"]["agent"]["episodes"] == 0
        agent.record([{"episode": n, "step": step, "reward": 1} for n in names])
    assert agent.lift()["arms"]["agent"] == {"episodes": began.count("agent"), "mean": 3}
    assert agent.get()["counts"]["learned"] == 2 * began.count("agent")


def test_a_step_after_the_end_is_refused(stepping):
    stepping.put()
    episode = stepping.episode("visit")
    episode.act()
    episode.record(1, terminated=True)
    assert code_of(episode.act) == "episode_ended"
    assert stepping.decide(episode="visit", step=0)["replayed"]
