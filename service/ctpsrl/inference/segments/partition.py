"""Partition the logs of a problem with features into learned segments, or the user's groups."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.problem import Costs, Labels, ProblemSpec
from ctpsrl.inference.audit.correction import ReweightedRows, recount
from ctpsrl.inference.audit.sampling import Holdout
from ctpsrl.inference.bounds import Dataset, Evidence, at_gamma, weigh_evidence
from ctpsrl.inference.counts import UNKNOWN, Counts, total
from ctpsrl.inference.rows import Categories, Column, RowBatch, RowsByDataset
from ctpsrl.inference.segments.groups import Grouping
from ctpsrl.inference.segments.profiles import Profile, profile_features
from ctpsrl.inference.segments.sample import (
    SEARCHED_SHARE,
    Keys,
    RowHasher,
    Sample,
    draw_sample,
    summed,
)
from ctpsrl.inference.segments.steps import count_by_segment, relabel, renumbered
from ctpsrl.inference.segments.tree_search import FALSE_SPLIT_RATE, grow
from ctpsrl.inference.segments.trees import MAX_DEPTH, Segmentation, Split
from ctpsrl.jit import Floats, Integers
from ctpsrl_client.messages import Message, Option

MIN_ROWS_TO_SEARCH = 300
_MAX_LABELS_SEARCHED = 100
# Limits on the samples of all datasets together: on their rows, and on rows times features.
_SAMPLE_ROWS, _SAMPLE_VALUES = 300_000, 12_000_000
# An undivided label is bounded on all its rows, although some of them decided not to divide it.
# That is valid if two sets of bounds both hold: those of whole labels on all rows, and those of
# segments on the rows that were not searched. So the two sets share the error probability.
_ERROR_OF_LABELS, _ERROR_OF_SEGMENTS = 2 / 3, 1 / 3
_MAX_COMBINATIONS = 1_000_000


@dataclass(frozen=True, eq=False)
class Partition:
    """A problem's logs, counted by segment.

    Attributes:
        problem: The problem, with the segments' rules as its observations.
        observations: The original label that each segment lies within.
        searched: The number of rows that the search for segments saw.
        set_aside: The number of rows that count in no bound, because the search saw them.
        unsearched: The datasets that could not be searched, because they have totals.
        without_rows: The datasets of which only counts are available.
        starts: Above horizon 1, the number of each dataset's episodes that began in each segment.
        group_numbers: For a `Grouping`, the number of each group that is an observation.
        searched_rows: The keys and numbers of each dataset's rows that were set aside.
        searched_share: Above horizon 1, the search saw the episodes whose id hashes below this.
        gross: If the problem has costs, the partition that was found without them.
    """

    problem: ProblemSpec
    observations: Integers
    datasets: Sequence[Dataset]
    segments: Segmentation | Grouping
    searched: int = 0
    set_aside: int = 0
    unsearched: Sequence[str] = ()
    without_rows: Sequence[str] = ()
    starts: Mapping[str, Floats] = field(default_factory=dict)
    profile: Profile = field(default_factory=Profile)
    group_numbers: Integers | None = None
    searched_rows: Mapping[str, tuple[Keys, Floats]] = field(default_factory=dict)
    searched_share: float = 0.0
    gross: "Partition | None" = None

    def rules_of(
        self, problem: ProblemSpec, observations: Integers, columns: Sequence[Column]
    ) -> list[str]:
        """Return the rule of each context of the original `problem`, even in an empty group."""
        numbers = self.segments.segment_of(observations, columns)
        if isinstance(self.segments, Grouping):
            return self.segments.rules(problem, numbers)
        return [self.problem.observations[number] for number in numbers.tolist()]

    def relabel(self, batch: RowBatch) -> RowBatch:
        """Replace the labels of logged rows with their observations in `problem`."""
        segments, numbers = self.segments, self.group_numbers
        if isinstance(segments, Segmentation):
            return relabel(batch, segments.segment_of, segments.undivided)
        assert numbers is not None
        unknown = np.full(segments.labels, UNKNOWN)
        return relabel(batch, lambda *row: numbers.searchsorted(segments.segment_of(*row)), unknown)

    def short_names(self, problem: ProblemSpec) -> dict[str, str]:
        """Map rules to their form without "or missing" for features that are never missing."""
        if isinstance(self.segments, Grouping) or not self.profile.complete_features:
            return {}
        short = self.segments.rules(problem, self.profile.complete_features)
        pairs = zip(self.problem.observations, short, strict=True)
        return {rule: name for rule, name in pairs if name != rule}

    def with_costs(self, costs: Costs) -> Self:
        return replace(self, problem=replace(self.problem, costs=costs), gross=self)

    def at_gamma(self, gamma: float | None) -> Self:
        return replace(self, datasets=at_gamma(self.datasets, gamma))

    @property
    def error_share(self) -> float:
        """The share of the error probability that these bounds may use."""
        if not self.searched or self.problem.horizon > 1:
            return 1.0
        return _ERROR_OF_SEGMENTS if self.set_aside else _ERROR_OF_LABELS

    def evidence(self, confidence: float) -> Evidence:
        if confidence and self.error_share < 1:
            confidence = min(1 - self.error_share * (1 - confidence), math.nextafter(1, 0))
        return weigh_evidence(self.problem.shape, self.datasets, confidence)


@dataclass(frozen=True)
class Relabelled:
    """Logged rows with a partition's segments as their observations."""

    batches: Iterable[RowBatch]
    partition: Partition

    def __iter__(self) -> Iterator[RowBatch]:
        return map(self.partition.relabel, self.batches)


