"""The logs that a comparison is about: by label, and by segment."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.bounds import Dataset, at_gamma
from ctpsrl.inference.comparison.cells import Floats, Integers, ratio, sums
from ctpsrl.inference.comparison.policies import Logs
from ctpsrl.inference.counts import Counts, total
from ctpsrl.inference.segments.groups import Grouping
from ctpsrl.inference.segments.partition import Partition


@dataclass(frozen=True, eq=False)
class Strata:
    """The observations of `problem` are labels, segments or groups, as `noun` says. Each lies
    `within` one of the `labels`. Intervals on them get `error_share` of the chance of error."""

    problem: ProblemSpec
    labels: Labels
    within: Integers
    logs: Logs
    noun: str = "observation"
    error_share: float = 1.0

    def named(self, text: str) -> Integers:
        """A label names all that lie within it."""
        if (label := self.labels.find(text)) is not None:
            return np.flatnonzero(self.within == label)
        if self.noun == "observation":
            return np.array([self.labels.require(text, "observation")])
        if (found := self.problem.observations.find(text)) is None:
            raise Invalid(
                "unknown_observation",
                f"{text!r} is neither an observation nor a {self.noun} of these logs, such as "
                f"{self.problem.observations[0]!r}. Those change with the logs and with `by`.",
            )
        return np.array([found])

    def among(self, texts: Sequence[str]) -> Integers | None:
        return np.unique(np.concatenate([self.named(text) for text in texts])) if texts else None


@dataclass(frozen=True, eq=False)
class ComparisonData:
    """`datasets` are by label. `live` has the outcomes of the problem's agents, if they count as
    randomised."""

    problem: ProblemSpec
    datasets: Sequence[Dataset]
    division: Partition
    live: Dataset | None = None

    @cached_property
    def by_label(self) -> Strata:
        labels = self.problem.observations
        logs = Logs(self.problem.shape, self.datasets, self._starts if self._is_whole else None)
        return Strata(self.problem, labels, np.arange(len(labels)), logs)

    @cached_property
    def by_segment(self) -> Strata:
        division = self.division
        if self._is_whole and not division.searched:
            return self.by_label
        logs = Logs(division.problem.shape, division.datasets, self._starts)
        if division.set_aside and self.problem.horizon == 1:
            lines = self.by_label.logs.visits.sum(axis=0)
            kept = sums(division.observations, logs.visits.sum(axis=0), len(lines))
            logs = replace(logs, scale=ratio(lines, kept, 1.0)[division.observations])
        noun = "group" if isinstance(division.segments, Grouping) else "segment"
        return Strata(
            division.problem,
            self.problem.observations,
            division.observations,
            logs,
            "observation" if self._is_whole else noun,
            division.error_share,
        )

    @property
    def _is_whole(self) -> bool:
        return self.division.problem.observations == self.problem.observations

    @cached_property
    def _starts(self) -> Floats | None:
        if self.problem.horizon == 1:
            return None
        none = np.zeros(len(self.division.observations))
        each = [self.division.starts.get(dataset.name, none) for dataset in self.datasets]
        return np.array(each).reshape(-1, len(none))

    def strata_for(self, texts: Collection[str]) -> Strata:
        """Segments cost lines, so they are used only where they are the state, where they remove
        bias that features caused, or where `texts` name one."""
        names_a_segment = any(self.problem.observations.find(text) is None for text in texts)
        if names_a_segment or self.problem.horizon > 1 or any(self.is_confounded):
            return self.by_segment
        return self.by_label

    @cached_property
    def logged(self) -> list[int]:
        """The datasets that have lines, the largest first."""
        lines = self.by_label.logs.visits.sum(axis=1)
        return [k for k in np.argsort(-lines, kind="stable").tolist() if lines[k]]

    @cached_property
    def is_confounded(self) -> list[bool]:
        """For each dataset, whether it has lines and a `gamma` would apply to it."""
        unbiased = at_gamma(self.datasets, 1.0)
        return [
            each.confounded and each.bias_limit == 1 and k in self.logged
            for k, each in enumerate(unbiased)
        ]

    @cached_property
    def _declared(self) -> list[float]:
        return [dataset.bias_limit for dataset in self.datasets]

    def gammas(self, tried: float | None) -> tuple[float, ...]:
        """Each dataset's limit on its bias: as declared, or with one tried on the confounded."""
        each = zip(self._declared, self.is_confounded, strict=True)
        return tuple(tried if applies and tried else own for own, applies in each)

    def has_no_limit(self, tried: float | None) -> bool:
        gammas = self.gammas(tried)
        return all(gammas[k] == math.inf for k in self.logged)


def live_outcomes(problem: ProblemSpec, counts: Iterable[Counts]) -> Dataset | None:
    """Agents choose by the observation and chance alone, unless they have features."""
    summed = total(counts)
    return (
        Dataset("live", summed, confounded=False) if len(summed) and not problem.features else None
    )
