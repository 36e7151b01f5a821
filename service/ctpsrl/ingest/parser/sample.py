"""A sample of a log's first rows, used to judge what its columns hold before it is read."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Cells
from ctpsrl.ingest.validation_errors import Faults

_ROWS = 1000
_CELLS = 200_000
_CHARACTERS = 100


class Sample:
    """The first rows of a log, which are read on first use."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def rows(self) -> list[list[str]]:
        try:
            return self._source.top(min(_ROWS, _CELLS // len(self._source.columns)))
        except Invalid:
            # If the error is in a column that is needed, it is reported when the log is read.
            return []

    def texts(self, column: int) -> list[str]:
        """Return a column's values, trimmed and shortened."""
        return [row[column].strip()[:_CHARACTERS] for row in self.rows]

    def numbers(self, column: int) -> NDArray[np.float64]:
        """Return a column's values as numbers, with NaN for any that is not a number."""
        texts = pa.array(self.texts(column), pa.string())
        cells = Cells("", texts, np.arange(len(texts)))
        decimals = values.Decimals(self._source.decimal_mark, are_totals=True)
        return cells.spread(decimals.read(cells, Faults())) if len(texts) else np.empty(0)
