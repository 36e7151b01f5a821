"""Find the decisions that were made too recently for their rewards to be in the log.

Each upload is a snapshot, taken at about the time of its latest event, so each is judged by itself.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.delays import settled_age
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.hash_sample import HashSample
from ctpsrl.ingest.parser.keys import combined
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.reward_times import RewardTimeCheck
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.times import Style
from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.validation_errors import counted, shown
from ctpsrl.jit import Floats
from ctpsrl_client.messages import Message, give

_SAMPLE_REWARDS = 2**17
# Fewer rewards than this say little about delays. Actions that have so few are judged together.
_FEW_REWARDS = 20
# If a smaller share of the log's period is left, the delays are as long as the log.
_LEAST_PERIOD = 0.05
_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Cutoff:
    """Decisions after `time` are too recent, as rewards take up to `age`, which may be infinite."""

    time: float
    age: float
    is_dated: bool

    @property
    def duration(self) -> str:
        if not self.is_dated:
            return f"{self.age:.3g}"
        unit = next((name for name, size in _UNITS.items() if self.age >= 2 * size), "second")
        return f"{self.age / _UNITS[unit]:,.1f} {unit}s"

    def mark(self, paths: Sequence[Path]) -> bool:
        """Mark those decisions in these chunks, and return whether there were any."""
        found = False
        for path in paths:
            data = path.read_bytes()
            times = chunks.decode(data, only=("time",))["time"].to_numpy()
            if (is_recent := (times > self.time) | (self.age == math.inf)).any():
                table = chunks.as_stored(data).append_column(Field.TOO_RECENT, pa.array(is_recent))
                path.write_bytes(chunks.as_parquet(table))
                found = True
        return found


def about_recent(
    dataset: str, decisions: int, cutoff: Cutoff | None, columns: Mapping[Field, str]
) -> str:
    """Say how many decisions were left out, and why. With no `cutoff`, the log marked them."""
    field = Field.REWARD_TIME if cutoff else Field.TOO_RECENT
    if cutoff is None:
        reason = "{column} marks them as too recent"
    elif cutoff.age == math.inf:
        reason = (
            "the delays in {column} are about as long as the log, so it cannot show how many "
            "rewards are still to come"
        )
    else:
        reason = "{column} shows that rewards take up to {age} to arrive, and these are younger"
    return Message(
        "Left out of the dataset {dataset}: {decisions}, because " + reason + ". To count them, "
        "upload the table again once their rewards have arrived. If they all have, {fix}.",
        code="rewards_arriving",
        dataset=shown(dataset),
        decisions=counted(decisions, "decision"),
        column=shown(columns[field]),
        age=cutoff.duration if cutoff else "",
        fix=give("map", field),
    )


class Delays:
    """A sample of a log's rewards, with the times of their decisions and their arrival."""

    def __init__(self, problem: ProblemSpec, layout: Layout, style: Style) -> None:
        actions, self._is_dated = len(problem.actions), style.is_timestamp
        self._applies, decided = problem.horizon == 1, layout.stored_time
        self._are_comparable = decided is not None and decided.is_timestamp == style.is_timestamp
        # A reward of 0 may be written at any time, so it is used only if no other has a time.
        self._samples: dict[tuple[int, bool], HashSample] = {}
        self._first: dict[int, Floats] = defaultdict(lambda: np.full(actions, np.inf))
        self._last = -math.inf

    def add(self, dataset: int, rows: Rows) -> None:
        if not (self._applies and self._are_comparable):
            return
        np.fmin.at(self._first[dataset], rows.action, rows.seconds)
        self._last = np.fmax.reduce(rows.seconds, initial=self._last)
        rewards = np.fmax(rows.reward, rows.reward_sum)
        is_timed = ~np.isnan(rows.reward_time + rows.seconds + rewards) & (rows.count > 0)
        for is_paid in (True, False):
            if len(own := np.flatnonzero(is_timed & ((rewards != 0) == is_paid))):
                decided, arrived = rows.seconds[own], rows.reward_time[own]
                sample = self._samples.setdefault((dataset, is_paid), HashSample(_SAMPLE_REWARDS))
                sample.add(
                    combined(decided.view(np.uint64), arrived),
                    rows.action[own].astype(np.uint64),
                    rows.count[own],
                    decided=decided,
                    arrived=arrived,
                )

    def warnings(self, columns: Mapping[Field, str], check: RewardTimeCheck) -> Iterator[str]:
        column = shown(columns[Field.REWARD_TIME])
        if self._applies and not self._are_comparable:
            yield Message(
                "The log has the times of rewards, in {column}, but no times of decisions in the "
                "same form. If recent decisions still await their rewards, an action that pays "
                "sooner will look better. To leave those decisions out, {fix}.",
                code="delays_unknown",
                column=column,
                fix=give("map", Field.TIME, ...),
            )
        elif check.precede_decisions:
            yield f"Many times in {column} come before their decisions. They count as no delay."

    def cutoffs(self) -> Iterator[tuple[int, Cutoff]]:
        """Yield each dataset that has enough rewards to be judged, with its cutoff."""
        for dataset, first in self._first.items():
            sample = self._samples.get((dataset, True)) or self._samples.get((dataset, False))
            if sample and (cutoff := self._cutoff(sample, first)):
                yield dataset, cutoff

    def _cutoff(self, sample: HashSample, first: Floats) -> Cutoff | None:
        columns = sample.columns
        decided, arrived = columns["decided"], np.maximum(columns["arrived"], columns["decided"])
        # A date far in the future is a mistake or a placeholder, and would make every row look old.
        usual = max(np.quantile(arrived, 0.99), self._last)
        is_real = arrived <= usual + (usual - first.min())
        end = max(arrived[is_real].max(), self._last)
        # A single reward that marks the end of the log is as late as it can be by definition.
        is_last = arrived == end
        is_real &= ~is_last | (columns["weights"] @ is_last > 1)
        actions, weights = columns["labels"].astype(np.intp), columns["weights"] * is_real
        rewards = np.bincount(actions, weights)
        if rewards.sum() < _FEW_REWARDS:
            return None
        kinds = np.where(rewards[actions] >= _FEW_REWARDS, actions, -1)
        found, order = [], np.flatnonzero(is_real)[np.argsort(kinds[is_real], kind="stable")]
        rounding = 4 * np.spacing(abs(end) + abs(first.min()))
        for own in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
            delays, scaled = arrived[own] - decided[own], weights[own] * sample.scale
            age = settled_age(delays, end - decided[own], scaled)
            # An action that was added late has only its own period in doubt.
            found.append(max(end - age + rounding, first[actions[own]].min() - rounding))
        # One cutoff serves all the actions, so that they are compared over the same period.
        time, start = min(found), first.min()
        is_too_long = time < start + _LEAST_PERIOD * (self._last - start)
        return Cutoff(time, math.inf if is_too_long else max(end - time, 0), self._is_dated)
