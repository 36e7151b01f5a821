"""The named agents that can be run on a domain, and their settings."""

from collections.abc import Iterable

from ctpsrl_client import CtpsrlError
from ctpsrl_client.types import Settings
from ctpsrl_sim.domains import NEAR_OPTIMAL, UNIFORM_COVERAGE, Domain
from ctpsrl_sim.episodic import LOGS

PAPER_AGENTS = ("U-PSRL", "CT-PSRL-1", "CT-PSRL-2-NO", "CT-PSRL-2-UC")
DEFAULT_AGENTS = ("default-no-logs", "default-first", "default")
# The agents of the domains with features and episodes: one with no log, and one for each log.
LOG_AGENTS: dict[str, Settings] = {
    "default-no-logs": {"datasets": []},
    **{f"default-{log}": {"datasets": [log]} for log in LOGS},
}

_PAPER_SETTINGS: Settings = {"prior": "uniform", "confidence": 0, "guard": False}


def available_agents(domain: Domain) -> dict[str, Settings]:
    """Return the settings of every agent whose datasets the domain provides."""
    first = [*domain.first_datasets]
    paper: list[list[str]] = [[], first, [*first, NEAR_OPTIMAL], [*first, UNIFORM_COVERAGE]]
    agents: dict[str, Settings] = {
        name: {**_PAPER_SETTINGS, "datasets": datasets}
        for name, datasets in zip(PAPER_AGENTS, paper, strict=True)
        if domain.datasets.keys() >= {*datasets}
    }
    for name, datasets in zip(DEFAULT_AGENTS, ([], first, [*domain.datasets]), strict=True):
        agents[name] = {"datasets": datasets}
    return agents


def choose_agents(domain: Domain, names: Iterable[str] | None = None) -> dict[str, Settings]:
    """Return the named agents' settings. The default is the paper's agents and `default`."""
    known = available_agents(domain)
    if names is None:
        return {name: known[name] for name in (*PAPER_AGENTS, "default") if name in known}
    return select_by_name(domain.name, known, names)


def select_by_name(
    domain: str, known: dict[str, Settings], names: Iterable[str]
) -> dict[str, Settings]:
    """Look up agents in `known`, ignoring letter case. Raise `CtpsrlError` for an unknown name."""
    spellings = {name.casefold(): name for name in known}
    chosen = {}
    for requested in names:
        if (name := spellings.get(requested.strip().casefold())) is None:
            raise CtpsrlError(f"{domain} has no agent {requested!r}. It has {', '.join(known)}.")
        chosen[name] = known[name]
    return chosen