def _with_effective_counts(
    problem: ProblemSpec, partition: Partition, logged: RowsByDataset
) -> Partition:
    """Correct the counts by segment of each dataset whose counts by label were corrected."""

    problem = replace(partition.problem, features=problem.features)

    def corrected(dataset: Dataset) -> Dataset:
        if dataset.design is None:
            return dataset
        rows = Relabelled(logged[dataset.name], partition)
        return replace(
            dataset, counts=recount(problem, rows, dataset.design), logged=dataset.counts
        )

    return replace(partition, datasets=list(map(corrected, partition.datasets)))


def with_observations(problem: ProblemSpec, rules: Sequence[str], within: Integers) -> ProblemSpec:
    """Return the problem with no features, and with `rules` as its observations.

    `within` has the original label of each rule.
    """
    available = problem.available_within(within.tolist())
    return replace(problem, observations=Labels(rules), features=(), available=available)


def undivided(problem: ProblemSpec, datasets: Sequence[Dataset]) -> Partition:
    whole = Segmentation((None,) * len(problem.observations))
    return Partition(replace(problem, features=()), whole.observations, datasets, whole)


def learn_segments(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    logged: RowsByDataset,
    false_split_rate: float = FALSE_SPLIT_RATE,
) -> Partition:
    """Learn segments at horizon 1, and count the rows that the search did not use.

    `false_split_rate` is approximately the probability of dividing where nothing differs. The
    bounds are valid whatever its value.
    """
    samples = _samples(problem, datasets, logged)
    searches = [
        _Search.of(problem, each, logged[each.dataset.name], len(samples)) for each in samples
    ]
    trees, searched = _grow_trees(problem, datasets, samples, searches, false_split_rate)
    found = replace(
        undivided(problem, datasets),
        profile=profile_features(problem, samples),
        searched=searched,
        unsearched=[sample.dataset.name for sample in samples if sample.rows.has_imputed_rewards],
    )
    segments = Segmentation(trees)
    if not segments.divided.any():
        return found

    def count(batches: Iterable[RowBatch]) -> Counts:
        by_segment = segments.segment_of, segments.undivided
        return count_by_segment(problem.reward, batches, *by_segment).counts

    spent_rows: dict[str, tuple[Keys, Floats]] = {}
    counts, set_aside = {d.name: count(logged[d.name]) for d in datasets}, 0.0
    kept = dict(logged)
    for sample, search in zip(samples, searches, strict=True):
        name, rows = sample.dataset.name, search.rows
        if spent := rows[segments.divided[rows.observations]]:
            counts[name] = _subtract(counts[name], count([spent]))
            set_aside += spent.weights.sum()
            spent_rows[name] = summed(RowHasher(problem, name).keys(spent), spent.weights)
        if search.holdout:
            kept[name] = replace(search.holdout, where=segments.divided)
    found = replace(
        found,
        problem=with_observations(problem, segments.rules(problem), segments.observations),
        observations=segments.observations,
        datasets=[replace(dataset, counts=counts[dataset.name]) for dataset in datasets],
        segments=segments,
        set_aside=round(set_aside),
        searched_rows=spent_rows,
    )
    return _with_effective_counts(problem, found, kept)


@dataclass(frozen=True)
class _Search:
    """The `rows` of one dataset that the search may see, and the same rows as it weighs them.

    A log that is no simple experiment is divided by a `holdout`, which keeps clusters whole.
    """

    rows: RowBatch
    weighted: RowBatch
    holdout: Holdout | None = None

    @classmethod
    def of(
        cls, problem: ProblemSpec, sample: Sample, batches: Iterable[RowBatch], datasets: int
    ) -> Self:
        if (design := sample.dataset.design) is None or sample.rows.has_imputed_rewards:
            return cls(rows := sample.searched_rows, rows)
        share = min(SEARCHED_SHARE, sample_size(problem) / datasets / sample.dataset.sample_size)
        holdout = Holdout(batches, problem.reward, share, np.ones(len(problem.observations), bool))
        rows = holdout.left_out()
        return cls(rows, ReweightedRows(problem, batches, design).weigh(rows), holdout)


