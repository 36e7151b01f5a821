"""Validated lines, as columns of numbers."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Lines:
    """Labels are indices. What a line does not have is -1 for a label and NaN for a number."""

    record: NDArray[np.int64]
    dataset: NDArray[np.int16]
    observation: NDArray[np.int16]
    action: NDArray[np.int16]
    reward: NDArray[np.float64]
    episode: pa.Array
    episode_key: NDArray[np.uint64]
    step: NDArray[np.float64]
    episode_position: NDArray[np.float64]
    next_observation: NDArray[np.int16]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    count: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.record)

    def _columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getitem__(self, chosen: slice | NDArray[np.intp]) -> "Lines":
        columns = self._columns()
        if isinstance(chosen, slice):
            return Lines(**{name: column[chosen] for name, column in columns.items()})
        return Lines(**{name: column.take(chosen) for name, column in columns.items()})

    def to_arrow(self) -> pa.RecordBatch:
        return pa.record_batch(self._columns())

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "Lines":
        columns: dict[str, Any] = {
            name: batch[name] if name == "episode" else np.asarray(batch[name])
            for name in batch.schema.names
        }
        return cls(**columns)
