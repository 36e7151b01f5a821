"""From the text of each field to validated lines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl import limits
from ctpsrl.errors import Invalid
from ctpsrl.logs.faults import Faults, Rule, listed, shown
from ctpsrl.logs.options import Field, ReadOptions
from ctpsrl.logs.parsing import values
from ctpsrl.logs.parsing.cells import Batch, Cells, FieldReader
from ctpsrl.logs.parsing.lines import Lines
from ctpsrl.logs.parsing.values import EMPTY, UNDECLARED
from ctpsrl.problem import NAME_PATTERN, REWARD_TOLERANCE, Definition, Labels

_NAME_FORM = "A name has up to 64 letters, digits, '.', '_' and '-', a letter or digit first."
_BAD_NAME = Rule("invalid_dataset", "is not a dataset name", _NAME_FORM)
_NO_LABEL = Rule(
    "empty_label",
    "is not a label",
    "Fill it in, or choose to skip such lines (--skip-empty-labels; empty_labels=skip in the API).",
)
_NEGATIVE = Rule("negative", "is negative", "Correct it.")
_COUNTED_EPISODE = Rule(
    "count_with_episode",
    "is a count on a line of an episode",
    "Leave the episode out of grouped lines, or ignore the column with the mapping 'count:'.",
)
_LONG_EPISODE = Rule(
    "episode_too_long", f"is over the limit of {limits.LABEL_LENGTH} characters", "Shorten it."
)


class Decoder:
    """Iterating reads the log once. If any value is bad, it ends in a refusal that lists all."""

    def __init__(self, reader: FieldReader, problem: Definition, options: ReadOptions) -> None:
        self.reader = reader
        self._problem = problem
        self._skips_empty = options.skip_empty_labels
        self._observation = cache(partial(values.label_index, problem.observations))
        self._action = cache(partial(values.label_index, problem.actions))
        self.datasets: dict[str, int] = {}
        self.empty_counts = 0
        if options.dataset is not None:
            if self._dataset(options.dataset) == UNDECLARED:
                detail = f"{shown(options.dataset)} {_BAD_NAME.complaint}. {_NAME_FORM}"
                raise Invalid(_BAD_NAME.code, detail)
        elif Field.DATASET not in reader.columns:
            raise Invalid(
                "missing_dataset",
                "Say which behaviour policy made the log: name a dataset, as in dataset=agents, "
                "or give the log a 'dataset' column.",
            )

    def __iter__(self) -> Iterator[Lines]:
        faults, self.empty_counts = Faults(), 0
        decimals = values.Decimals(self.reader.source.decimal_mark)
        for batch in self.reader:
            lines = self._decode(batch, decimals, faults)
            if not faults:
                yield lines
            elif faults.overflowed:
                break
        decimals.settle(faults)
        self.refuse(faults)

    def refuse(self, faults: Faults) -> None:
        if faults:
            raise faults.refusal(self.reader.source.locate, self.reader.source.unit)

    def _decode(self, batch: Batch, decimals: values.Decimals, faults: Faults) -> Lines:
        readers: dict[Field, Callable[[Cells, Faults], Any]] = {
            Field.DATASET: self._datasets,
            Field.OBSERVATION: self._observations,
            Field.ACTION: self._actions,
            Field.REWARD: partial(self._rewards, decimals),
            Field.EPISODE: _episodes,
            Field.STEP: _steps,
            Field.EPISODE_POSITION: _amounts,
            Field.TERMINATED: values.read_flags,
            Field.TRUNCATED: values.read_flags,
            Field.COUNT: self._counts,
        }
        given = batch.fields
        columns = {f.value: read(given[f], faults) for f, read in readers.items() if f in given}
        lines = Lines.of(batch.records, episode_key=batch.episode_keys, **columns)
        if Field.EPISODE in given and (counts := given.get(Field.COUNT)):
            grouped = np.asarray(lines.episode.is_valid()) & (lines.count != 1)
            counts.blame_records(faults, _COUNTED_EPISODE, grouped)
        if cells := given.get(Field.NEXT_OBSERVATION):
            return replace(lines, next_observation=self._next(cells, lines.terminated, faults))
        return lines

    def _dataset(self, cell: str) -> int:
        name = values.plainer(cell.strip())
        if not re.fullmatch(NAME_PATTERN, name):
            return UNDECLARED
        index = self.datasets.setdefault(name, len(self.datasets))
        remedy = "A dataset is one behaviour policy: is the right column mapped to it?"
        limits.require_within("The number of datasets", index + 1, limits.DATASETS, remedy)
        return index

    def _datasets(self, cells: Cells, faults: Faults) -> NDArray[np.int16]:
        indices = cells.each(self._dataset, np.int16)
        cells.blame(faults, _BAD_NAME, indices == UNDECLARED)
        return cells.spread(indices)

    def _observations(self, cells: Cells, faults: Faults) -> NDArray[np.int16]:
        indices = cells.each(self._observation, np.int16)
        if len(self._problem.observations) == 1:
            indices[indices == EMPTY] = 0
        rule = _undeclared("observation", self._problem.observations)
        return self._labels(cells, indices, rule, faults)

    def _actions(self, cells: Cells, faults: Faults) -> NDArray[np.int16]:
        rule = _undeclared("action", self._problem.actions)
        return self._labels(cells, cells.each(self._action, np.int16), rule, faults)

    def _labels(
        self, cells: Cells, indices: NDArray[np.int16], undeclared: Rule, faults: Faults
    ) -> NDArray[np.int16]:
        cells.blame(faults, undeclared, indices == UNDECLARED)
        if not self._skips_empty:
            cells.blame(faults, _NO_LABEL, indices == EMPTY)
        return cells.spread(indices)

    def _next(
        self, cells: Cells, terminated: NDArray[np.bool_], faults: Faults
    ) -> NDArray[np.int16]:
        indices = cells.each(self._observation, np.int16)
        undeclared = indices == UNDECLARED
        if undeclared.any() and self._problem.horizon > 1:
            undeclared &= ~cells.each(values.is_missing, np.bool_)
            rule = _undeclared("observation", self._problem.observations)
            cells.blame_records(faults, rule, cells.spread(undeclared) & ~terminated)
        return cells.spread(np.maximum(indices, EMPTY))

    def _counts(self, cells: Cells, faults: Faults) -> NDArray[np.float64]:
        counts = _amounts(cells, faults)
        self.empty_counts += int(np.isnan(counts).sum())
        return np.nan_to_num(counts, nan=1.0)

    def _rewards(
        self, decimals: values.Decimals, cells: Cells, faults: Faults
    ) -> NDArray[np.float64]:
        rewards, declared = decimals.read(cells, faults), self._problem.reward
        if declared.is_range:
            admitted = np.clip(rewards, declared.low, declared.high)
        else:
            admitted = np.asarray(declared.values)[declared.nearest(rewards)]
        rule = Rule(
            "reward_out_of_range",
            f"is not {declared}",
            "Correct it, or create a problem whose reward admits it.",
        )
        cells.blame(faults, rule, np.abs(rewards - admitted) > REWARD_TOLERANCE)
        return cells.spread(rewards)


def _undeclared(kind: str, labels: Labels) -> Rule:
    remedy = f"Correct it, or add it to the problem's {kind}s: {listed(labels)}."
    return Rule("undeclared_label", f"is not a declared {kind}", remedy)


def _episodes(cells: Cells, faults: Faults) -> pa.StringArray:
    if (pc.max(pc.binary_length(cells.texts)).as_py() or 0) > limits.LABEL_LENGTH:
        lengths = np.asarray(pc.utf8_length(cells.texts).fill_null(0))
        cells.blame_records(faults, _LONG_EPISODE, lengths > limits.LABEL_LENGTH)
    return cells.texts


def _steps(cells: Cells, faults: Faults) -> NDArray[np.float64]:
    return cells.spread(values.read_whole_numbers(cells, faults))


def _amounts(cells: Cells, faults: Faults) -> NDArray[np.float64]:
    numbers = values.read_whole_numbers(cells, faults)
    cells.blame(faults, _NEGATIVE, numbers < 0)
    return cells.spread(numbers)
