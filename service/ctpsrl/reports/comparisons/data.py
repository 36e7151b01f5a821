"""The logs that a comparison reads, by observation label and by segment."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.audit.records import Suspect
from ctpsrl.inference.bounds import Dataset, at_gamma
from ctpsrl.inference.comparison.estimator import Estimator
from ctpsrl.inference.comparison.placing import place
from ctpsrl.inference.comparison.policies import Logs, Placed, Policy, Target
from ctpsrl.inference.counts import Counts, total
from ctpsrl.inference.episodes.markov import Violation
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.estimators import estimator_for
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.segments.groups import Grouping
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.reports.comparisons.records import Cause
from ctpsrl.reports.segments import segments_among
from ctpsrl_client.display.naming import Naming


@dataclass(frozen=True, eq=False)
class Strata:
    """The logs divided into strata, which are observations, segments or groups as `noun` says.

    The strata are the observations of `problem`. `within` maps each one to its index in the
    original `labels`. Their intervals may use `error_share` of the error probability.
    """

    problem: ProblemSpec
    labels: Labels
    within: Integers
    logs: Logs
    noun: str = "observation"
    error_share: float = 1.0
    naming: Naming = field(default_factory=Naming)

    @cached_property
    def single_steps(self) -> "Strata | None":
        """These strata without whole episodes, or None if single steps may not be joined."""
        if not (episodes := self.logs.episodes):
            return self
        check, sample = episodes.check, episodes.sample
        # Counts adjust only for the strata, which is too little if more steered the actions.
        needs_features = any(each.confounded or each.warnings for each in self.logs.datasets)
        has_suspects = len(sample.models) > 1
        is_unadjusted = check.split_changes or has_suspects or (sample.features and needs_features)
        if check.violation or (check.is_tested and is_unadjusted):
            return None
        if not (check.is_tested or sample.has_repeats):
            return replace(self, logs=replace(self.logs, episodes=None))
        # The assumption was tested on the sample, so the counts may be no more precise than that.
        sampled = group_sums(sample.datasets, sample.rows.weights, len(self.logs.datasets))
        excess = np.maximum(ratio(self.logs.visits.sum(axis=1), sampled), 1)
        effects = check.design_effects * np.minimum(excess, sample.expansions)
        logs = replace(self.logs, episodes=None, design_effects=effects.tolist())
        return replace(self, logs=replace(logs, tested_on=episodes) if check.is_tested else logs)

    def work(self, policies: Sequence[Policy]) -> float:
        """Estimate the work of one lower bound, by the costlier of the methods that may be used."""
        return max(each.estimator.work(policies) for each in {self, self.single_steps or self})

    @cached_property
    def estimator(self) -> Estimator:
        return estimator_for(self.logs)

    def with_target(self, target: Target) -> "Strata":
        return replace(self, logs=replace(self.logs, target=target))

    def only(self, is_kept: Flags) -> "Strata":
        """Keep only some rows of the fits' sample, such as those that did not choose a policy."""
        fits = [each.only(is_kept) for each in self.logs.fits]
        return replace(self, logs=replace(self.logs, fits=fits))

    def named(self, text: str) -> Integers:
        """Return the strata that a label or a rule names."""
        if self.noun == "observation":
            return np.array([self.labels.require(text, "observation")])
        if (label := self.labels.find(text)) is not None:
            return np.flatnonzero(self.within == label)
        rules, short = self.problem.observations, self.naming.short_names
        return np.array(segments_among([text], self.labels, rules, self.within, self.noun, short))

    def among(self, texts: Sequence[str]) -> Integers | None:
        return np.unique(np.concatenate([self.named(text) for text in texts])) if texts else None


class MeasuredMetric(NamedTuple):
    """A metric's `name`, whether its logged values are all 0 or 1, and the datasets of `totals`."""

    name: str
    is_binary: bool
    totals: frozenset[str]


