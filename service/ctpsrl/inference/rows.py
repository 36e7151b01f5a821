"""Batches of logged rows, which estimators, segments and learners all read.

Counts are one summary of these rows: see `step_counter.StepCounter.add_batch`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.domain.problem import Reward
from ctpsrl.jit import Flags, Floats, Integers

Selection = Integers | Flags

NO_PICK = -1

TIMESTAMPS = 6e8, 4.2e9
"""Times in this range are seconds since 1970. Others are plain numbers, such as weeks."""


@dataclass(frozen=True)
class Categories:
    """A column of text. `codes` index the distinct `values`, and -1 marks a missing value."""

    codes: Integers
    values: Sequence[str]

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        index: dict[str, int] = {}
        codes = [-1 if text is None else index.setdefault(text, len(index)) for text in texts]
        return cls(np.array(codes, np.int64), list(index))

    @classmethod
    def join(cls, parts: Iterable["Categories"]) -> Self:
        index: dict[str, int] = {}
        codes = []
        for part in parts:
            recoded = [index.setdefault(value, len(index)) for value in part.values]
            codes.append(np.array([*recoded, -1])[part.codes])
        return cls(np.concatenate(codes), list(index))

    def __getitem__(self, which: Selection) -> "Categories":
        # Unused values are dropped, because a column of ids has as many values as rows.
        used, codes = np.unique(np.append(self.codes[which], -1), return_inverse=True)
        return Categories(codes[:-1] - 1, [self.values[code] for code in used[1:].tolist()])

    def indices_in(self, named: Sequence[str]) -> Integers:
        """Return each row's index in `named`: n = len(named) for other values, n + 1 if missing."""
        index = {value: place for place, value in enumerate(named)}
        indices = [index.get(value, len(named)) for value in self.values]
        return np.array([*indices, len(named) + 1], np.int64)[self.codes]

    def most_common(self, weights: Floats, limit: int) -> list[str]:
        rows = np.bincount(self.codes + 1, weights, len(self.values) + 1)[1:].tolist()
        ranked = sorted((-n, value) for n, value in zip(rows, self.values, strict=True) if n)
        return [value for _, value in ranked[:limit]]


Column = Floats | Categories
"""The values of one feature. A missing number is NaN."""


def is_missing(column: Column) -> Flags:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


