"""Summaries of problems and datasets for the dashboard. They load no agent's posterior."""

from dataclasses import dataclass

import numpy as np

from ctpsrl.app.agents.controls import State, state_of
from ctpsrl.app.context import Context
from ctpsrl.inference.counts import Table, lines_per_pair


@dataclass(frozen=True)
class AgentSummary:
    name: str
    state: State
    decisions: int


@dataclass(frozen=True)
class ProblemSummary:
    """A problem's number of datasets, its number of logged rows, and its agents."""

    datasets: int
    rows: int
    agents: list[AgentSummary]


@dataclass(frozen=True)
class Coverage:
    """The number of observations, and of (observation, action) pairs, that occur in a dataset."""

    observations: int
    pairs: int


def problem_summary(context: Context, problem: str) -> ProblemSummary:
    with context.storage.read() as tx:
        problem_id = tx.problems.require(problem).id
        datasets = tx.datasets.of_problem(problem_id).values()
        agents = [
            AgentSummary(agent.name, state_of(tx, agent), agent.decisions)
            for agent in tx.agents.of_problem(problem_id)
        ]
    return ProblemSummary(len(datasets), sum(dataset.rows for dataset in datasets), agents)


def coverage(context: Context, problem: str) -> dict[str, Coverage]:
    """Return the coverage of each dataset by name."""
    state = context.catalog.state_named(problem)
    shape, found = state.problem.shape, {}
    for name, (_, dataset) in state.datasets.items():
        seen = lines_per_pair(shape, dataset.counts, Table.REWARDS).reshape(-1, shape.actions) > 0
        found[name] = Coverage(int(np.count_nonzero(seen.any(axis=1))), int(seen.sum()))
    return found
