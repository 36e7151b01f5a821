"""The same calls give the same answers and the same errors, in process and over HTTP."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import ctpsrl
import ctpsrl_client
from tests.library.traffic import ACTIONS, OBSERVATIONS, declaration, live, log, timeless


def story(problem, horizon):
    yield problem.get()
    yield problem.upload(log(1), dataset="staff")["rows"]
    agent = problem.agent("web")
    agent.put(seed=7)
    yield live(agent, horizon, 0, 60)
    # By itself, the agent may give the gift up before it has refuted the log.
    gifts = [{"episode": f"g{n}", "step": 0} for n in range(20)]
    yield agent.decide_batch([each | {"observation": "new", "allowed": ["gift"]} for each in gifts])
    yield agent.record([each | {"reward": 0, "terminated": True} for each in gifts])
    yield agent.get()
    assert agent.get()["released"] or problem.get()["goal"] == "min", "the guard should have acted"

    upload = problem.upload(log(2, 100), dataset="trial")["upload"]
    yield problem.put_dataset("trial", confounded=False)
    yield problem.put(observations=[*OBSERVATIONS, "later"])
    yield live(agent, horizon, 60, 15, [*OBSERVATIONS, "later"])
    questions = [{"episode": f"b{n}", "step": 0, "observation": "new"} for n in (*range(20), 3)]
    yield agent.decide_batch(questions)
    outcome = {"step": 0, "reward": 1, "terminated": True}
    yield agent.record([{"episode": each["episode"], **outcome} for each in questions])
    yield problem.report(confidence=0.9)
    yield problem.bounds(datasets="staff", observations="new")
    yield problem.bounds(version=1)
    yield problem.evaluate(dict.fromkeys([*OBSERVATIONS, "later"], "gift"))
    yield agent.policy(draws=20)

    yield problem.report(gamma=1.5)
    yield problem.compare("gift", {"dataset": "staff"}, gamma=np.float32(2), sequential=True)
    halves = {"shares": dict.fromkeys(ACTIONS[:2], 0.5)}
    yield problem.compare({"actions": dict.fromkeys([*OBSERVATIONS, "later"], "gift")}, halves)
    yield problem.put_dataset("staff", gamma=np.float32(3))
    yield live(agent, horizon, 100, 10)
    yield problem.bounds(observations="new")
    yield problem.evaluate(dict.fromkeys([*OBSERVATIONS, "later"], "gift"), gamma=2)

    yield problem.put(returns={"min": 0, "max": 0.9}, available={"later": ["gift"]})
    yield live(agent, horizon, 110, 10, [*OBSERVATIONS, "later"])
    yield problem.report()
    yield agent.policy(draws=20)
    yield problem.put(returns=None, available={})

    problem.withdraw(upload)
    yield agent.put(mode="safe")
    yield live(agent, horizon, 75, 3)
    yield agent.put(mode="learn", prior="uniform", datasets=["staff"])
    yield live(agent, horizon, 78, 10)
    yield agent.decisions()
    yield problem.datasets()
    yield problem.agents()


@pytest.mark.parametrize(("horizon", "reward"), [(1, "values"), (1, "range"), (3, "values")])
def test_one_seed_gives_the_same_actions_and_answers(remote, name, horizon, reward):
    stated = declaration(horizon, reward) | {"goal": "min" if reward == "range" else "max"}
    if reward == "range":
        stated["reward"] = {"min": 0, "max": 1}
    remote.put(**stated)
    for ours, theirs in zip(
        story(ctpsrl.Problem(name, **stated), horizon), story(remote, horizon), strict=True
    ):
        assert timeless(ours) == timeless(theirs)


def uploading(problem, folder):
    frame = pd.DataFrame(log(1))
    yield problem.upload(frame, dataset="staff", dry_run=True)
    yield (first := problem.upload(frame, dataset="staff", file="from the warehouse"))
    yield problem.upload(frame, dataset="staff")
    yield problem.upload(frame, dataset="staff", dry_run=True)
    yield problem.upload(frame, dataset="other")
    yield problem.upload(log(1), dataset="staff", idempotency_key="k")
    yield problem.upload(log(1), dataset="staff", idempotency_key="k")
    yield problem.upload(folder, dataset="export")
    yield problem.upload(folder / "part-0.json", dataset="export", idempotency_key="part")
    yield problem.uploads()
    problem.withdraw(first["upload"])
    yield problem.uploads(dataset="staff")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_uploads_get_the_same_answers(remote, name, tmp_path):
    def unnumbered(answer):
        """The service numbers the uploads of all its problems together."""
        return re.sub(
            r'(upload |"upload": |uploads/|withdraw\(|"replaced": \[)\d+',
            "",
            json.dumps(timeless(answer)),
        )

    for number in range(2):
        lines = map(json.dumps, log(number + 2, 20))
        (tmp_path / f"part-{number}.json").write_text("\n".join(lines))
    remote.put(**declaration())
    ours = list(map(unnumbered, uploading(ctpsrl.Problem(name, **declaration()), tmp_path)))
    assert ours == list(map(unnumbered, uploading(remote, tmp_path)))
    assert ["count twice" in answer for answer in ours[3:5]] == [False, True]


MISTAKES = [
    lambda problem, agent: agent.decide("old"),
    lambda problem, agent: agent.decide(),
    lambda problem, agent: agent.decide("new", step=1),
    lambda problem, agent: agent.decide("new", allowed=[]),
    lambda problem, agent: agent.decide("gone", episode="e"),
    lambda problem, agent: agent.episode("e").record(0.5),
    lambda problem, agent: agent.episode("e").record("1"),
    lambda problem, agent: agent.episode("unknown").record(1),
    lambda problem, agent: agent.decide_batch([{"observation": "new", "colour": 1}]),
    lambda problem, agent: agent.episode().act(" "),
    lambda problem, agent: agent.episode(step=-1).act("new"),
    lambda problem, agent: agent.episode(step=2).act("new"),
    lambda problem, agent: agent.put(doubt=2),
    lambda problem, agent: agent.put(datasets=["typo"]),
    lambda problem, agent: agent.policy(step=4),
    lambda problem, agent: problem.put(horizon=2),
    lambda problem, agent: problem.put(goal="min"),
    lambda problem, agent: problem.upload([{"observation": "new", "action": "x"}], dataset="d"),
    lambda problem, agent: problem.upload(log(1, 3)),
    lambda problem, agent: problem.upload(log(1, 3), dataset="a/b"),
    lambda problem, agent: problem.upload(log(1, 3), dataset="d", last_row="ended"),
    lambda problem, agent: problem.upload(log(1, 3), dataset="d", empty_labels="drop"),
    lambda problem, agent: problem.upload(log(1, 3), dataset="d", header_line=-1),
    lambda problem, agent: problem.upload(log(1, 3), dataset="d", missing_reward=7),
    lambda problem, agent: problem.upload(log(1, 3), dataset="d", columns={"prize": "reward"}),
    lambda problem, agent: [
        problem.upload(log(n, 3), dataset="d", idempotency_key="k") for n in (1, 2)
    ],
    lambda problem, agent: problem.report(confidence=1),
    lambda problem, agent: problem.report(datasets="typo"),
    lambda problem, agent: problem.bounds(version=99),
    lambda problem, agent: problem.bounds(version=1, confidence=0.5),
    lambda problem, agent: problem.evaluate({"new": "gift"}),
    lambda problem, agent: problem.withdraw(10**9),
    lambda problem, agent: problem.delete_dataset("typo"),
    lambda problem, agent: problem.delete_dataset("named"),
    lambda problem, agent: problem.put_dataset("a/b"),
    lambda problem, agent: (agent.delete(), agent.get()),
]


def test_mistakes_raise_the_same_errors(remote):
    remote.put(**declaration())

    def errors(problem):
        problem.put_dataset("named")
        agent = problem.agent("a")
        agent.put(datasets=["named"])
        agent.decide("new", episode="e")
        for mistake in MISTAKES:
            with pytest.raises(ctpsrl.CtpsrlError) as caught:
                mistake(problem, agent)
            error = caught.value
            is_batch = isinstance(error, ctpsrl.RejectedError)
            yield error.results if is_batch else (error.status, error.code)

    assert list(errors(ctpsrl.Problem(**declaration()))) == list(errors(remote))


@pytest.mark.parametrize("kind", ["Problem", "Agent", "Episode"])
def test_the_library_uses_the_clients_classes(kind):
    assert issubclass(getattr(ctpsrl, kind), getattr(ctpsrl_client, kind))


def test_tables_go_in_and_frames_come_out(remote):
    remote.put(**declaration())
    for problem in (remote, ctpsrl.Problem(**declaration())):
        frame = pd.DataFrame(log(1))
        problem.upload(frame, dataset="staff")
        assert problem.upload(frame, dataset="staff")["duplicate"]
        report = problem.report().to_frame()
        assert (
            report.groupby("action")["rows"].sum().to_dict()
            == frame.action.value_counts().to_dict()
        )
        assert report.groupby("observation")["safe"].sum().eq(1).all()
        assert problem.bounds().to_frame("polars")["upper"].to_list() == report["upper"].tolist()

        agent = problem.agent("a")
        agent.put()
        decided = agent.decide_batch(frame[["observation"]].head(5)).to_frame()
        agent.record(decided[["episode"]].assign(reward=np.arange(5) > 2))
        assert agent.decisions().to_frame("pyarrow")["reward"].to_pylist() == [0, 0, 0, 1, 1]
        assert agent.policy(draws=5).to_frame()["action"].tolist() == ACTIONS * 3
