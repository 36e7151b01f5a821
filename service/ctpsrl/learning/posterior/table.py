"""One table's posterior, as Python keeps it between calls of compiled code."""

import numpy as np

from ctpsrl.causal.counts import Counts
from ctpsrl.compiling import Floats, Records, hold
from ctpsrl.learning.posterior import updating
from ctpsrl.learning.posterior.statistics import Entry, Posterior


class TablePosterior:
    def __init__(self, posterior: Posterior) -> None:
        self.handle = hold(posterior)
        # It spares `refuted` a look at every pair.
        self.may_be_refuted = False

    def update(self, counts: Counts, adds: bool) -> None:
        self._keep(*updating.update(self.handle, counts, adds))

    def add_steps(self, values: Floats, is_range: bool, steps: Floats) -> None:
        self._keep(*updating.add_steps(self.handle, values, is_range, steps))

    def _keep(self, moved: Records[Entry] | None, is_any_refuted: bool) -> None:
        if moved is not None:
            self.handle = hold(self.handle.value._replace(entries=moved))
        self.may_be_refuted |= is_any_refuted

    def refuted(self) -> list[int]:
        """The indices of the pairs that the guard would release."""
        if not self.may_be_refuted:
            return []
        return np.flatnonzero(self.handle.value.pairs["is_refuted"]).tolist()

    def release(self, indices: list[int]) -> None:
        pairs = self.handle.value.pairs
        pairs["is_released"][indices], pairs["is_refuted"][indices] = True, False
        self.may_be_refuted = bool(self.refuted())
