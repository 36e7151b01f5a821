"""What an agent relies on from every learner."""

import numpy as np
import pytest

from ctpsrl.agent.decision_maker import create_learner
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import declared
from ctpsrl.domain.requests import ProblemIn
from ctpsrl.inference.bounds import weigh_evidence
from ctpsrl.learners.base import Case, LiveCounts

KINDS = {
    "tabular": ({}, {}),
    "episodes": ({"horizon": 3}, {}),
    "baseline": ({}, {"uses_baseline": True}),
    "features": ({"features": {"age": "number"}}, {}),
}
CASES = [Case(k % 2, baseline=k % 3) for k in range(12)]
STEPS = LiveCounts(steps=[(0, 1, 1.0, 1)] * 50)


@pytest.fixture(params=KINDS)
def create(request):
    fields, settings = KINDS[request.param]
    labels = {"observations": ["x", "y"], "actions": ["a", "b", "c"], "horizon": 1}
    problem = declared(ProblemIn(**labels | fields, reward={"values": [0, 1]}).change())
    evidence = weigh_evidence(problem.shape, [], 0.95)
    return lambda: create_learner(problem, evidence, AgentSettings(**settings), ())


def rankings(learner, cases=CASES, first=0):
    plans = learner.rank(cases, 7, first, 1)
    return [list(p.at(0, c.observation).actions) for p, c in zip(plans, cases, strict=True)]


def test_a_draw_depends_on_its_number_and_not_on_the_batch(create):
    together = rankings(learner := create())
    assert together == [rankings(learner, [case], k)[0] for k, case in enumerate(CASES)]
    assert all(sorted(each) == [0, 1, 2] for each in together)
    assert together != rankings(learner, first=100)


def test_the_counts_and_what_was_saved_rebuild_a_learner(create):
    learner, rebuilt = create(), create()
    learner.update(STEPS)
    rebuilt.update(STEPS)
    rebuilt.load(learner.save())
    assert rankings(rebuilt) == rankings(learner)


def test_assessing_and_updating_a_copy_change_nothing(create):
    before = rankings(learner := create())
    learner.copy().update(STEPS)
    scores, (means, lower, upper) = learner.assess(CASES[:2], 0, 50, 1.0)
    assert scores.shape == (50, 2, 3)
    assert np.all((lower <= means) & (means <= upper) & (lower < upper))
    assert rankings(learner) == before
