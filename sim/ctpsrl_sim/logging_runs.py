"""Logs of a behaviour policy, without what it saw."""

from typing import NamedTuple

import numpy as np

from ctpsrl_sim.domains import Behaviour, Domain
from ctpsrl_sim.world import END, Floats, Indices

_EPISODES_AT_ONCE = 5_000


class Log(NamedTuple):
    """One entry for each line, by episode and then step. `following` is `END` at a termination."""

    episode: Indices
    step: Indices
    observation: Indices
    action: Indices
    reward: Floats
    following: Indices


def collect(
    domain: Domain, dataset: str, generator: np.random.Generator, lines: int | None = None
) -> Log:
    """As much as the domain says, or else `lines` lines. The last episode may be cut short."""
    behaviour = domain.datasets[dataset]
    lines = lines or behaviour.lines
    parts: list[Log] = []
    begun = logged = 0
    while logged < lines if lines else begun < (behaviour.episodes or 1):
        wanted = lines - logged if lines else (behaviour.episodes or 1) - begun
        episodes = np.arange(begun, begun + min(wanted, _EPISODES_AT_ONCE))
        parts += (steps := _run(domain, behaviour, episodes, generator))
        begun += len(episodes)
        logged += sum(len(step.episode) for step in steps)
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")[:lines]
    return Log(*(column[order] for column in columns))


def _run(
    domain: Domain, behaviour: Behaviour, episodes: Indices, generator: np.random.Generator
) -> list[Log]:
    """The episodes side by side, as one `Log` for each step."""
    world = behaviour.world or domain.world
    observation = world.draw_starts(len(episodes), generator)
    steps = []
    for step in range(domain.horizon):
        hidden = world.draw_hidden(len(episodes), generator)
        ceilings = behaviour.policy(step, hidden, observation).cumsum(axis=1)
        pick = generator.random(len(episodes)) * ceilings[:, -1]
        action = (ceilings <= pick[:, None]).sum(axis=1)
        outcome = world.outcome_of(hidden, observation, action)
        reward, following = world.draw_rewards(outcome, generator), world.following[outcome]
        position = np.full_like(episodes, step)
        steps.append(Log(episodes, position, observation, action, reward, following))
        episodes, observation = episodes[following != END], following[following != END]
        if not len(episodes):
            break
    return steps
