"""Problems and datasets at a glance, without loading any agent's posterior."""

from dataclasses import dataclass

import numpy as np

from ctpsrl.app.context import Context
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import problems as problem_store


@dataclass(frozen=True)
class AgentGlance:
    name: str
    mode: str
    decisions: int


@dataclass(frozen=True)
class Holdings:
    """What a problem has: `rows` logged decisions in so many `datasets`, and its agents."""

    datasets: int
    rows: int
    agents: list[AgentGlance]


@dataclass(frozen=True)
class Coverage:
    """How many observations, and pairs of observation and action, a dataset has a line for."""

    observations: int
    pairs: int


def holdings(context: Context, problem: str) -> Holdings:
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        datasets = dataset_store.of_problem(connection, head.id).values()
        agents = agent_store.of_problem(connection, head.id)
    return Holdings(
        len(datasets),
        sum(dataset.rows for dataset in datasets),
        [AgentGlance(agent.name, agent.settings["mode"], agent.decisions) for agent in agents],
    )


def coverage(context: Context, problem: str) -> dict[str, Coverage]:
    contents = context.catalog.contents_named(problem)
    shape, found = contents.problem.shape, {}
    for name, (_, dataset) in contents.datasets.items():
        seen = lines_per_pair(shape, dataset.counts, Table.REWARDS).reshape(-1, shape.actions) > 0
        found[name] = Coverage(int(np.count_nonzero(seen.any(axis=1))), int(seen.sum()))
    return found
