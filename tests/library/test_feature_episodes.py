"""Features above horizon 1, where frozen segments stand in for the observations."""

import numpy as np
import pytest

import ctpsrl
from benchmarks.segments_of_episodes import WORLDS, measure
from ctpsrl.inference.segments.steps import draws_of
from ctpsrl.ingest.stored import chunks
from ctpsrl_client import RefusedError, RejectedError
from tests.library.internals import partition_in, stored_chunks
from tests.library.visits import DECLARATION, ENGAGED, IDLE, holding, log, play, rules
from tests.support.results import all_advice

LOG = log()


@pytest.fixture
def problem():
    return holding(ctpsrl.Problem(**DECLARATION), LOG)


@pytest.fixture(scope="module")
def expected():
    return holding(ctpsrl.Problem(**DECLARATION), LOG).bounds()["items"]


def segment_of(problem, case):
    return rules(problem.segments([{"features": case}]))[0]


def test_bounds_by_segment_are_those_of_the_same_lines_labelled(problem):
    labelled = LOG.assign(observation=rules(problem.segments(LOG)))
    kept = labelled[draws_of(each.encode() for each in LOG["episode"]) >= 1 / 3]
    labels = {**DECLARATION, "features": {}, "observations": rules(problem.report())}
    twin = holding(ctpsrl.Problem(**labels), kept)
    assert len(labels["observations"]) == 2
    assert problem.bounds()["items"] == twin.bounds()["items"]
    assert problem.report(step=1)["items"] == twin.report(step=1)["items"]
    policy = dict(zip(labels["observations"], ["tip", "sell"], strict=True))
    assert problem.evaluate(policy)["items"] == twin.evaluate(policy)["items"]
    assert len(problem.evaluate({"all": "tip"})["items"]) == 2
    assert "takes a segment for the whole state" in all_advice(problem.report())
    starts = kept[kept["step"] == 0]["observation"].value_counts()[labels["observations"]]
    for each in (problem, twin):
        assert partition_in(each).starts["trial"].tolist() == starts.tolist()


def test_groups_of_ones_own_are_states_too(problem):
    labelled = LOG.assign(observation=rules(problem.segments(LOG, by="device")))
    report = problem.report(by="device")
    twin = ctpsrl.Problem(**{**DECLARATION, "features": {}, "observations": rules(report)})
    # The device is not the state, so values come from whole episodes and use the other features.
    assert "the group does not hold all that carries over" in report["advice"][0]
    for ours, theirs in zip(
        report["items"], holding(twin, labelled).report()["items"], strict=True
    ):
        assert ours["logged"] == theirs["logged"]
        assert [each["rows"] for each in ours["actions"]] == [a["rows"] for a in theirs["actions"]]


def test_order_chunks_and_exports_change_nothing(expected, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 5_000)
    problem = holding(ctpsrl.Problem(**DECLARATION), LOG[1500:].sample(frac=1, random_state=0))
    holding(problem, LOG[:1500])
    assert len(stored_chunks(problem, "trial")) > 4
    assert problem.bounds()["items"] == expected
    exported = problem.export_logs(tmp_path / "logs.csv")
    assert holding(ctpsrl.Problem(**DECLARATION), exported).bounds()["items"] == expected


