"""The sets of transition probabilities that logs admit, as in the paper's Figure 5."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctpsrl_client import Client, Problem, Sync
from ctpsrl_sim.domains import FIRST, NEAR_OPTIMAL, UNIFORM_COVERAGE, Domain
from ctpsrl_sim.problems import temporary_problem
from ctpsrl_sim.results import standard_error, write_csv
from ctpsrl_sim.solver import transitions
from ctpsrl_sim.world import Floats

SINGLE_DATASETS = ((FIRST,), (NEAR_OPTIMAL,), (UNIFORM_COVERAGE,))
DATASET_PAIRS = ((FIRST, NEAR_OPTIMAL), (FIRST, UNIFORM_COVERAGE), (NEAR_OPTIMAL, UNIFORM_COVERAGE))


@dataclass(frozen=True)
class AdmissibleSets:
    """The admissible transitions from a domain's first observation.

    The outcomes are the observations followed by END. `truth` has shape (actions, outcomes).
    `lower` maps each selection of datasets to lower bounds of shape (seeds, actions, outcomes). A
    selection admits every distribution that is nowhere below its lower bounds.
    """

    domain: Domain
    truth: Floats
    lower: dict[tuple[str, ...], Floats]

    @property
    def outcomes(self) -> list[str]:
        return [*self.domain.observations, "END"]

    def upper(self, datasets: tuple[str, ...]) -> Floats:
        """Return the upper bounds, each of which gives one outcome all the unassigned mass."""
        lower = self.lower[datasets]
        return np.asarray(lower + 1 - lower.sum(axis=2, keepdims=True))


def _lower_bounds(problem: Problem[Sync], domain: Domain, datasets: tuple[str, ...]) -> Floats:
    outcomes = [*domain.observations, None]
    lower = np.zeros((len(domain.actions), len(outcomes)))
    bounds = problem.bounds(datasets=datasets, confidence=0, observations=domain.observations[0])
    for row in bounds["items"]:
        for outcome in row["transitions"]["outcomes"] if row["transitions"] else ():
            index = domain.actions.index(row["action"]), outcomes.index(outcome["next_observation"])
            lower[index] = outcome["lower"]
    return lower


def measure_sets(
    client: Client,
    domain: Domain,
    seeds: Iterable[int],
    on_seed: Callable[[], object] = lambda: None,
) -> AdmissibleSets:
    """Get the service's bounds for each seed's logs, ignoring sampling error as the paper does."""
    bounds_by_selection: dict[tuple[str, ...], list[Floats]] = {
        datasets: [] for datasets in SINGLE_DATASETS + DATASET_PAIRS
    }
    for seed in seeds:
        with temporary_problem(client, domain, domain.datasets, seed) as problem:
            for datasets, bounds in bounds_by_selection.items():
                bounds.append(_lower_bounds(problem, domain, datasets))
        on_seed()
    truth = transitions(domain.world).toarray()[: len(domain.actions)]
    return AdmissibleSets(
        domain, truth, {key: np.array(lower) for key, lower in bounds_by_selection.items()}
    )


def write_sets(path: Path, sets: AdmissibleSets) -> None:
    """Write the true probabilities, the mean bounds and their standard errors as CSV."""
    header = "datasets", "observation", "action", "next_observation", "truth"
    rows = []
    for datasets, lower in sets.lower.items():
        limits = lower, sets.upper(datasets)
        columns = [sets.truth, *(end.mean(axis=0) for end in limits), *map(standard_error, limits)]
        for action, outcome in np.ndindex(sets.truth.shape):
            index = sets.domain.observations[0], sets.domain.actions[action], sets.outcomes[outcome]
            numbers = (column[action, outcome] for column in columns)
            rows.append(("+".join(datasets), *index, *numbers))
    write_csv(path, (*header, "lower", "upper", "lower_error", "upper_error"), rows)
