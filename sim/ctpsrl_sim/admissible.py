"""What Figure 5 shows: the transitions that riverswim's logs admit at its first position."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctpsrl_client import Client, Problem, Sync
from ctpsrl_sim.domains import FIRST, NEAR_OPTIMAL, UNIFORM_COVERAGE, Domain
from ctpsrl_sim.results import standard_error, write_csv
from ctpsrl_sim.solver import transitions
from ctpsrl_sim.staging import staged
from ctpsrl_sim.world import Floats

ALONE = ((FIRST,), (NEAR_OPTIMAL,), (UNIFORM_COVERAGE,))
PAIRS = ((FIRST, NEAR_OPTIMAL), (FIRST, UNIFORM_COVERAGE), (NEAR_OPTIMAL, UNIFORM_COVERAGE))


@dataclass(frozen=True)
class AdmissibleSets:
    """At the domain's first observation. The outcomes are the observations and then END.

    `truth` is (actions, outcomes); `lower` holds (seeds, actions, outcomes) for each selection of
    datasets. A selection admits every distribution that is nowhere below its `lower`.
    """

    domain: Domain
    truth: Floats
    lower: dict[tuple[str, ...], Floats]

    @property
    def outcomes(self) -> list[str]:
        return [*self.domain.observations, "END"]

    def upper(self, datasets: tuple[str, ...]) -> Floats:
        lower = self.lower[datasets]
        return np.asarray(lower + 1 - lower.sum(axis=2, keepdims=True))


def _lower_bounds(problem: Problem[Sync], domain: Domain, datasets: tuple[str, ...]) -> Floats:
    outcomes = [*domain.observations, None]
    lower = np.zeros((len(domain.actions), len(outcomes)))
    bounds = problem.bounds(datasets=datasets, confidence=0, observations=domain.observations[0])
    for row in bounds["items"]:
        for outcome in row["transitions"]["outcomes"] if row["transitions"] else ():
            place = domain.actions.index(row["action"]), outcomes.index(outcome["next_observation"])
            lower[place] = outcome["lower"]
    return lower


def measure_sets(
    client: Client,
    domain: Domain,
    seeds: Iterable[int],
    on_seed: Callable[[], object] = lambda: None,
) -> AdmissibleSets:
    """The service's bounds with no margin, as in the paper, from the logs that agents get."""
    found: dict[tuple[str, ...], list[Floats]] = {datasets: [] for datasets in ALONE + PAIRS}
    for seed in seeds:
        with staged(client, domain, domain.datasets, seed) as problem:
            for datasets, bounds in found.items():
                bounds.append(_lower_bounds(problem, domain, datasets))
        on_seed()
    truth = transitions(domain.world).toarray()[: len(domain.actions)]
    return AdmissibleSets(domain, truth, {key: np.array(lower) for key, lower in found.items()})


def write_sets(path: Path, sets: AdmissibleSets) -> None:
    header = "datasets", "observation", "action", "next_observation", "truth"
    rows = []
    for datasets, lower in sets.lower.items():
        ends = lower, sets.upper(datasets)
        columns = [sets.truth, *(end.mean(axis=0) for end in ends), *map(standard_error, ends)]
        for action, outcome in np.ndindex(sets.truth.shape):
            place = sets.domain.observations[0], sets.domain.actions[action], sets.outcomes[outcome]
            numbers = (column[action, outcome] for column in columns)
            rows.append(("+".join(datasets), *place, *numbers))
    write_csv(path, (*header, "lower", "upper", "lower_error", "upper_error"), rows)