@dataclass(frozen=True)
class RowBatch:
    """Logged rows as columns of equal length.

    An optional column is None if no row has a value. Otherwise a missing value is NaN or null.

    Attributes:
        observations, actions: Indices into the problem's labels.
        rewards: The reward in the user's own units, or NaN if it is unknown.
        weights: The number of equal decisions that the row stands for.
        features: One column for each of the problem's features.
        propensities: The probability with which the logged action was chosen.
        reward_sums: The total reward of the row's decisions, if it was logged instead of `rewards`.
        episodes: The id of the row's episode. Above horizon 1, a batch holds whole episodes, with
            the steps of each in order.
        steps: The number of steps since the first of the episode.
        given_steps: Above horizon 1, the steps as the user numbered them.
        following: Above horizon 1, the next observation or `END`, `UNKNOWN` or `NO_TRANSITION`.
        units: The id of the customer, patient or account.
        cluster_codes: A hash of the unit of randomisation, if the log had one besides `units`.
        times: The time of the decision, in seconds since 1970. If the log had plain numbers, such
            as weeks, it is those numbers.
        has_imputed_rewards: Whether `split_totals` put some rewards at the ends of their range.
        candidates: By name, the action that each candidate policy picks, or `NO_PICK`.
        logged_rewards: If `rewards` holds a metric, the rewards themselves. They are part of what
            identifies a row as held out.
    """

    observations: Integers
    actions: Integers
    rewards: Floats
    weights: Floats
    features: Sequence[Column] = ()
    propensities: Floats | None = None
    reward_sums: Floats | None = None
    episodes: pa.Array | None = None
    steps: Floats | None = None
    following: Integers | None = None
    units: pa.Array | None = None
    times: Floats | None = None
    has_imputed_rewards: bool = False
    cluster_codes: pa.Array | None = None
    given_steps: Floats | None = None
    candidates: Mapping[str, Integers] = field(default_factory=dict)
    logged_rewards: Floats | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, which: Selection) -> "RowBatch":
        indices = np.flatnonzero(which) if which.dtype == bool else which
        selected: dict[str, Any] = {
            name: column.take(indices)
            for name in _COLUMNS
            if (column := getattr(self, name)) is not None
        }
        selected["candidates"] = {name: own[indices] for name, own in self.candidates.items()}
        return replace(self, **selected, features=[column[indices] for column in self.features])

    @classmethod
    def join(cls, parts: Collection["RowBatch"]) -> Self:
        """Concatenate one or more batches."""
        sizes = [len(part) for part in parts]
        columns = {name: _join([getattr(part, name) for part in parts], sizes) for name in _COLUMNS}
        features = zip(*(part.features for part in parts), strict=True)
        return cls(
            **columns,
            features=[_join(each, sizes) for each in features],
            has_imputed_rewards=any(part.has_imputed_rewards for part in parts),
            candidates={
                name: np.concatenate(
                    [p.candidates.get(name, np.full(len(p), NO_PICK)) for p in parts]
                )
                for name in {name for part in parts for name in part.candidates}
            },
        )

    def with_only(self, features: Collection[int]) -> "RowBatch":
        """Return these rows with every feature missing, except those with the given indices."""
        if len(features) == len(self.features):
            return self
        no_text, no_number = Categories(np.full(len(self), -1), []), np.full(len(self), np.nan)
        columns = [
            each if k in features else no_text if isinstance(each, Categories) else no_number
            for k, each in enumerate(self.features)
        ]
        return replace(self, features=columns)

    @property
    def as_logged(self) -> "RowBatch":
        """These rows with their own rewards, even if they were read for a metric."""
        if self.logged_rewards is None:
            return self
        return replace(self, rewards=self.logged_rewards, logged_rewards=None)

    @property
    def clusters(self) -> pa.Array | None:
        """An id that rows share if they are not independent of each other."""
        ids = [each for each in (self.units, self.episodes) if each is not None]
        if self.cluster_codes is not None:
            # The prefix keeps a code apart from an id that is the same number.
            codes = self.cluster_codes.cast(pa.string())
            ids.insert(0, pc.binary_replace_slice(codes, 0, 0, "#"))
        return pc.coalesce(*ids) if ids else None

    @cached_property
    def continues(self) -> Flags:
        """Whether the next row of the batch is the next step of the same episode."""
        if self.episodes is None or self.steps is None or self.following is None:
            return np.zeros(len(self), bool)
        same_episode = np.asarray(pc.equal(self.episodes[:-1], self.episodes[1:]).fill_null(False))
        leads_there = self.following[:-1] == self.observations[1:]
        return np.append(same_episode & (np.diff(self.steps) == 1) & leads_there, False)

    def split_totals(self, reward: Reward) -> list["RowBatch"]:
        """Return batches of the same length that have rewards in place of `reward_sums`.

        A total says nothing about the spread of its rewards. So its decisions are divided between
        the highest and the lowest reward, which keeps the mean and gives the greatest spread.
        """
        if self.reward_sums is None:
            return [self]
        is_total, span = ~np.isnan(self.reward_sums), (reward.high - reward.low) or 1.0
        highs = np.clip((self.reward_sums - self.weights * reward.low) / span, 0, self.weights)
        highs = np.where(is_total, highs if reward.is_range else np.rint(highs), 0.0)
        lows = np.where(is_total, reward.low, self.rewards)
        batch = replace(self, reward_sums=None, has_imputed_rewards=reward.is_range)
        return [
            replace(batch, rewards=np.full(len(self), reward.high), weights=highs),
            replace(batch, rewards=lows, weights=self.weights - highs),
        ]


RowsByDataset = Mapping[str, Iterable[RowBatch]]
"""Each dataset's rows by its name. They can be read many times, a batch at a time."""

_NOT_COLUMNS = "features", "candidates", "has_imputed_rewards"
_COLUMNS = [name for name in RowBatch.__annotations__ if name not in _NOT_COLUMNS]


def _join(parts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Concatenate the parts of a column, with missing values for a part that is None."""
    first, sized = next((p for p in parts if p is not None), None), zip(parts, sizes, strict=True)
    if first is None:
        return None
    if isinstance(first, Categories):
        return Categories.join(parts)
    if isinstance(first, pa.Array):
        return pa.concat_arrays([pa.nulls(n, first.type) if p is None else p for p, n in sized])
    return np.concatenate([np.full(n, np.nan) if p is None else p for p, n in sized])
