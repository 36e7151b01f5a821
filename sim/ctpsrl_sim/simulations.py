"""Every kind of domain behind one interface, for `ctpsrl simulate`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from ctpsrl_client import Client
from ctpsrl_client.types import Settings
from ctpsrl_sim import desk, offers
from ctpsrl_sim.agents import LOG_AGENTS, available_agents, choose_agents
from ctpsrl_sim.domains import DOMAINS, DomainError, UnknownDomainError, load_domain
from ctpsrl_sim.episodic import EPISODIC_DOMAINS, EpisodicDomain
from ctpsrl_sim.episodic.play import best_mean_return, play_agents
from ctpsrl_sim.experiment import Run, play_seed


class Simulation(NamedTuple):
    """A domain with the agents that can be run on it.

    Attributes:
        episodes: The default number of episodes.
        optimum: Returns the best policy's mean return, given the episodes and the seeds.
        play: Runs one seed. It takes a client, agents, episodes, the seed and a callback.
    """

    name: str
    episodes: int
    agents: dict[str, Settings]
    default_agents: list[str]
    optimum: Callable[[int, range], float]
    play: Callable[[Client, Mapping[str, Settings], int, int, Callable[[], object]], list[Run]]


def _episodic(domain: EpisodicDomain) -> Simulation:
    optimum, play = partial(best_mean_return, domain), partial(play_agents, domain)
    return Simulation(domain.name, domain.episodes, LOG_AGENTS, [*LOG_AGENTS], optimum, play)


# These domains have their own loops, because their requests carry features or a baseline.
_NOT_TABULAR = {
    each.NAME: Simulation(
        each.NAME, each.EPISODES, each.AGENTS, [*each.AGENTS], each.optimum, each.play
    )
    for each in (offers, desk)
} | {name: _episodic(domain) for name, domain in EPISODIC_DOMAINS.items()}

CHOICES = (
    f"{', '.join([*DOMAINS, *_NOT_TABULAR])}, or a Gymnasium environment that has a transition "
    "table, such as FrozenLake-v1"
)


def load_simulation(name: str, seed: int = 0) -> Simulation:
    """Return the simulation of one of `CHOICES`. `seed` selects the MDP of the `random` domain."""
    if simulation := _NOT_TABULAR.get(name.strip().lower()):
        return simulation
    try:
        domain = load_domain(name, seed)
    except UnknownDomainError as error:
        raise DomainError(f"{error.__cause__} Choose from {CHOICES}.") from None
    return Simulation(
        domain.name,
        domain.episodes,
        available_agents(domain),
        [*choose_agents(domain)],
        lambda episodes, seeds: domain.solution.optimum,
        partial(play_seed, domain),
    )
