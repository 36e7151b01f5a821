"""Parse rewards and totals of rewards, and check them against the problem's declaration."""

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import REWARD_TOLERANCE, Reward
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Batch, Cells
from ctpsrl.ingest.validation_errors import Faults, Rule
from ctpsrl_client.messages import Message, Operation, give

Numbers = NDArray[np.float64]

_NO_COUNT = Rule("total_without_count", "is a total on a row with no count", "Fill in the count.")


def closest_declared(rewards: Numbers, declared: Reward) -> Numbers:
    if declared.is_range:
        return np.clip(rewards, declared.low, declared.high)
    return np.asarray(declared.values)[declared.nearest(rewards)]


def outside_declared(rewards: Numbers, declared: Reward) -> NDArray[np.bool_]:
    return np.asarray(np.abs(rewards - closest_declared(rewards, declared)) > REWARD_TOLERANCE)


def out_of_range_remedy(declared: Reward) -> str:
    if declared.is_range:
        return Message("Correct it, or widen the range {how}.", how=Operation("widen_reward"))
    return "Correct it, or create a problem that allows that reward."


def highs_in(totals: Numbers, counts: Numbers, declared: Reward) -> Numbers:
    """Return how many of n rewards with total s are `high`, if the others are all `low`.

    That is (s - n low) / (high - low). No other rewards with that total have a larger variance.
    """
    return (totals - counts * declared.low) / ((declared.high - declared.low) or 1.0)


class RewardReader:
    """Parse the rewards of one pass over a log. Call `finish` after the last batch."""

    def __init__(self, declared: Reward, decimal_mark: str) -> None:
        self._declared = declared
        self._rewards = values.Decimals(decimal_mark)
        self._totals = values.Decimals(decimal_mark, are_totals=True)

    def read(self, batch: Batch, counts: Numbers | None, faults: Faults) -> dict[str, Numbers]:
        """Return the columns `reward` and `reward_sum`. `counts` is NaN where it is empty."""
        rewards = np.full(len(batch.records), np.nan)
        if cells := batch.fields.get(Field.REWARD):
            rewards = self._read_rewards(cells, counts is not None, faults)
        if not (cells := batch.fields.get(Field.REWARD_SUM)):
            return {"reward": rewards}
        assert counts is not None
        totals = cells.spread(self._totals.read(cells, faults))
        totals[~np.isnan(rewards)] = np.nan
        self._check_totals(cells, totals, counts, faults)
        alone = (counts == 1) & ~np.isnan(totals)
        return {
            "reward": np.where(alone, totals, rewards),
            "reward_sum": np.where(alone, np.nan, totals),
        }

    def finish(self, faults: Faults) -> None:
        self._rewards.finish(faults)
        self._totals.finish(faults)

    def _read_rewards(self, cells: Cells, is_counted: bool, faults: Faults) -> Numbers:
        remedy = out_of_range_remedy(self._declared)
        if is_counted:
            fix = give("map", Field.REWARD_SUM, cells.column)
            remedy += Message(" If it is the total of the row's decisions, {fix}.", fix=fix)
        rewards = self._rewards.read(cells, faults)
        rule = Rule("reward_out_of_range", f"is not {self._declared}", remedy)
        cells.report(faults, rule, outside_declared(rewards, self._declared))
        return cells.spread(rewards)

    def _check_totals(self, cells: Cells, totals: Numbers, counts: Numbers, faults: Faults) -> None:
        declared = self._declared
        cells.report_records(faults, _NO_COUNT, np.isnan(counts) & ~np.isnan(totals))
        slack = REWARD_TOLERANCE * counts + 1e-12 * np.abs(totals)
        below, above = counts * declared.low - totals, totals - counts * declared.high
        impossible = (below > slack) | (above > slack)
        if not declared.is_range and len(declared.values) > 2:
            impossible |= (counts == 1) & outside_declared(totals, declared)
            rule = Rule(
                "total_of_many_values",
                "is a total, which does not tell how often each of the problem's rewards occurred",
                "Group the rows by reward too, or create a problem whose reward is a range.",
            )
            cells.report_records(faults, rule, (counts > 1) & (below < -slack) & (above < -slack))
        elif not declared.is_range:
            highs = highs_in(totals, counts, declared)
            impossible |= np.abs(highs - np.rint(highs)) > 1e-6 + 1e-12 * counts
        rule = Rule(
            "reward_out_of_range",
            f"is not a total of the row's count of rewards, each {declared}",
            "Correct it or the count, or create a problem that allows that reward.",
        )
        cells.report_records(faults, rule, impossible)
