"""The kinds of policy that can be compared, and the logs that they are compared on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ctpsrl.domain.problem import ActionIndices, Shape
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.cells import Cells
from ctpsrl.inference.counts import Table, tables_of
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.jit import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class FixedPolicy:
    """A policy that takes each of the ascending `pairs` with its share, at every step."""

    pairs: Integers
    shares: Floats

    @classmethod
    def of_actions(cls, shape: Shape, actions: Integers | int) -> Self:
        """Build the policy that takes one action everywhere, or one at each observation."""
        observations = np.arange(shape.observations)
        return cls(observations * shape.actions + actions, np.ones(shape.observations))

    def at(self, pairs: Integers) -> Floats:
        """Return the policy's share for each of `pairs`."""
        place = np.searchsorted(self.pairs, pairs)
        is_taken = np.append(self.pairs, -1)[place] == pairs
        return np.where(is_taken, np.append(self.shares, 0)[place], 0)


@dataclass(frozen=True)
class LoggedPolicy:
    """The policy that produced the dataset with this index."""

    dataset: int


AS_LOGGED = -1
"""In place of an action: leave the decision to the policy that logged a dataset."""


@dataclass(frozen=True, eq=False)
class CasePolicy:
    """A policy that has an action for each row of a fit's sample. It needs the estimator of rows.

    Where the action is `AS_LOGGED`, it follows the dataset with the index `dataset`.
    """

    actions: Integers
    dataset: int = 0


Policy = FixedPolicy | LoggedPolicy | CasePolicy


def actions_of(policy: Policy | None, shape: Shape) -> Integers:
    """Return the actions that a policy names, which a log's own policy does not."""
    if isinstance(policy, FixedPolicy):
        return np.unique(policy.pairs % shape.actions)
    if isinstance(policy, CasePolicy):
        return np.unique(policy.actions[policy.actions != AS_LOGGED])
    return np.empty(0, np.int64)


def costed_actions(policy: Policy, shape: Shape) -> ActionIndices:
    """Return the actions whose costs a policy can incur, or None if those may be any."""
    follows_a_log = isinstance(policy, LoggedPolicy) or (
        isinstance(policy, CasePolicy) and (policy.actions == AS_LOGGED).any()
    )
    if follows_a_log or not shape.costs:
        return None
    return actions if len(actions := actions_of(policy, shape)) else None


def difference_range(
    shape: Shape, policy: Policy | None, against: Policy | None
) -> tuple[float, float]:
    """Return the least and the most by which two net returns can differ. None earns 0."""
    (least, most), (low, high) = (
        (0.0, 0.0) if each is None else shape.net_range(0, costed_actions(each, shape))
        for each in (policy, against)
    )
    return least - high, most - low


def are_the_same(policy: Policy | None, other: Policy | None) -> bool:
    if not (isinstance(policy, FixedPolicy) and isinstance(other, FixedPolicy)):
        return False
    return np.array_equal(policy.pairs, other.pairs) and np.array_equal(policy.shares, other.shares)


class Target(NamedTuple):
    """The cases that a comparison averages over, if not all.

    They are those in which the log took `action`, or in which the actions of both policies in
    `overlap_of` were tried.
    """

    action: int | None = None
    overlap_of: tuple[Policy, Policy] | None = None


@dataclass(frozen=True, eq=False)
class Placed:
    """A fit, with the stratum of each sampled row, and the number of rows that it stands for.

    Unless the sample `is_whole`, some rows have a weight of 0 because they chose the strata.
    """

    fit: Fit
    strata: Integers
    weights: Floats
    is_whole: bool = True

    @classmethod
    def by_label(cls, fit: Fit) -> Self:
        return cls(fit, fit.sample.rows.observations, fit.weights)

    def only(self, is_kept: Flags) -> "Placed":
        """Leave out some rows, such as those that chose a policy. The rest stand for their logs."""
        datasets, kept = self.fit.sample.datasets, self.weights * is_kept
        scale = ratio(group_sums(datasets, self.weights, 0), group_sums(datasets, kept, 0))
        is_whole = self.is_whole and bool(is_kept.all())
        return Placed(self.fit, self.strata, kept * scale[datasets], is_whole)