@dataclass(frozen=True, eq=False)
class ComparisonData:
    """All that is known about a problem's logs.

    Attributes:
        datasets: The counts by observation label.
        partition: The counts by segment or group.
        live: The outcomes of the problem's agents, if they count as randomised.
        fits: The models of the rows, if those tell more than the counts. The first uses no suspect.
        episodes: Above horizon 1, a sample of whole episodes, placed in the `partition`.
        columns: The user's name for each field of the logs, such as the reward, where it is known.
        suspects: The features that may have been recorded after the action.
        causes: The flaws that were found when the logs were uploaded.
        metric: The metric that has taken the place of the reward, in the problem and its logs.
    """

    problem: ProblemSpec
    datasets: Sequence[Dataset]
    partition: Partition
    live: Dataset | None = None
    fits: Sequence[Fit] = ()
    episodes: PlacedEpisodes | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    suspects: Sequence[Suspect] = ()
    causes: Sequence[Cause] = ()
    metric: MeasuredMetric | None = None

    @cached_property
    def naming(self) -> Naming:
        renamed = {name: column for name, column in self.columns.items() if column != name}
        return Naming(renamed, self.partition.short_names(self.problem))

    @cached_property
    def by_label(self) -> Strata:
        labels = self.problem.observations
        logs = Logs(self.problem.shape, self.datasets, fits=[*map(Placed.by_label, self.fits)])
        if self._is_undivided:
            logs = replace(logs, starts=self._starts, episodes=self.episodes)
        return Strata(self.problem, labels, np.arange(len(labels)), logs, naming=self.naming)

    @cached_property
    def by_segment(self) -> Strata:
        partition = self.partition
        if self._is_undivided and not partition.searched:
            return self.by_label
        fits = [place(self.problem, self.datasets, fit, partition) for fit in self.fits]
        logs = Logs(
            partition.problem.shape,
            partition.datasets,
            self._starts,
            fits=fits,
            episodes=self.episodes,
        )
        if partition.set_aside and self.problem.horizon == 1:
            rows = self.by_label.logs.visits.sum(axis=0)
            kept = group_sums(partition.observations, logs.visits.sum(axis=0), len(rows))
            logs = replace(logs, scale=ratio(rows, kept, 1.0)[partition.observations])
        noun = "group" if isinstance(partition.segments, Grouping) else "segment"
        return Strata(
            partition.problem,
            self.problem.observations,
            partition.observations,
            logs,
            "observation" if self._is_undivided else noun,
            partition.error_share,
            self.naming,
        )

    @property
    def is_rate(self) -> bool:
        """Whether a mean reward is the share of rewards that are 1, and so a percentage."""
        problem = self.problem
        is_binary = self.metric.is_binary if self.metric else not problem.reward.is_range
        is_share = is_binary and problem.reward.values == (0, 1)
        return problem.horizon == 1 and is_share and not problem.costs

    @property
    def violation(self) -> Violation | None:
        """What the episodes show against the Markov assumption, if they reject it."""
        return self.episodes.check.violation if self.episodes else None

    @property
    def _is_undivided(self) -> bool:
        return self.partition.problem.observations == self.problem.observations

    @cached_property
    def _starts(self) -> Floats | None:
        if self.problem.horizon == 1:
            return None
        none = np.zeros(len(self.partition.observations))
        each = [self.partition.starts.get(dataset.name, none) for dataset in self.datasets]
        if episodes := self.episodes:
            for k in np.flatnonzero(episodes.sample.late_starts).tolist():
                each[k] = episodes.count_starts(k)
        return np.array(each).reshape(-1, len(none))

    def strata_for(self, texts: Collection[str]) -> Strata:
        """Choose whether to stratify by observation or by segment, for a question naming `texts`.

        Learning segments uses up some rows. So they are used only above horizon 1, or if the
        question names a segment.
        """
        names_a_segment = any(self.problem.observations.find(text) is None for text in texts)
        if names_a_segment or self.problem.horizon > 1:
            return self.by_segment
        return self.by_label

    @cached_property
    def logged(self) -> list[int]:
        """The indices of the datasets that have rows, the largest first."""
        rows = self.by_label.logs.visits.sum(axis=1)
        return [k for k in np.argsort(-rows, kind="stable").tolist() if rows[k]]

    @cached_property
    def is_confounded(self) -> list[bool]:
        """Whether each dataset has rows, and a gamma from the request would apply to it."""
        unbiased = at_gamma(self.datasets, 1.0)
        return [
            each.confounded and each.bias_limit == 1 and k in self.logged
            for k, each in enumerate(unbiased)
        ]

    @cached_property
    def _declared(self) -> list[float]:
        return [dataset.bias_limit for dataset in self.datasets]

    def gammas(self, tried: float | None) -> tuple[float, ...]:
        """Return each dataset's gamma, with `tried` replacing those of the confounded datasets."""
        each = zip(self._declared, self.is_confounded, strict=True)
        return tuple(tried if applies and tried else own for own, applies in each)

    def has_no_limit(self, tried: float | None) -> bool:
        gammas = self.gammas(tried)
        return all(gammas[k] == math.inf for k in self.logged)


def live_outcomes(problem: ProblemSpec, counts: Iterable[Counts]) -> Dataset | None:
    """Return the agents' outcomes as a randomised dataset, unless they chose by features."""
    summed = total(counts)
    is_randomised = len(summed) and not problem.features
    return Dataset("live", summed, confounded=False) if is_randomised else None
