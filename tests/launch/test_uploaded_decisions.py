"""An export of an agent's decisions, uploaded as a log."""

import pandas as pd
import pytest

import ctpsrl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OFFERS = {"actions": ["none", "coupon"], "reward": {"values": [0, 1]}}


def serve(agent, episodes):
    requests = [
        {"episode": f"e{n}", "unit": f"u{n}", "baseline": OFFERS["actions"][n % 2]}
        for n in episodes
    ]
    decisions = agent.decide_batch(requests)
    agent.record({"episode": d["episode"], "reward": n % 3 == 0} for n, d in enumerate(decisions))


def datasets_used(problem, agent):
    agent.decide(baseline="none")
    version = agent.decisions()[-1]["bounds_version"]
    return problem.bounds(version=version)["datasets"]


@pytest.fixture
def launch():
    problem = ctpsrl.Problem(**OFFERS)
    agent = problem.agent("web", traffic=0.5, seed=1)
    serve(agent, range(400))
    return problem, agent


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
def test_the_baseline_arm_is_a_log_with_no_propensities(launch, suffix, tmp_path):
    problem, agent = launch
    file = agent.export_decisions(tmp_path / f"baseline.{suffix}", arm="baseline")
    receipt = problem.upload(file, dataset="staff")
    assert "propensit" not in " ".join(receipt["warnings"] + receipt["summary"]["facts"])
    stored = pd.read_csv(problem.export_logs(tmp_path / "log.csv"))
    assert "propensity" not in stored
    assert (stored.unit == stored.episode.str.replace("e", "u")).all()
    assert problem.datasets()[0]["confounded"]
    assert datasets_used(problem, agent) == ["staff"]


@pytest.mark.parametrize("named", [False, True])
def test_an_agent_skips_its_own_decisions_and_other_agents_do_not(launch, named, tmp_path):
    problem, agent = launch
    for start in (400, 500):
        file = agent.export_decisions(tmp_path / "own.csv", arm="agent")
        receipt = problem.upload(file, dataset="own")
        serve(agent, range(start, start + 50))
    assert problem.datasets()[0]["rows"] == receipt["rows"]
    agent.put(datasets=["own"] if named else None)
    assert datasets_used(problem, agent) == []
    assert datasets_used(problem, problem.agent("other")) == ["own"]
    agent.save(tmp_path / "web.ctpsrl")
    assert ctpsrl.Agent.load(tmp_path / "web.ctpsrl").get()["counts"] == agent.get()["counts"]
    agent.delete()
    assert datasets_used(problem, problem.agent("web")) == ["own"]


def test_an_agents_own_decisions_are_not_mixed_with_other_rows(launch, tmp_path):
    problem, agent = launch
    own, other = agent.export_decisions(tmp_path / "own.csv"), [{"action": "none", "reward": 1}]
    for dataset, first, second in (("a", own, other), ("b", other, own)):
        problem.upload(first, dataset=dataset)
        with pytest.raises(ctpsrl.RefusedError, match="'web' has already learned"):
            problem.upload(second, dataset=dataset)
