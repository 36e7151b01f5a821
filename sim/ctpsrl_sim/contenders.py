"""The agents that can be run on a domain, by name, as settings for the service."""

from collections.abc import Iterable

from ctpsrl_client import CtpsrlError
from ctpsrl_client.types import Settings
from ctpsrl_sim.domains import NEAR_OPTIMAL, UNIFORM_COVERAGE, Domain

PAPER_AGENTS = ("U-PSRL", "CT-PSRL-1", "CT-PSRL-2-NO", "CT-PSRL-2-UC")
DEFAULT_AGENTS = ("default-no-logs", "default-first", "default")

_AS_IN_THE_PAPER: Settings = {"prior": "uniform", "confidence": 0, "guard": False}


def contenders(domain: Domain) -> dict[str, Settings]:
    """Every agent whose datasets the domain has."""
    first = [*domain.first_datasets]
    paper: list[list[str]] = [[], first, [*first, NEAR_OPTIMAL], [*first, UNIFORM_COVERAGE]]
    agents: dict[str, Settings] = {
        name: {**_AS_IN_THE_PAPER, "datasets": datasets}
        for name, datasets in zip(PAPER_AGENTS, paper, strict=True)
        if domain.datasets.keys() >= {*datasets}
    }
    for name, datasets in zip(DEFAULT_AGENTS, ([], first, [*domain.datasets]), strict=True):
        agents[name] = {"datasets": datasets}
    return agents


def choose(domain: Domain, names: Iterable[str] | None = None) -> dict[str, Settings]:
    """Those named, in any letter case. Without names, the paper's and `default`."""
    known = contenders(domain)
    if names is None:
        return {name: known[name] for name in (*PAPER_AGENTS, "default") if name in known}
    return named(domain.name, known, names)


def named(domain: str, known: dict[str, Settings], names: Iterable[str]) -> dict[str, Settings]:
    spellings = {name.casefold(): name for name in known}
    chosen = {}
    for typed in names:
        if (name := spellings.get(typed.strip().casefold())) is None:
            raise CtpsrlError(f"{domain} has no agent {typed!r}. It has {', '.join(known)}.")
        chosen[name] = known[name]
    return chosen
