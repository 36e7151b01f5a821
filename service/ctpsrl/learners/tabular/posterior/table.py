"""The Python object that owns one table's posterior between calls to compiled code."""

import numpy as np

from ctpsrl.inference.counts import Counts
from ctpsrl.jit import Floats, Integers, records
from ctpsrl.learners.tabular.posterior import update as updating
from ctpsrl.learners.tabular.posterior.statistics import Entry, Posterior


class TablePosterior:
    def __init__(self, posterior: Posterior, may_be_refuted: bool = False) -> None:
        self.handle = updating.hold(posterior)
        self.has_outcomes = bool(posterior.pairs["live"].any())
        # While this is false, `refuted` need not scan the pairs.
        self.may_be_refuted = may_be_refuted

    def __reduce__(self) -> tuple[type, tuple[Posterior, bool]]:
        return TablePosterior, (self.handle.value, self.may_be_refuted)

    def update(self, counts: Counts, adds: bool) -> None:
        first = 0
        while first != updating.FINISHED:
            first = self._resume_at(*updating.update(self.handle, counts, adds, first))

    def add_steps(self, values: Floats, is_range: bool, steps: Floats) -> None:
        first = 0
        while first != updating.FINISHED:
            progress = updating.add_steps(self.handle, values, is_range, steps, first)
            first = self._resume_at(*progress)

    def set_design_effects(self, indices: Integers, effects: Floats) -> None:
        self.may_be_refuted |= updating.set_design_effects(self.handle, indices, effects)

    def _resume_at(self, cell: int, is_any_refuted: bool) -> int:
        """Enlarge the entries if the update ran out of room, and return the cell to resume at.

        Doing this between calls ensures that an interrupt never leaves a pair pointing past them.
        """
        self.has_outcomes = True
        self.may_be_refuted |= is_any_refuted
        if cell != updating.FINISHED:
            posterior = self.handle.value
            # Doubling keeps the cost of copying constant for each entry.
            entries = records(Entry, 2 * len(posterior.entries) + len(posterior.pairs))
            entries[: len(posterior.entries)] = posterior.entries
            self.handle = updating.hold(posterior._replace(entries=entries))
        return cell

    def refuted(self) -> list[int]:
        """Return the indices of the pairs that the guard would release."""
        if not self.may_be_refuted:
            return []
        return np.flatnonzero(self.handle.value.pairs["is_refuted"]).tolist()

    def release(self, indices: list[int]) -> None:
        if indices:
            updating.refresh(self.handle, np.array(indices, np.int64), True)
        self.may_be_refuted = bool(self.refuted())