@dataclass(frozen=True, eq=False)
class Logs:
    """All that an estimator can read. Its observations may be segments or groups.

    Attributes:
        datasets: Each dataset's counts and declaration.
        starts: Above horizon 1, the number of episodes that began, by dataset and observation.
        scale: The rows that one counted row represents at each observation. It is above 1 where
            the search for segments set rows aside.
        fits: A sample of the rows with fitted models, if the rows tell more than the counts. There
            are several if it is unclear which features may be used.
        episodes: Above horizon 1, a sample of whole episodes, if they are to be compared.
        tested_on: If single steps are to be joined instead, the episodes that passed the test.
        design_effects: For each dataset, a factor on the variance of estimates from its counts.
        is_unlinked: Whether there are only single steps, which may not be joined.
    """

    shape: Shape
    datasets: Sequence[Dataset]
    starts: Floats | None = None
    scale: Floats | float = 1.0
    fits: Sequence[Placed] = ()
    target: Target = field(default_factory=Target)
    episodes: PlacedEpisodes | None = None
    tested_on: PlacedEpisodes | None = None
    design_effects: Sequence[float] = ()
    is_unlinked: bool = False

    @cached_property
    def cells(self) -> dict[Table, list[Cells]]:
        return {
            table: [Cells.of(self.shape, dataset.counts, table) for dataset in self.datasets]
            for table in tables_of(self.shape)
        }

    @cached_property
    def visits(self) -> Floats:
        """The number of rows, by dataset and observation."""
        each = [cells.visits for cells in self.cells[Table.REWARDS]]
        return np.array(each).reshape(-1, self.shape.observations)

    @property
    def has_starts(self) -> bool:
        return self.starts is not None and bool(self.starts.any())

    @cached_property
    def population(self) -> Floats:
        """The number of episodes, or of rows if that is unknown, by dataset and observation."""
        return self.starts if self.starts is not None and self.has_starts else self.visits

    @cached_property
    def size(self) -> float:
        return float(self.population.sum())

    @cached_property
    def without_episodes(self) -> list[int]:
        """The datasets whose episodes go on after a step, although no two steps are linked."""
        if self.shape.horizon == 1:
            return []
        sample = self.episodes.sample if self.episodes else None
        linked = set(np.unique(sample.datasets[sample.continues]).tolist()) if sample else set()
        moves = (each.by_observation.sum(axis=0) for each in self.cells[Table.TRANSITIONS])
        end = self.shape.observations
        return [k for k, to in enumerate(moves) if k not in linked and np.delete(to, end).any()]

    def has_tried(self, policy: Policy, against: Policy) -> Flags:
        """Return the observations with rows of all the actions in which the policies differ."""
        shares, found = np.zeros(self.shape.pairs), np.ones(self.shape.observations, bool)
        for sign, each in ((1, policy), (-1, against)):
            if isinstance(each, LoggedPolicy):
                found &= self.visits[each.dataset] > 0
            elif isinstance(each, FixedPolicy):
                shares[each.pairs] += sign * each.shares
        for cells in self.cells[Table.REWARDS]:
            shares[cells.pairs] = 0
        return np.asarray(found & (np.abs(shares.reshape(len(found), -1)) < 1e-12).all(axis=1))

    def mean_return(self, dataset: int) -> float | None:
        """Return a dataset's mean net return, or None if any step or reward is missing."""
        shape, rewards = self.shape, self.cells[Table.REWARDS][dataset]
        if self.starts is None or not (starts := self.starts[dataset]).any():
            return None
        arrivals = self.cells[Table.TRANSITIONS][dataset].by_observation.sum(axis=0)
        earned = rewards.by_observation.sum(axis=0)
        is_whole = np.allclose(starts + arrivals[: shape.observations], rewards.visits, 0, 1e-3)
        if arrivals[-1] or earned[-1] or not is_whole:
            return None
        shifts = rewards.rows @ shape.net_shifts[rewards.pairs % shape.actions]
        return float((earned[:-1] @ shape.reward.values + shifts) / starts.sum())
