"""Each dataset's own intervals beside their intersection, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ctpsrl.inference.bounds import Evidence, mean_reward_interval
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.values import Floats, Interval, action_values
from ctpsrl.reports.findings import Findings


@dataclass(frozen=True)
class Intervals:
    """What some evidence allows. Arrays are (observations, actions) unless stated."""

    evidence: Evidence
    step: int

    @cached_property
    def rewards(self) -> Interval:
        shape = self.evidence.shape
        ends = mean_reward_interval(shape.reward, self.evidence.bounds[Table.REWARDS])
        return Interval(*(end.reshape(-1, shape.actions) for end in ends))

    @cached_property
    def returns(self) -> Interval:
        return action_values(self.evidence, self.step)

    def moves(self, observation: int) -> Interval:
        """(actions, observations + 1) twice: the chance of what follows, with the end last."""
        actions, bounds = self.evidence.shape.actions, self.evidence.bounds[Table.TRANSITIONS]
        pairs = np.arange(observation * actions, (observation + 1) * actions)
        return Interval(bounds.lower[pairs].toarray(), bounds.upper(pairs))

    @cached_property
    def lines(self) -> Floats:
        shape = self.evidence.shape
        each = (lines_per_pair(shape, d.counts, Table.REWARDS) for d in self.evidence.datasets)
        return sum(each, np.zeros(shape.pairs)).reshape(-1, shape.actions)


@dataclass(frozen=True)
class DatasetIntervals:
    together: Intervals
    alone: dict[str, Intervals]


# Each lasts as long as the context keeps the findings that it belongs to.
_made: WeakKeyDictionary[Findings, DatasetIntervals] = WeakKeyDictionary()


def compare(findings: Findings) -> DatasetIntervals:
    if (found := _made.get(findings)) is not None:
        return found
    evidence, step = findings.facts.evidence, findings.facts.step
    together = Intervals(evidence, step)
    if len(evidence.datasets) == 1:
        alone = {evidence.datasets[0].name: together}
    else:
        alone = {
            d.name: Intervals(
                replace(evidence, datasets=(d,), bounds=evidence.bounds_from(d)), step
            )
            for d in evidence.datasets
        }
    return _made.setdefault(findings, DatasetIntervals(together, alone))
