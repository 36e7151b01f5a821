"""Simulate the log of a behaviour policy. The log omits the hidden cause that the policy saw."""

from typing import NamedTuple

import numpy as np

from ctpsrl_sim.domains import Behaviour, Domain
from ctpsrl_sim.world import END, Floats, Indices

_EPISODES_PER_BATCH = 5_000


class Log(NamedTuple):
    """The columns of a log, ordered by episode and then by step.

    `following` is the next observation, or `END` if the step terminated the episode.
    """

    episode: Indices
    step: Indices
    observation: Indices
    action: Indices
    reward: Floats
    following: Indices


def collect(
    domain: Domain, dataset: str, generator: np.random.Generator, lines: int | None = None
) -> Log:
    """Simulate one of a domain's datasets.

    `lines` is the number of rows, and defaults to the size that the domain declares. The last
    episode may be cut short to reach that number exactly.
    """
    behaviour = domain.datasets[dataset]
    lines = lines or behaviour.lines
    parts: list[Log] = []
    started = logged = 0
    while logged < lines if lines else started < (behaviour.episodes or 1):
        wanted = lines - logged if lines else (behaviour.episodes or 1) - started
        episodes = np.arange(started, started + min(wanted, _EPISODES_PER_BATCH))
        parts += (steps := _run(domain, behaviour, episodes, generator))
        started += len(episodes)
        logged += sum(len(step.episode) for step in steps)
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")[:lines]
    return Log(*(column[order] for column in columns))


def _run(
    domain: Domain, behaviour: Behaviour, episodes: Indices, generator: np.random.Generator
) -> list[Log]:
    """Simulate the episodes in parallel, and return one `Log` for each step."""
    world = behaviour.world or domain.world
    observation = world.draw_starts(len(episodes), generator)
    steps = []
    for step in range(domain.horizon):
        hidden = world.draw_hidden(len(episodes), generator)
        cumulative = behaviour.policy(step, hidden, observation).cumsum(axis=1)
        threshold = generator.random(len(episodes)) * cumulative[:, -1]
        action = (cumulative <= threshold[:, None]).sum(axis=1)
        outcome = world.outcome_of(hidden, observation, action)
        reward, following = world.draw_rewards(outcome, generator), world.following[outcome]
        position = np.full_like(episodes, step)
        steps.append(Log(episodes, position, observation, action, reward, following))
        episodes, observation = episodes[following != END], following[following != END]
        if not len(episodes):
            break
    return steps
