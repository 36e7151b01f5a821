"""The simulated domains, by name."""

from collections.abc import Callable

from ctpsrl_sim.domains import bandits, paper
from ctpsrl_sim.domains.adapters import DomainError, from_gymnasium, icu_sepsis
from ctpsrl_sim.domains.domain import (
    FIRST,
    NEAR_OPTIMAL,
    UNIFORM_COVERAGE,
    Behaviour,
    Domain,
    by_cause,
)
from ctpsrl_sim.domains.random_mdp import random_mdp

__all__ = [
    "DOMAINS",
    "FIRST",
    "NEAR_OPTIMAL",
    "PAPER_DOMAINS",
    "UNIFORM_COVERAGE",
    "Behaviour",
    "Domain",
    "DomainError",
    "UnknownDomainError",
    "by_cause",
    "from_gymnasium",
    "load_domain",
]

PAPER_DOMAINS = ("riverswim", "modelwin", "gridworld")
DOMAINS: dict[str, Callable[[], Domain]] = {
    "riverswim": paper.riverswim,
    "modelwin": paper.modelwin,
    "gridworld": paper.gridworld,
    "simpson": bandits.simpson,
    "stale-fell": bandits.stale_fell,
    "stale-rose": bandits.stale_rose,
    "revenue": bandits.revenue,
    "random": random_mdp,
    "icu-sepsis": icu_sepsis,
}


class UnknownDomainError(DomainError):
    """A name is not a domain's. The cause says why it cannot be a Gymnasium id either."""


def load_domain(name: str, seed: int = 0) -> Domain:
    """Return the domain with a name in `DOMAINS`, or with a Gymnasium id such as FrozenLake-v1.

    `seed` selects the MDP of the `random` domain. Raises `DomainError` for an unknown name.
    """
    key = name.strip().lower()
    if key == "random":
        return random_mdp(seed)
    if key in DOMAINS:
        return DOMAINS[key]()
    try:
        return from_gymnasium(name.strip())
    except DomainError as error:
        raise UnknownDomainError(
            f"{error} The domains are {', '.join(DOMAINS)}, and Gymnasium environments that have "
            "a transition table, such as FrozenLake-v1."
        ) from error
