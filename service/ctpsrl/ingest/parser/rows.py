"""A batch of validated rows, held as one array for each field."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

NO_TIME = np.iinfo(np.int64).max
NO_CLUSTER = np.int32(-1)

_DEFAULTS: dict[str, Any] = {
    "dataset": np.int16(0),
    "observation": np.int16(0),
    "reward": np.nan,
    "reward_sum": np.nan,
    "time": np.int64(NO_TIME),
    "seconds": np.nan,
    "is_last": True,
    "step": np.nan,
    "episode_position": np.nan,
    "next_observation": np.int16(-1),
    "terminated": False,
    "truncated": False,
    "count": 1.0,
    "propensity": np.nan,
    "row_sampling_rate": np.nan,
    "reward_time": np.nan,
    "too_recent": False,
    "cluster": NO_CLUSTER,
    "unit": False,
    "probes": False,
    "features": False,
    "candidates": False,
    "metrics": False,
}
_ARROW_COLUMNS = ("episode", "unit", "features", "probes", "candidates", "metrics")


@dataclass(frozen=True)
class Rows:
    """A batch of rows. Labels are indices. A missing label is -1, and a missing number is NaN."""

    # The row's index in the whole log, from which an error finds its file and line.
    record: NDArray[np.int64]
    dataset: NDArray[np.int16]
    observation: NDArray[np.int16]
    action: NDArray[np.int16]
    reward: NDArray[np.float64]
    # The total reward of the row's decisions, if the log gave that instead of `reward`.
    reward_sum: NDArray[np.float64]
    episode: pa.Array
    step: NDArray[np.float64]
    # The time in any unit, since it is only used to order the rows, or `NO_TIME`.
    time: NDArray[np.int64]
    # The time as it is stored: in seconds since 1970, or a plain number as it was given.
    seconds: NDArray[np.float64]
    unit: pa.Array
    # Whether this is the last row of its episode.
    is_last: NDArray[np.bool_]
    episode_position: NDArray[np.float64]
    next_observation: NDArray[np.int16]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    count: NDArray[np.float64]
    propensity: NDArray[np.float64]
    # The probability with which the row was drawn into a sample, or 0 if it is outside the sample.
    row_sampling_rate: NDArray[np.float64]
    # When the reward arrived, in the same form as `seconds`.
    reward_time: NDArray[np.float64]
    # Whether the row is left out of every analysis, because its reward may not have arrived.
    too_recent: NDArray[np.bool_]
    # The `cluster_codes` of the unit of randomisation, or `NO_CLUSTER`.
    cluster: NDArray[np.int32]
    # Hashes of the columns that may be that unit. They are never stored.
    probes: pa.StructArray
    # The features that the log has, under the names of their stored columns.
    features: pa.StructArray
    # The action that each candidate policy picks, or null, under the names of their stored columns.
    candidates: pa.StructArray
    # The metrics that the log has, or null where unknown, under the names of their stored columns.
    metrics: pa.StructArray

    def __len__(self) -> int:
        return len(self.record)

    @property
    def unlabelled(self) -> NDArray[np.bool_]:
        """A mask of the rows that lack an observation or an action, and are skipped."""
        return (self.observation < 0) | (self.action < 0)

    @property
    def in_episode(self) -> NDArray[np.bool_]:
        """A mask of the rows to link into episodes: those with an id and no `episode_position`."""
        if (nulls := self.episode.null_count) in (0, len(self)):
            has_id = np.full(len(self), not nulls)
        else:
            has_id = np.asarray(self.episode.is_valid(), np.bool_)
        return has_id & np.isnan(self.episode_position) if self.has("episode_position") else has_id

    def has(self, name: str) -> bool:
        """Return whether a column was given, so that callers can skip work on its default."""
        return not _is_default(getattr(self, name))

    def decisions(self, chosen: NDArray[np.bool_] | None = None) -> int:
        """Count the decisions that all rows, or the `chosen` ones, represent."""
        if self.has("count"):
            return int((self.count if chosen is None else self.count[chosen]).sum())
        return len(self) if chosen is None else int(np.count_nonzero(chosen))

    def _columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getitem__(self, chosen: slice | NDArray[np.intp]) -> "Rows":
        columns = self._columns()
        if isinstance(chosen, slice):
            return Rows(**{name: column[chosen] for name, column in columns.items()})
        return Rows(**{name: _take(column, chosen) for name, column in columns.items()})

    @classmethod
    def of(cls, record: NDArray[np.int64], **given: Any) -> "Rows":
        """Build a batch. Columns that are not given hold their default, and take no memory."""
        size = len(record)
        defaults = {name: np.broadcast_to(value, size) for name, value in _DEFAULTS.items()}
        return cls(record, **{**defaults, "episode": pa.nulls(size, pa.string()), **given})

    def to_arrow(self) -> pa.RecordBatch:
        """Return the columns that were given as an Arrow batch."""
        columns = {name: c for name, c in self._columns().items() if not _is_default(c)}
        return pa.record_batch(columns)

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "Rows":
        columns: dict[str, Any] = {
            name: batch[name] if name in _ARROW_COLUMNS else np.asarray(batch[name])
            for name in batch.schema.names
        }
        return cls.of(**columns)


def _is_default(column: Any) -> bool:
    """Return whether a column is one broadcast value, as `Rows.of` stores a default."""
    return isinstance(column, np.ndarray) and column.strides == (0,)


def _take(column: Any, chosen: NDArray[np.intp]) -> Any:
    return column[: len(chosen)] if _is_default(column) else column.take(chosen)
