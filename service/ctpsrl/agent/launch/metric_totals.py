"""The running totals of one metric in a launch.

A metric has no deadline, so it does not wait for the reward. With a default, an episode counts as
soon as it begins, and whatever is reported later is a correction. Without one, the episode is
unfinished until its value is known.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ctpsrl.agent.metrics import MetricValues
from ctpsrl.inference.cohorts import cohort_for_new, cohort_of
from ctpsrl.inference.lift import LiftTotals, UnitTotals


class Start(NamedTuple):
    """An episode of the split traffic as it began. `number` is that of its first decision."""

    number: int
    unit: int | None
    is_agent: bool
    traffic: float


class Remeasurement(NamedTuple):
    """A change in an episode's metrics. `values` is None if the episode has left the launch."""

    start: Start
    covariate: float | None
    earlier: MetricValues
    values: MetricValues | None


@dataclass(slots=True)
class MetricTotals:
    """The totals of the episodes that began with the decision numbered `since`, or later.

    Earlier episodes began before the metric was declared, so they never count. The `default` is
    repeated here for a replica that has not yet seen the declaration.
    """

    since: int
    default: float | None
    split: list[LiftTotals] = field(default_factory=lambda: [LiftTotals()])
    is_reported: bool = False

    def begin(self, start: Start, unit: UnitTotals, sign: int, covariate: float | None) -> None:
        number, _, is_agent, traffic = start
        # With a default no episode is unfinished, so there is no need for a cut-off.
        cohort = cohort_for_new(self.split, number) if self.default is None else self.split[0]
        cohort.begin(is_agent, traffic)
        if covariate:
            cohort.add_covariate(unit, is_agent, traffic, covariate)
        if self.default is not None:
            cohort.finish(unit, sign, is_agent, traffic, self.default)

    def change(
        self, start: Start, unit: UnitTotals, sign: int, earlier: float | None, value: float | None
    ) -> None:
        """Replace an episode's value. None means that it is unknown."""
        number, _, is_agent, traffic = start
        cohort = cohort_of(self.split, number)
        if earlier is not None:
            cohort.finish(unit, sign, is_agent, traffic, earlier, count=-1)
        if value is not None:
            cohort.finish(unit, sign, is_agent, traffic, value)
            self.is_reported = True

    def withdraw(self, start: Start) -> None:
        """Remove an episode whose value is unknown."""
        cohort_of(self.split, start.number).begin(start.is_agent, start.traffic, -1)