def test_episodes_that_end_at_a_flag_are_known_by_their_number():
    flagged = LOG.assign(terminated=LOG["step"] == 2).drop(columns=["episode", "step"])
    numbered = LOG.assign(episode=1 + LOG.index // 3)
    found = [holding(ctpsrl.Problem(**DECLARATION), each).bounds() for each in (flagged, numbered)]
    assert found[0]["items"] == found[1]["items"]


def test_the_first_agent_freezes_the_segments_and_the_last_frees_them(problem, expected):
    before, agent = rules(problem.report()), problem.agent()
    problem.withdraw(1)
    by_device = LOG.assign(reward=(LOG["device"] == "phone") * 1)
    holding(problem, by_device)
    assert rules(problem.report()) == rules(agent.policy()) == before
    assert "frozen" in all_advice(problem.report())
    problem.withdraw(2)
    assert holding(problem, LOG).bounds()["items"] == expected, "searched episodes stay out"
    problem.withdraw(3)
    holding(problem, by_device)
    version = agent.get()["bounds_version"]
    agent.delete()
    assert all("device" in rule for rule in rules(problem.report()))
    assert sorted(set(rules(problem.bounds(version=version)))) == before


@pytest.mark.parametrize("declared_later", [False, True])
def test_an_agent_that_began_without_segments_goes_by_labels_and_says_so(declared_later):
    problem = ctpsrl.Problem(**DECLARATION | ({"features": {}} if declared_later else {}))
    agent = problem.agent()
    agent.episode().act()
    problem.put(**DECLARATION)
    holding(problem, LOG)
    play(agent, range(2))
    assert rules(agent.policy()) == rules(problem.report()) == ["all"]
    assert "features play no part" in agent.get()["warnings"][0]
    assert agent.get()["counts"]["learned"] == 6


def test_an_agent_plans_ahead_by_segment_also_in_safe_mode():
    problem = ctpsrl.Problem(**DECLARATION)
    agent = problem.agent(seed=1)
    holding(problem, LOG)
    assert play(agent, range(40))[::3].count("tip") >= 36
    agent.put(mode="safe")
    asked = [(IDLE, 1), (IDLE, 2), (ENGAGED, 1)]
    served = [agent.decide(features=case, step=step)["action"] for case, step in asked]
    assert served == ["tip", "sell", "sell"]
    assert agent.decide(features=IDLE, step=1, allowed=["sell"])["action"] == "sell"
    odds = agent.odds(features=IDLE, step=1)
    assert odds["observation"] == segment_of(problem, IDLE)
    assert [each["probability"] for each in odds["actions"]] == [0, 1]


def test_the_next_segment_comes_from_the_transition_or_the_next_decision(problem):
    agent, engaged = problem.agent(), segment_of(problem, ENGAGED)
    for name in ("told", "waits", "after", "stopped"):
        agent.decide(episode=name, step=0, features=IDLE)
    agent.decide(episode="after", step=1, features=ENGAGED)
    told = {"episode": "told", "step": 0, "reward": 1, "next_features": ENGAGED}
    others = [{"episode": name, "step": 0, "reward": 1} for name in ("waits", "after")]
    batch = [told, *others, {"episode": "stopped", "step": 0, "reward": 1, "truncated": True}]
    assert {each["status"] for each in agent.record(batch)} == {"recorded"}
    assert agent.get()["counts"]["learned"] == 3
    for _ in range(2):
        agent.decide(episode="waits", step=1, features=ENGAGED)
        assert {each["status"] for each in agent.record(batch)} == {"duplicate"}
        assert agent.get()["counts"]["learned"] == 4
    trail = agent.decisions()[:4]
    assert [each["learned_next_observation"] for each in trail] == [engaged] * 3 + [None]
    shown = [trail[0][name] for name in ("observation", "segment", "features", "next_features")]
    assert shown == ["all", segment_of(problem, IDLE), IDLE, ENGAGED]
    for other in ({**IDLE, "minutes": 3}, ENGAGED):
        with pytest.raises(RefusedError, match="other features"):
            agent.decide(episode="told", step=0, features=other)
    for wrong, message in ((IDLE, "different value"), ({"minutes": "many"}, "'minutes'")):
        with pytest.raises(RejectedError, match=message):
            agent.record([{**told, "next_features": wrong}])


def test_appended_labels_and_features_move_no_segment(problem):
    agent = problem.agent()
    play(agent, range(2))
    before = rules(agent.policy())
    problem.put(observations=["app"], features={"plan": "category"})
    assert rules(agent.policy()) == [f"all: {rule}" for rule in before] + ["app"]
    episode = agent.episode("late")
    episode.act("all", features={"plan": "free"})
    episode.record(1, "app")
    assert agent.decisions(episode="late")[0]["learned_next_observation"] == "app"


def test_one_case_falls_where_a_column_of_them_does():
    generator = np.random.default_rng(0)
    lines = LOG.assign(minutes=LOG["minutes"].where(generator.random(len(LOG)) < 0.8))
    lines.loc[lines["device"] == "phone", "reward"] = 0
    problem = holding(ctpsrl.Problem(**DECLARATION), lines)
    cases = [
        {"step": 0, "features": {"minutes": minutes, "device": device}}
        for minutes in (None, *range(0, 40, 5))
        for device in (None, "phone", "laptop", "watch")
    ]
    agent = problem.agent()
    agent.decide_batch(cases)
    expected = rules(problem.segments([{"features": case["features"]} for case in cases]))
    assert [each["segment"] for each in agent.decisions()] == expected
    assert len(set(expected)) > 2


def test_a_saved_agent_goes_on_by_its_segments(problem, tmp_path):
    agent = problem.agent(seed=2)
    play(agent, range(5))
    agent.decide(episode="open", step=0, features=IDLE)
    agent.record([{"episode": "open", "step": 0, "reward": 0}])
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    assert loaded.problem.report()["items"] == problem.report()["items"]
    for each in (agent, loaded):
        each.decide(episode="open", step=1, features=ENGAGED)
        holding(each.problem, log(50, seed=1))
    assert play(loaded, range(5, 15)) == play(agent, range(5, 15))
    assert loaded.policy() == agent.policy()
    assert loaded.get()["counts"] == agent.get()["counts"]


def test_an_episodes_draw_never_changes():
    assert draws_of([b"1", b"visit-2"]).tolist() == [0.4518291912649479, 0.988102290991065]


def test_bounds_hold_where_the_search_has_only_luck_to_fit():
    runs = 20
    shares = measure(WORLDS[0], runs, greedy_every=1)
    assert min(shares["Coverage"], shares["Greedy"]) >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / runs)