def group_by(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    logged: RowsByDataset,
    features: Sequence[int],
) -> Partition:
    """Count all rows by the values of `features`. A label that has no rows stays undivided."""
    samples = _samples(problem, datasets, logged)
    sampled = RowBatch.join([sample.rows for sample in samples] or [_empty_batch(problem)])
    grouping = Grouping.of(problem, features, sampled)
    remedy = Message("Name fewer features in {by}, or ones with fewer values.", by=Option("by"))
    combinations = math.prod(grouping.sizes)
    limits.require_within("The number of possible groups", combinations, _MAX_COMBINATIONS, remedy)
    unknown = np.full(grouping.labels, UNKNOWN)
    counted = {
        d.name: count_by_segment(problem.reward, logged[d.name], grouping.segment_of, unknown)
        for d in datasets
    }
    pooled = total(each.counts for each in counted.values())
    used = np.unique(pooled["observation"]).astype(np.int64)
    within = combinations // grouping.labels
    unlogged = np.setdiff1d(np.arange(grouping.labels), used // within)
    numbers = np.union1d(used, unlogged * within)
    limits.require_within("The number of groups", len(numbers), _max_segments(problem), remedy)
    counts = {name: renumbered(each.counts, numbers.searchsorted) for name, each in counted.items()}
    rules = grouping.rules(problem, numbers)
    for label in unlogged.tolist():
        rules[np.searchsorted(numbers, label * within)] = problem.observations[label]
    grouped = Partition(
        with_observations(problem, rules, numbers // within),
        numbers // within,
        [replace(dataset, counts=counts[dataset.name]) for dataset in datasets],
        grouping,
        profile=profile_features(problem, samples),
        starts={name: each.starts_in(combinations)[numbers] for name, each in counted.items()},
        group_numbers=numbers,
    )
    return _with_effective_counts(problem, grouped, logged)


def profile_of(problem: ProblemSpec, datasets: Sequence[Dataset], logged: RowsByDataset) -> Profile:
    """Profile the logs' features, without dividing them."""
    return profile_features(problem, _samples(problem, datasets, logged))


def sample_size(problem: ProblemSpec) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(problem.features))


def labels_to_search(problem: ProblemSpec, rows: Floats, min_rows: float) -> list[int]:
    """Return the observations with the most rows, as many as the limit on segments allows."""
    room = _max_segments(problem) - len(problem.observations)
    enough = np.flatnonzero(rows >= min_rows).tolist()
    ranked = sorted(enough, key=lambda o: (-rows[o], problem.observations[o]))
    return ranked[: min(_MAX_LABELS_SEARCHED, room // (2**MAX_DEPTH - 1))]


def _max_segments(problem: ProblemSpec) -> int:
    pairs = limits.PAIRS_AT_HORIZON_1
    if problem.horizon > 1:
        pairs = min(limits.PAIRS, limits.POLICY_CELLS // problem.horizon)
    return min(limits.OBSERVATIONS, pairs // len(problem.actions))


def _empty_batch(problem: ProblemSpec) -> RowBatch:
    none, indices = np.empty(0), np.empty(0, np.int64)
    columns = [none if kind == "number" else Categories.of([]) for _, kind in problem.features]
    return RowBatch(indices, indices, none, none, columns)


def _samples(
    problem: ProblemSpec, datasets: Sequence[Dataset], logged: RowsByDataset
) -> list[Sample]:
    used = sorted((dataset for dataset in datasets if dataset.size), key=lambda d: d.name)
    limit = sample_size(problem) // len(used) if used else 0
    return [draw_sample(problem, dataset, logged[dataset.name], limit) for dataset in used]


def _grow_trees(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    samples: Sequence[Sample],
    searches: Sequence[_Search],
    false_split_rate: float,
) -> tuple[tuple[Split | None, ...], int]:
    """Return a tree for each label, and the number of rows that the search saw."""
    shape, parts = problem.shape, [search.weighted for search in searches]
    usable = {sample.dataset.name for sample in samples if not sample.rows.has_imputed_rewards}
    each = (d.rows(shape).sum(axis=1) * d.sampling_rate for d in datasets if d.name in usable)
    sizes = sum(each, np.zeros(shape.observations)).round()
    labels = labels_to_search(problem, sizes, MIN_ROWS_TO_SEARCH)
    trees: list[Split | None] = [None] * shape.observations
    if not labels:
        return tuple(trees), 0
    rows = RowBatch.join(parts).with_only(problem.features_in_use)
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    confounded = [sample.dataset.confounded for sample in samples]
    level = false_split_rate / len(labels)
    for label in labels:
        if (members := rows.observations == label).any():
            trees[label] = grow(problem.reward, rows[members], owners[members], confounded, level)
    seen = np.concatenate([search.rows.weights for search in searches])
    return tuple(trees), round(seen[np.isin(rows.observations, labels)].sum())


def _subtract(counts: Counts, part: Counts) -> Counts:
    """Subtract the counts of some of the rows, dropping cells that are only rounding error."""
    part = part.copy()
    part["weight"] *= -1
    rest = total([counts, part])
    return rest[rest["weight"] > 1e-9]
