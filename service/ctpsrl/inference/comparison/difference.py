"""Intervals for one side's mean return, and for the difference between two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from ctpsrl.inference.comparison.breakdown import GREATEST_GAMMA
from ctpsrl.inference.comparison.cells import Integers
from ctpsrl.inference.comparison.influence import Influence
from ctpsrl.inference.comparison.intersection import SensitivitySpec
from ctpsrl.inference.comparison.policies import Logged, Logs, Side
from ctpsrl.inference.comparison.returns import Returns
from ctpsrl.inference.comparison.sampling_error import Groups, critical_value, margin
from ctpsrl.inference.comparison.worst_case import CriticalValues
from ctpsrl.inference.counts import Table

_ROUNDING = 1e-9


class Estimate(NamedTuple):
    """`value` and `standard_error` are None unless the logs identify the figure."""

    lower: float
    upper: float
    value: float | None
    standard_error: float | None
    has_conflict: bool


class _End(NamedTuple):
    limit: float
    value: float
    standard_error: float
    has_conflict: bool


@dataclass(frozen=True)
class Risk:
    """An interval may miss with the chance `error`: at one look or, if `sequential`, at any.
    None is for no margin."""

    error: float | None
    sequential: bool = False

    def shared_by(self, intervals: float) -> "Risk":
        return Risk(self.error and self.error / intervals, self.sequential)


class Analysis:
    """The logs at some limits on their bias, one for each dataset."""

    def __init__(self, logs: Logs, gammas: Sequence[float], risk: Risk) -> None:
        self._logs = logs
        gammas = [gamma if gamma <= GREATEST_GAMMA else math.inf for gamma in gammas]
        # A small randomised log beats a large confounded one over many observations, and loses at
        # one. Both ways are tried, and they share the risk.
        limits = {gamma for gamma, lines in zip(gammas, logs.visits, strict=True) if lines.any()}
        ways = (True, False) if len(limits) > 1 else (True,)
        caution = _caution(logs, risk.shared_by(len(ways)))
        self._readings = [SensitivitySpec(tuple(gammas), caution, way) for way in ways]
        self._returns: dict[tuple[SensitivitySpec, Side | None, Side | None], Returns] = {}
        self._least, self._most = logs.shape.return_range
        self.rounding = _ROUNDING * max(abs(self._least), abs(self._most))

    def interval(
        self, side: Side, against: Side | None = None, among: Integers | None = None
    ) -> Estimate:
        """For the cases at the observations `among`, or all."""
        if isinstance(side, Logged) and side == against:
            return Estimate(0.0, 0.0, 0.0, 0.0, has_conflict=False)
        below, above = self._end(side, against, among), self._end(against, side, among)
        least, most = self._least, self._most
        if against is not None:
            least, most = least - most, most - least
        # Ends cross only where datasets disagree, and then neither can be trusted over the other.
        lower, upper = np.clip(sorted((below.limit, -above.limit)), least, most).tolist()
        conflict = below.has_conflict or above.has_conflict
        conflict |= below.limit + above.limit > self.rounding
        if abs(below.value + above.value) > self.rounding:
            return Estimate(lower + 0.0, upper + 0.0, None, None, conflict)
        value, error = min(max(below.value, lower), upper), below.standard_error
        return Estimate(lower + 0.0, upper + 0.0, value + 0.0, error, conflict)

    def lower(self, side: Side | None, against: Side | None, among: Integers | None) -> float:
        """Of `side` less `against`, at half the cost of an interval. None is worth 0."""
        return self._end(side, against, among).limit

    def _end(self, side: Side | None, against: Side | None, among: Integers | None) -> _End:
        ends = [self._end_by(reading, side, against, among) for reading in self._readings]
        return ends[0]._replace(limit=max(end.limit for end in ends))

    def _returns_of(
        self, reading: SensitivitySpec, side: Side | None, against: Side | None
    ) -> Returns:
        if (key := (reading, side, against)) not in self._returns:
            if side is not None and against is not None:
                gains, losses = (
                    self._returns_of(reading, *s) for s in ((side, None), (None, against))
                )
                self._returns[key] = Returns.of_difference(self._logs, reading, gains, losses)
            elif alone := side or against:
                self._returns[key] = Returns(self._logs, reading, alone, 1 if side else -1)
        return self._returns[key]

    def _end_by(
        self,
        reading: SensitivitySpec,
        side: Side | None,
        against: Side | None,
        among: Integers | None,
    ) -> _End:
        logs, shape = self._logs, self._logs.shape
        returns = self._returns_of(reading, side, against)
        values = returns.values[0]
        is_among = (
            np.ones(len(values), bool) if among is None else np.isin(range(len(values)), among)
        )
        lines = logs.cases.sum(axis=0) * is_among
        mix = lines * logs.scale
        if not mix.any():
            mix[np.where(is_among, values, math.inf).argmin()] = 1
        value = float(mix @ values / mix.sum())
        # How often each observation comes up is an estimate too.
        of_mix = (values - value) * logs.scale / mix.sum() * is_among

        influences = {
            table: [Influence(cells, table == Table.REWARDS) for cells in whole]
            for table, whole in logs.cells.items()
        }
        returns.add_influence(mix / mix.sum(), influences)
        rewards, moves = influences[Table.REWARDS], influences.get(Table.TRANSITIONS)
        value += sum(each.cancel_unknown(len(shape.reward.values)) for each in rewards)
        if moves is None:
            for each in rewards:
                each.shared += of_mix
        position = shape.reward.position(np.asarray(shape.reward.values, np.float64))
        cases = Groups(lines * (moves is not None), of_mix, np.zeros_like(of_mix), of_mix)
        parts = [[each.groups(position) for each in own] for own in influences.values()]
        parts[-1].append(cases)
        # A line's reward and what followed it are counted apart, so their margins are added.
        tables = [Groups.joined(part) for part in parts]
        added = 1 if side is None or against is None else 2
        spare = sum(margin(groups, reading.caution.critical, added) for groups in tables)
        misfit = self._misfit(reading, side, 1) + self._misfit(reading, against, -1)
        error = sum(groups.standard_error for groups in tables)
        return _End(value - max(misfit, 0) - spare, value - misfit, error, returns.has_conflict())

    def _misfit(self, reading: SensitivitySpec, side: Side | None, sign: int) -> float:
        """A logged policy is taken to choose alike at every step. Whole episodes show by how much
        that overstates what it got."""
        logs = self._logs
        if not isinstance(side, Logged) or (mean := logs.mean_return(side.dataset)) is None:
            return 0.0
        returns = self._returns_of(reading, *((side, None) if sign > 0 else (None, side)))
        modelled = np.average(returns.values[0], weights=logs.cases[side.dataset])
        return float(modelled) - sign * mean


def _caution(logs: Logs, risk: Risk) -> CriticalValues:
    """That luck decides any choice, at any observation, must be far less likely than a miss."""
    if risk.error is None:
        return CriticalValues(0.0, 0.0)
    lines = float(logs.cases.sum()) if risk.sequential else None
    critical = critical_value(risk.error, lines)
    observed = max(int(np.count_nonzero(logs.visits.sum(axis=0))), 1)
    choices = 4 * max(len(logs.datasets), 1) ** 2 * observed
    return CriticalValues(critical, -float(ndtri_exp(log_ndtr(-critical) - math.log(choices))))
