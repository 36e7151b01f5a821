"""Read the field that divides a log into a sample of whole rows and a summary of the others."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.cells import Cells
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.values import Decimals
from ctpsrl.ingest.validation_errors import Faults, Rule

_NOT_A_RATE = Rule(
    "sampling_rate_out_of_range",
    "is not between 0 and 1",
    "Write the probability with which the row was drawn, or 0 on a row outside the sample.",
)


def read_sampling_rates(cells: Cells, decimals: Decimals, faults: Faults) -> NDArray[np.float64]:
    numbers = decimals.read(cells, faults)
    cells.report(faults, _NOT_A_RATE, (numbers < 0) | (numbers > 1))
    return cells.spread(numbers)


@dataclass
class SampleTally:
    """The lowest rate among one dataset's rows, and the number of decisions outside the sample."""

    lowest: float = math.inf
    summarised: int = 0

    def add(self, rows: Rows) -> None:
        if rows.has("row_sampling_rate"):
            rates = rows.row_sampling_rate
            drawn = rates[(rates > 0) & (rows.count > 0)]
            self.lowest = float(drawn.min(initial=self.lowest))
            self.summarised += rows.decisions(rates == 0)

    def rate(self, dataset: str) -> float | None:
        """Return the lowest rate, or None if no row has one. Refuse one half without the other."""
        if (self.lowest < 1) != bool(self.summarised):
            lacking = "its sample" if self.summarised else "the rows outside its sample"
            raise Invalid(
                "incomplete_sample",
                f"The column {Field.ROW_SAMPLING_RATE.value!r} says that {dataset!r} was sampled, "
                f"but the log lacks {lacking}. Upload both, or leave that column out.",
            )
        return None if self.lowest == math.inf else self.lowest
