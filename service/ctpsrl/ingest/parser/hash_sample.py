"""A sample of bounded size that does not depend on the order of a log's rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.ingest.parser.keys import Keys

_ODD = np.uint64(0x9E3779B97F4A7C15)


class HashSample:
    """All the rows whose hash is below a limit, which is halved whenever there are too many.

    Rows with the same hash are therefore all kept or all left out. Those that also have the same
    label are merged into one, whose `weights` are summed. `scale` is the inverse of the share of
    the hashes that are kept.
    """

    def __init__(self, size: int) -> None:
        self._size, self._halvings = size, 0
        self.columns: dict[str, NDArray[Any]] = {}

    @property
    def scale(self) -> float:
        return 2.0**self._halvings

    def _is_kept(self, hashes: Keys) -> NDArray[np.bool_]:
        return hashes <= np.uint64(2**64 - 1 >> self._halvings)

    def add(
        self, hashes: Keys, labels: Keys, weights: NDArray[np.float64], **others: NDArray[Any]
    ) -> None:
        """Add rows. The `others` are columns that are equal where the hash and the label are."""
        given = {"hashes": hashes, "labels": labels, "weights": weights, **others}
        kept = np.flatnonzero(self._is_kept(hashes)) if self._halvings else slice(None)
        rows = {
            name: np.append(self.columns.get(name, column[:0]), column[kept])
            for name, column in given.items()
        }
        encoded = pa.array(rows["hashes"] + rows["labels"] * _ODD).dictionary_encode()
        cells, chosen = np.asarray(encoded.indices), np.empty(len(encoded.dictionary), np.intp)
        chosen[cells] = np.arange(len(cells))
        sums = np.bincount(cells, rows["weights"])
        while len(chosen) > self._size:
            self._halvings += 1
            is_kept = self._is_kept(rows["hashes"][chosen])
            chosen, sums = chosen[is_kept], sums[is_kept]
        self.columns = {name: column[chosen] for name, column in rows.items()} | {"weights": sums}
