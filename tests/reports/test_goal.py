"""Where lower is better, costs give the mirror image of what their negatives give as gains."""

import numpy as np
import pytest

import ctpsrl
from ctpsrl_client import Client
from tests.support import run_ctpsrl

LABELS = {"observations": ["a", "b"], "actions": ["cheap", "dear", "rare"]}


def costs(sign=1):
    generator = np.random.default_rng(0)
    for line in range(3000):
        action = generator.choice(LABELS["actions"], p=[0.49, 0.49, 0.02])
        yield {
            "dataset": ["test", "staff"][line % 5 == 0],
            "observation": generator.choice(LABELS["observations"]),
            "action": action,
            "reward": sign * generator.uniform(*{"dear": (6, 10)}.get(action, (1, 3))),
            "next_observation": generator.choice(LABELS["observations"]),
        }


def filled(problem, sign=1):
    problem.upload(costs(sign))
    problem.put_dataset("test", confounded=False)
    return problem


@pytest.mark.parametrize("horizon", [1, 3])
def test_the_report_and_safe_mode_mirror_those_of_the_negatives(horizon):
    ours = filled(
        ctpsrl.Problem(**LABELS, horizon=horizon, reward={"min": 0, "max": 10}, goal="min")
    )
    mirror = filled(ctpsrl.Problem(**LABELS, horizon=horizon, reward={"min": -10, "max": 0}), -1)
    report, mirrored = ours.report(), mirror.report()
    frame, other = report.to_frame(), mirrored.to_frame()
    assert frame.lower.to_numpy() == pytest.approx(-other.upper.to_numpy())
    assert frame.upper.to_numpy() == pytest.approx(-other.lower.to_numpy())
    assert frame.drop(columns=["lower", "upper"]).equals(other.drop(columns=["lower", "upper"]))
    assert set(frame.query("ruled_out").action) == {"dear"}
    assert set(frame.query("safe").action) == {"cheap"}
    for field in ("decided", "safe_below_logged"):
        assert report["summary"][field] == mirrored["summary"][field]
    wanted = [
        [(w["observation"], w["action"]) for w in r["summary"]["wanted_logs"]]
        for r in (report, mirrored)
    ]
    assert wanted[0] == wanted[1]
    assert ours.agent(mode="safe").decide("a", step=0)["action"] == "cheap"
    odds = ours.agent(doubt=0).policy(draws=20).to_frame().query("action == 'dear'")
    assert odds.probability.sum() == 0
    assert odds.value.min() > 6


def test_the_guard_finds_that_the_cheap_action_has_become_dear():
    problem = filled(ctpsrl.Problem(**LABELS, reward={"min": 0, "max": 10}, goal="min"))
    agent, taken = problem.agent(seed=1), []
    for _ in range(1500):
        episode = agent.episode()
        taken.append(episode.act("a", allowed=["cheap", "dear"]))
        episode.record({"cheap": 9.5, "dear": 8}[taken[-1]])
    assert agent.get()["released"] == [{"observation": "a", "action": "cheap", "table": "reward"}]
    assert taken[0] == "cheap"
    assert taken[-500:].count("dear") > 450


def test_the_terminal_and_the_pages_say_which_way_is_better(service_url, api, name):
    with Client(service_url) as client:
        client.problem(name).put(**LABELS, reward={"min": 0, "max": 10}, goal="min")
        filled(client.problem(name)).agent("a").put()
    run = run_ctpsrl("report", name, "--url", service_url)
    assert run.returncode == 0, run.stderr
    shown = run.stdout
    assert "lower is better" in shown
    assert shown.index("cheap") < shown.index("dear")
    assert " earned" not in shown
    for page in ("bounds", "agents/a"):
        assert "(lower is better)" in api.get(f"/problems/{name}/{page}").text
