"""Rewards that are kept in a second log, joined to their decisions."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, Refusal
from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.open_source import with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import unpack
from ctpsrl.ingest.options import Field, ReadOptions, map_option
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Batch, FieldReader
from ctpsrl.ingest.parser.datasets import Datasets
from ctpsrl.ingest.parser.episodes import Linker
from ctpsrl.ingest.parser.keys import ABSENT, Keys, KeyTable, combined, extend, keys_of, mark
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rewards import not_admitted
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.validation_errors import Faults, Rule, counted, shown

T = TypeVar("T")

# Each takes about 25 bytes of memory.
REWARD_LINES = 50_000_000

_SHARED_ID = Rule(
    "ambiguous_reward",
    "has several decisions, and the rewards' log does not say which one earned its reward",
    "Give both logs a step, or join a column that tells the decisions apart, as in "
    "`map=episode:user,day`.",
)


class RewardLog:
    """Each decision's reward, by a 64-bit key of its id. Among ten million decisions and as many
    rewards, the chance that any two ids share a key is 1 in 200,000."""

    def __init__(self, decisions: Layout, options: ReadOptions, scratch: Path) -> None:
        self._options = replace(options, format=None, sheet=None, header_line=None)
        self._scratch = scratch
        wanted = Wanted.of_rewards(options)
        # A step or a dataset is part of the key only if both logs have one.
        both = {*decisions.indices, Field.REWARD}
        self._wanted = replace(wanted, names={f: n for f, n in wanted.names.items() if f in both})
        with _about_rewards():
            self._log = unpack(list(options.rewards), self._options, scratch, self._wanted)
        keys, amounts = self._opened(self._read)
        self.table = KeyTable(keys)
        self.lines = len(keys)
        first = self.table.fill()
        # The lines that repeat a key, and the first line of that key, which holds their sum.
        self.repeats = np.flatnonzero(first != np.arange(len(keys), dtype=np.int32))
        self.repeated, self.sums = first[self.repeats], amounts
        np.add.at(self.sums, self.repeated, amounts[self.repeats])

    def _opened(self, use: Callable[[FieldReader], T]) -> T:
        def read(source: Source) -> T:
            return use(FieldReader(source, self._wanted.match(source.columns)))

        with _about_rewards():
            return with_source(read, self._log, self._options, self._wanted, self._scratch)

    def _read(self, reader: FieldReader) -> tuple[Keys, NDArray[np.float64]]:
        self.columns = reader.columns
        self.warnings = [f"In the rewards' log: {each}" for each in reader.source.warnings]
        faults, datasets = Faults(), Datasets(None)
        point = reader.source.decimal_mark
        decimals = values.Decimals(point)
        keys, amounts = np.empty(0, np.uint64), np.empty(0)
        for batch in reader:
            given = batch.fields
            amount = given[Field.REWARD].spread(decimals.read(given[Field.REWARD], faults))
            batch.excuse(empty := np.isnan(amount))
            ids = keys_of(given[Field.EPISODE].texts)
            if cells := given.get(Field.STEP):
                ids = _with_steps(
                    ids, cells.spread(values.read_whole_numbers(cells, faults, point))
                )
            if cells := given.get(Field.DATASET):
                ids = _with_datasets(ids, datasets.read(cells, faults), datasets)
            extend(keys, ids[~empty])
            extend(amounts, amount[~empty])
            remedy = "Join them to the decisions where they are kept."
            limits.require_within("The number of rewards", len(keys), REWARD_LINES, remedy)
            if faults.overflowed:
                break
        decimals.settle(faults)
        if faults:
            raise faults.refusal(reader.source.locate, reader.source.unit)
        return keys, amounts

    def keys(self, lines: Rows, datasets: Datasets) -> Keys:
        keys = lines.episode_key
        if Field.STEP in self.columns:
            keys = _with_steps(keys, lines.step)
        if Field.DATASET in self.columns:
            keys = _with_datasets(keys, lines.dataset, datasets)
        return keys

    def id_of(self, index: int) -> str:
        """The id on a line, counting those that have a reward."""

        def ids(batch: Batch, point: str) -> pa.Array:
            cells = batch.fields[Field.REWARD]
            amounts = cells.spread(values.Decimals(point).read(cells, Faults()))
            return batch.fields[Field.EPISODE].texts.filter(pa.array(~np.isnan(amounts)))

        def find(reader: FieldReader) -> str:
            left = index
            for batch in reader:
                if left < len(texts := ids(batch, reader.source.decimal_mark)):
                    return str(texts[left].as_py() or "")
                left -= len(texts)
            return ""

        return self._opened(find)


class Join:
    """Iterating gives the linked lines with their rewards. Then `warnings` tells what did not fit.

    Rewards without steps go to an episode's last line. `is_stepwise` is false at horizon 1, where
    that would credit one of several separate decisions.
    """

    def __init__(self, linker: Linker, log: RewardLog, is_stepwise: bool) -> None:
        self._linker, self._log = linker, log
        self._is_stepwise = is_stepwise
        self._taken = np.zeros(log.lines, np.bool_)
        self._found = Counter[str]()
        self._faults = Faults()
        self._first_id = ""

    def __iter__(self) -> Iterator[Rows]:
        for lines in self._linker:
            yield self._joined(lines)
        self._linker.decoder.refuse(self._faults)
        if self._log.lines and self._first_id and not self._taken.any():
            raise Invalid(
                "unmatched_rewards",
                f"No reward belongs to any decision. The rewards have ids such as "
                f"{shown(self._log.id_of(0))}, and the decisions such as {shown(self._first_id)}. "
                f"Spell them alike, or give {map_option(Field.EPISODE, 'COLUMN')} for an id that "
                "both logs have.",
            )

    def _joined(self, lines: Rows) -> Rows:
        log, declared = self._log, self._linker.decoder.problem.reward
        if not self._first_id and len(ids := lines.episode.drop_null()):
            self._first_id = ids[0].as_py()
        index = log.table.find(log.keys(lines, self._linker.decoder.datasets))
        found = index != ABSENT
        if lines.episode.null_count:
            found &= np.asarray(lines.episode.is_valid())
            self._found["without_id"] += lines.episode.null_count
        shared = np.zeros(len(lines), np.bool_)
        if Field.STEP not in log.columns:
            earlier = found & ~lines.is_last
            self._found["earlier"] += int(np.count_nonzero(earlier))
            shared, found = earlier & (not self._is_stepwise), found & lines.is_last
        places = np.flatnonzero(found)
        own = index[places]
        shared[places] |= mark(self._taken, own)
        rewards = np.full(len(lines), np.nan)
        rewards[places] = log.sums[own]
        self._blame(_SHARED_ID, lines, shared)
        unfit = not_admitted(rewards, declared) & ~lines.unlabelled
        rule = Rule(
            "reward_out_of_range",
            f"has rewards in the second log whose sum is not {declared}",
            "Remove repeated lines there, or create a problem whose reward admits it.",
        )
        self._blame(rule, lines, unfit)
        return replace(lines, reward=rewards)

    def _blame(self, rule: Rule, lines: Rows, bad: NDArray[np.bool_]) -> None:
        if not self._faults.overflowed:
            column = self._linker.layout.columns[Field.EPISODE]
            self._faults.add(rule, column, lines.episode, lines.record, bad)

    @cached_property
    def warnings(self) -> list[str]:
        return [*self._log.warnings, *self._misfits()]

    def _misfits(self) -> Iterator[str]:
        log, layout = self._log, self._linker.layout
        if not log.lines:
            yield "The rewards' log has no line with a reward."
        unused = ~self._taken
        unused[log.repeats] = unused[log.repeated]
        if orphans := int(np.count_nonzero(unused)):
            yield (
                f"Not used: {counted(orphans, 'reward')} of the second log with no decision, such "
                f"as that of {shown(log.id_of(int(unused.argmax())))}. If their decisions belong "
                "in this log, the bounds may be wrong."
            )
        if decisions := len(np.unique(log.repeated[self._taken[log.repeated]])):
            yield (
                f"The second log has several rewards for {counted(decisions, 'decision')}, and "
                "they are added up. If they are one event logged again, remove the repeats."
            )
        if lines := self._found["earlier"]:
            yield (
                "The rewards have no steps, so each goes to the last line of its episode. That "
                f"leaves the reward empty on {counted(lines, 'earlier line')}."
            )
        if lines := self._found["without_id"]:
            yield f"No reward can be found for {counted(lines, 'line')} with no episode."
        reward = log.columns[Field.REWARD]
        if folded(reward) in map(folded, layout.unread.values()):
            yield f"Both logs have a column {shown(reward)}. Only that of the second is read."


def _with_steps(keys: Keys, steps: NDArray[np.float64]) -> Keys:
    # One bit pattern for 0 and -0, and one for a missing step.
    return combined(keys, np.where(np.isnan(steps), 0.5, steps + 0.0))


def _with_datasets(keys: Keys, indices: NDArray[np.int16], datasets: Datasets) -> Keys:
    named = keys_of(pa.array([*datasets.names, "", ""], pa.string()))
    # The last two are for the negative indices of skipped lines.
    return combined(keys, named[indices])


@contextmanager
def _about_rewards() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.detail = f"In the rewards' log: {refusal.detail}"
        refusal.args = (refusal.detail,)
        raise
