"""From logs with features to counts by segment, and bounds on them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.bounds import Dataset, Evidence, at_gamma, weigh_evidence
from ctpsrl.inference.counts import (
    UNKNOWN,
    Counts,
    StepCounter,
    Table,
    count_steps,
    lines_per_pair,
    total,
)
from ctpsrl.inference.segments.groups import Grouping
from ctpsrl.inference.segments.profiles import Profile, profile_features
from ctpsrl.inference.segments.randomisation import FALSE_ALARMS, Dependence, find_dependence
from ctpsrl.inference.segments.rows import Batch, Categories, Column, Floats, Integers, Log, join
from ctpsrl.inference.segments.sample import Sample, draw_sample
from ctpsrl.inference.segments.steps import (
    SegmentedCounts,
    SegmentOf,
    Steps,
    count_by_segment,
    renumbered,
)
from ctpsrl.inference.segments.tree_search import FALSE_SPLITS, grow
from ctpsrl.inference.segments.trees import DEPTH, Segmentation, Split

FEWEST_LINES = 300
_LABELS_SEARCHED = 100
# The samples of all datasets together: their lines, and their lines times features.
_SAMPLE_LINES, _SAMPLE_VALUES = 300_000, 12_000_000
# A label that is not divided is bounded on all its lines, though some of them decided that. This is
# honest if two sets of bounds both hold: of whole labels on all lines, and of segments on the rest.
# They share the chance of error.
_ERROR_OF_LABELS, _ERROR_OF_SEGMENTS = 2 / 3, 1 / 3
_GROUP_NUMBERS = 1_000_000


@dataclass(frozen=True, eq=False)
class Partition:
    """A problem's logs by segment. `problem` has the segments' rules for its observations, and
    `observations` says which of the original ones each lies within.

    So many lines were `searched` for the segments, and those `set_aside` count in no bound.
    `unsearched` names the datasets that could not be searched, and `without_lines` those of which
    only counts are at hand. Above horizon 1, `starts` has for each of the others the episodes that
    began in each segment, and later logs do not change segments that are `frozen`.
    """

    problem: ProblemSpec
    observations: Integers
    datasets: Sequence[Dataset]
    segments: Segmentation | Grouping
    dependences: Sequence[Dependence] = ()
    searched: int = 0
    set_aside: int = 0
    unsearched: Sequence[str] = ()
    without_lines: Sequence[str] = ()
    starts: Mapping[str, Floats] = field(default_factory=dict)
    profile: Profile = field(default_factory=Profile)
    frozen: bool = False

    def rules_of(
        self, problem: ProblemSpec, observations: Integers, columns: Sequence[Column]
    ) -> list[str]:
        """The segment of each case of the original `problem`. A group may have no lines."""
        numbers = self.segments.segment_of(observations, columns)
        if isinstance(self.segments, Grouping):
            return self.segments.rules(problem, numbers)
        return [self.problem.observations[number] for number in numbers.tolist()]

    def at_gamma(self, gamma: float | None) -> Self:
        return replace(self, datasets=at_gamma(self.datasets, gamma))

    @property
    def error_share(self) -> float:
        if not self.searched or self.problem.horizon > 1:
            return 1.0
        return _ERROR_OF_SEGMENTS if self.set_aside else _ERROR_OF_LABELS

    def evidence(self, confidence: float) -> Evidence:
        if confidence and self.error_share < 1:
            confidence = min(1 - self.error_share * (1 - confidence), math.nextafter(1, 0))
        return weigh_evidence(self.problem.shape, self.datasets, confidence)


def with_observations(problem: ProblemSpec, rules: Sequence[str], within: Integers) -> ProblemSpec:
    """With no features, and for observations these parts, which lie `within` its labels."""
    available = problem.available_within(within.tolist())
    return replace(problem, observations=Labels(rules), features=(), available=available)


def undivided(problem: ProblemSpec, datasets: Sequence[Dataset]) -> Partition:
    whole = Segmentation((None,) * len(problem.observations))
    return Partition(replace(problem, features=()), whole.observations, datasets, whole)


def learn_segments(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    logs: Sequence[Log],
    false_splits: float = FALSE_SPLITS,
) -> Partition:
    """`logs` has the lines that each of `datasets` counts. `false_splits` is about the chance of
    dividing where nothing differs. The bounds hold whatever it is."""
    samples = _samples(problem, logs)
    trees, searched = _grow_trees(problem, datasets, samples, false_splits)
    found = replace(
        undivided(problem, datasets),
        dependences=_dependences(problem, samples),
        profile=profile_features(problem, samples),
        searched=searched,
        unsearched=[sample.log.name for sample in samples if sample.lines.has_totals],
    )
    segments = Segmentation(trees)
    if not segments.divided.any():
        return found
    spent = {}
    for sample in samples:
        lines = sample.searched_lines
        spent[sample.log.name] = lines[segments.divided[lines.observations]]
    counted = []
    for log in logs:
        counts = _count(problem, log, segments.segment_of)
        if lines_spent := spent.get(log.name):
            at = segments.segment_of(lines_spent.observations, lines_spent.columns)
            steps = at, lines_spent.actions, lines_spent.rewards, lines_spent.weights
            counts = _less(
                counts, count_steps(problem.reward, *steps, propensity=lines_spent.propensities)
            )
        counted.append(log.counted(counts))
    return replace(
        found,
        problem=with_observations(problem, segments.rules(problem), segments.observations),
        observations=segments.observations,
        datasets=counted,
        segments=segments,
        set_aside=round(sum(each.weights.sum() for each in spent.values())),
    )


def group_by(
    problem: ProblemSpec,
    logs: Sequence[Log],
    features: Sequence[int],
    steps: Mapping[str, Iterable[Steps]] | None = None,
) -> Partition:
    """The groups that have lines, on all their lines. A label that has none stays whole. Above
    horizon 1, `steps` has the lines of each log once more."""
    samples = _samples(problem, logs)
    grouping = Grouping.of(
        problem, features, join([_no_lines(problem), *(s.lines for s in samples)])
    )
    remedy = "Give fewer features in `by`, or ones with fewer values."
    combinations = math.prod(grouping.sizes)
    limits.require_within("The number of possible groups", combinations, _GROUP_NUMBERS, remedy)
    episodes: dict[str, SegmentedCounts] = {}
    for name, own in (steps or {}).items():
        whole = np.full(grouping.labels, UNKNOWN)
        episodes[name] = count_by_segment(problem.reward, own, grouping.segment_of, whole, 0)
    counted = [
        episodes[log.name].counts if steps else _count(problem, log, grouping.segment_of)
        for log in logs
    ]
    used = np.unique(np.concatenate([np.empty(0, np.int64), *(c["observation"] for c in counted)]))
    within = combinations // grouping.labels
    unlogged = np.setdiff1d(np.arange(grouping.labels), used // within)
    numbers = np.union1d(used, unlogged * within)
    limits.require_within("The number of groups", len(numbers), _most_segments(problem), remedy)
    counted = [renumbered(counts, numbers.searchsorted) for counts in counted]
    rules = grouping.rules(problem, numbers)
    for label in unlogged.tolist():
        rules[np.searchsorted(numbers, label * within)] = problem.observations[label]
    return Partition(
        with_observations(problem, rules, numbers // within),
        numbers // within,
        [log.counted(each) for log, each in zip(logs, counted, strict=True)],
        grouping,
        _dependences(problem, samples),
        profile=profile_features(problem, samples),
        starts={name: each.starts_in(combinations)[numbers] for name, each in episodes.items()},
    )


def examine(problem: ProblemSpec, logs: Sequence[Log]) -> tuple[list[Dependence], Profile]:
    """What the features tell of how the logs were made."""
    samples = _samples(problem, logs)
    return _dependences(problem, samples), profile_features(problem, samples)


def sample_size(problem: ProblemSpec) -> int:
    return min(_SAMPLE_LINES, _SAMPLE_VALUES // len(problem.features))


def labels_to_search(problem: ProblemSpec, lines: Floats, fewest: float) -> list[int]:
    """Those with the most `lines`, as far as the limits leave room for their segments."""
    room = _most_segments(problem) - len(problem.observations)
    enough = np.flatnonzero(lines >= fewest).tolist()
    ranked = sorted(enough, key=lambda o: (-lines[o], problem.observations[o]))
    return ranked[: min(_LABELS_SEARCHED, room // (2**DEPTH - 1))]


def _most_segments(problem: ProblemSpec) -> int:
    pairs = limits.PAIRS_AT_HORIZON_1
    if problem.horizon > 1:
        pairs = min(limits.PAIRS, limits.POLICY_CELLS // problem.horizon)
    return min(limits.OBSERVATIONS, pairs // len(problem.actions))


def _no_lines(problem: ProblemSpec) -> Batch:
    none, indices = np.empty(0), np.empty(0, np.int64)
    columns = [none if kind == "number" else Categories.of([]) for _, kind in problem.features]
    return Batch(indices, indices, none, none, columns)


def _samples(problem: ProblemSpec, logs: Sequence[Log]) -> list[Sample]:
    logged = sorted((log for log in logs if log.lines), key=lambda log: log.name)
    return [draw_sample(problem, log, sample_size(problem) // len(logged)) for log in logged]


def _dependences(problem: ProblemSpec, samples: Sequence[Sample]) -> list[Dependence]:
    # Propensities say how the features changed the actions, and correct for it.
    unweighted = (s for s in samples if (p := s.lines.propensities) is None or np.isnan(p).any())
    claimed = [sample for sample in unweighted if not sample.log.confounded]
    found = (
        find_dependence(problem, sample.log.name, sample.lines, FALSE_ALARMS / len(claimed))
        for sample in claimed
    )
    return [each for each in found if each]


def _grow_trees(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    samples: Sequence[Sample],
    false_splits: float,
) -> tuple[tuple[Split | None, ...], int]:
    """A tree for each label, and the number of lines that the search saw."""
    shape, parts = problem.shape, [sample.searched_lines for sample in samples]
    usable = {sample.log.name for sample in samples if not sample.lines.has_totals}
    pairs = (lines_per_pair(shape, d.counts, Table.REWARDS) for d in datasets if d.name in usable)
    sizes = sum(pairs, np.zeros(shape.pairs)).reshape(-1, shape.actions).sum(axis=1).round()
    labels = labels_to_search(problem, sizes, FEWEST_LINES)
    trees: list[Split | None] = [None] * shape.observations
    if not labels:
        return tuple(trees), 0
    lines, owners = join(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    confounded, level = [sample.log.confounded for sample in samples], false_splits / len(labels)
    for label in labels:
        if (here := lines.observations == label).any():
            trees[label] = grow(problem.reward, lines[here], owners[here], confounded, level)
    return tuple(trees), round(lines.weights[np.isin(lines.observations, labels)].sum())


def _count(problem: ProblemSpec, log: Log, segment_of: SegmentOf) -> Counts:
    counter = StepCounter(problem.reward)
    for batch in log.batches():
        segments = segment_of(batch.observations, batch.columns)
        counter.add(
            segments, batch.actions, batch.rewards, batch.weights, propensity=batch.propensities
        )
    return counter.counts()


def _less(counts: Counts, part: Counts) -> Counts:
    """`part` is of lines that `counts` includes. What rounding leaves of a cell is dropped."""
    part = part.copy()
    part["weight"] *= -1
    rest = total([counts, part])
    return rest[rest["weight"] > 1e-9]
