"""Segments from stored lines, the segment of a case, and what `safe` mode serves in each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl import limits
from ctpsrl.agent.feature_values import Given, checked_features, feature_index
from ctpsrl.causal.bounds import Dataset
from ctpsrl.causal.counts import Table, lines_per_pair
from ctpsrl.causal.segments.dividing import Division, group_by, learn_segments, undivided
from ctpsrl.causal.segments.lines import Batch, Categories, Column, Log
from ctpsrl.causal.segments.trees import Segmentation
from ctpsrl.causal.values import safe_ranking
from ctpsrl.errors import Invalid
from ctpsrl.logs.parsing.rewards import highs_in
from ctpsrl.logs.stored import chunks
from ctpsrl.problem import Definition
from ctpsrl.report.pages import CaseSegment, CaseSegments

Values = Mapping[str, Any]
"""A case's features by name, already checked. One that is missing is absent or None."""


def features_named(problem: Definition, by: Sequence[str]) -> tuple[int, ...]:
    """The indices of the features in `by`, each once."""
    found = dict.fromkeys(feature_index(problem, name) for name in by)
    limits.require_within("The number of features in `by`", len(found), limits.BY, "Give fewer.")
    return tuple(found)


def divide(
    problem: Definition,
    datasets: Sequence[Dataset],
    stored: Mapping[str, Iterable[bytes]],
    by: Sequence[int] = (),
) -> Division:
    """Learned segments, or the groups of the features `by`.

    `stored` has each dataset's chunks, which are read several times. It lacks a dataset whose lines
    are not all at hand, as in a loaded agent, and then the observations stay whole.
    """
    if not problem.features:
        return undivided(problem, datasets)
    if lacking := [dataset.name for dataset in datasets if dataset.name not in stored]:
        return replace(undivided(problem, datasets), without_lines=lacking)
    logs = [
        Log(
            dataset.name,
            dataset.confounded,
            round(lines_per_pair(problem.shape, dataset.counts, Table.REWARDS).sum()),
            partial(_batches, stored[dataset.name], problem),
            dataset.gamma,
        )
        for dataset in datasets
    ]
    return group_by(problem, logs, by) if by else learn_segments(problem, datasets, logs)


def _batches(stored: Iterable[bytes], problem: Definition) -> Iterator[Batch]:
    """A total becomes lines at the two ends of the reward, as it does in the dataset's counts."""
    reward = problem.reward
    for data in stored:
        table = chunks.decode(data, problem.features)
        observations, actions = (
            table[name].to_numpy().astype(np.int64) for name in ("observation", "action")
        )
        rewards, weights = table["reward"].to_numpy(), table["count"].to_numpy().astype(np.float64)
        if not reward.is_range:
            nearest = np.asarray(reward.values, np.float64)[reward.nearest(rewards)]
            rewards = np.where(np.isnan(rewards), np.nan, nearest)
        columns = [_column(table[chunks.feature_column(i)]) for i in range(len(problem.features))]
        batch, totals = Batch(observations, actions, rewards, weights, columns), table["reward_sum"]
        if table["propensity"].null_count < len(table):
            batch = replace(batch, propensities=table["propensity"].to_numpy())
        if totals.null_count < len(table):
            summed = np.asarray(totals.is_valid())
            highs = np.clip(highs_in(totals.to_numpy(), weights, reward), 0, weights)
            highs = np.where(summed, highs if reward.is_range else np.rint(highs), 0.0)
            batch = replace(batch, has_totals=reward.is_range)
            yield replace(batch, rewards=np.full(len(batch), reward.high), weights=highs)[highs > 0]
            lows = np.where(summed, reward.low, rewards)
            batch = replace(batch, rewards=lows, weights=weights - highs)
        yield batch if batch.weights.all() else batch[batch.weights > 0]


def _column(stored: pa.ChunkedArray) -> Column:
    if stored.type != pa.string():
        return np.asarray(stored.to_numpy(), np.float64)
    encoded = stored.combine_chunks().dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(-1), np.int64)
    return Categories(codes, encoded.dictionary.to_pylist())


def columns_of(problem: Definition, cases: Sequence[Values]) -> list[Column]:
    return [
        np.array([case.get(name) for case in cases], np.float64)
        if kind == "number"
        else Categories.of(case.get(name) for case in cases)
        for name, kind in problem.features
    ]


class Case(Protocol):
    @property
    def observation(self) -> str | None: ...
    @property
    def features(self) -> Given | None: ...


def place_cases(problem: Definition, division: Division, cases: Sequence[Case]) -> CaseSegments:
    observations, values = [], []
    for index, case in enumerate(cases):
        try:
            observations.append(problem.observation_of(case.observation))
            values.append(checked_features(problem, case.features))
        except Invalid as fault:
            raise Invalid(fault.code, f"Item {index}: {fault.detail}") from None
    rules = division.rules_of(
        problem, np.array(observations, np.int64), columns_of(problem, values)
    )
    return CaseSegments([CaseSegment(rule) for rule in rules])


@dataclass(frozen=True, eq=False)
class SafePolicy:
    """`rankings` is (segments, actions): the actions by their worst case, the safest first."""

    segments: Segmentation
    rankings: NDArray[np.uint16]

    @classmethod
    def of(cls, learned: Division, confidence: float) -> Self:
        """What the report calls safe, at the same confidence."""
        assert isinstance(learned.segments, Segmentation)
        return cls(learned.segments, safe_ranking(learned.evidence(confidence))[0])

    def rank(
        self, problem: Definition, observations: Sequence[int], cases: Sequence[Values]
    ) -> NDArray[np.uint16]:
        """(cases, actions). Labels appended since have no lines: such an action comes last, and at
        such an observation the actions come in their declared order."""
        labels, actions = np.asarray(observations, np.int64), self.rankings.shape[1]
        known = labels < len(self.segments.trees)
        segments = self.segments.segment_of(labels * known, columns_of(problem, cases))
        ranked = np.tile(np.arange(len(problem.actions), dtype=np.uint16), (len(labels), 1))
        ranked[known, :actions] = self.rankings[segments[known]]
        return ranked

    def as_data(self) -> dict[str, Any]:
        """As JSON values."""
        return {"trees": self.segments.as_data(), "rankings": self.rankings.tolist()}

    @classmethod
    def of_data(cls, data: object, problem: Definition) -> Self:
        """Raises ValueError unless `data` is from `as_data`, for the problem as it is or was."""
        match data:
            case {"trees": trees, "rankings": [list(first), *_] as rows}:
                segments, order = Segmentation.of_data(trees, problem), list(range(len(first)))
                fits = len(rows) == len(segments.observations) and len(order) <= len(
                    problem.actions
                )
                if fits and order and all(_is_ranking(row, order) for row in rows):
                    return cls(segments, np.array(rows, np.uint16))
        raise ValueError("A safe policy needs a ranking of the actions for each segment.")


def _is_ranking(row: object, order: list[int]) -> bool:
    return isinstance(row, list) and all(type(a) is int for a in row) and sorted(row) == order
