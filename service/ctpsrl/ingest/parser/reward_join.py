"""Join the rewards and the metrics in a second log to their decisions."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from ctpsrl.domain.problem import Metric, Reward, folded
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.open_source import with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import unpack
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser import metrics, times, values
from ctpsrl.ingest.parser.cells import Batch, FieldReader
from ctpsrl.ingest.parser.datasets import Datasets
from ctpsrl.ingest.parser.episodes import Linker
from ctpsrl.ingest.parser.keys import ABSENT, Keys, KeyTable, combined, extend, keys_of, mark
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.reward_times import only_timestamps
from ctpsrl.ingest.parser.rewards import closest_declared, out_of_range_remedy, outside_declared
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.sample import Sample
from ctpsrl.ingest.validation_errors import Faults, Rule, counted, shown
from ctpsrl_client.messages import Message, Option, give

T = TypeVar("T")

# Each reward takes about 25 bytes of memory, and 8 more with a time.
MAX_REWARDS = 50_000_000

_SHARED_ID = Rule(
    "ambiguous_reward",
    "has several decisions, and the rewards' log does not say which one earned its reward",
    Message(
        "Give both logs a step, or join a column that tells the decisions apart, as in {mapping}.",
        mapping=Option("map", "episode", "user", "day"),
    ),
)


class RewardLog:
    """The rewards of a second log, indexed by a 64-bit key of each decision's id.

    With ten million decisions and as many rewards, the probability that any two ids share a key is
    1 in 200,000.

    With a `metric`, the values in its column take the place of the rewards.
    """

    def __init__(
        self, decisions: Layout, options: ReadOptions, scratch: Path, metric: Metric | None = None
    ) -> None:
        self.metric = metric
        self._options = replace(options, format=None, sheet=None, header_line=None)
        self._scratch = scratch
        wanted = Wanted.of_rewards(options)
        # A step or a dataset is part of the key only if both logs have one.
        both = {*decisions.indices, Field.REWARD, Field.REWARD_TIME}
        self._has_own_times = decisions.reward_time is not None
        # The style of the rewards' times, and the time of each reward, if this log has them.
        self.style: times.Style | None = None
        self.times = np.empty(0)
        self._wanted = replace(wanted, names={f: n for f, n in wanted.names.items() if f in both})
        self._wanted = replace(self._wanted, metrics=(metric,) if metric else (*decisions.metrics,))
        with naming_reward_log(options.rewards):
            self._log = unpack(list(options.rewards), self._options, scratch, self._wanted)
        keys, amounts = self._with_reader(self._read)
        self.table = KeyTable(keys)
        self.size = len(keys)
        first = self.table.fill()
        # `repeats` are the rows that repeat a key, and `repeated` the first row with that key.
        # The first row receives the sum of their rewards.
        self.repeats = np.flatnonzero(first != np.arange(len(keys), dtype=np.int32))
        self.repeated, self.sums = first[self.repeats], amounts
        self._parts = np.stack([amounts[self.repeated], amounts[self.repeats]])
        np.add.at(self.sums, self.repeated, amounts[self.repeats])
        if self.style:
            np.fmax.at(self.times, self.repeated, self.times[self.repeats])

    def limit_sums(self, declared: Reward) -> None:
        """Limit each sum of possible rewards and their refunds to the range, as an agent does."""
        parts = self._parts
        impossible = outside_declared(parts, declared) & outside_declared(-parts, declared)
        firsts = np.setdiff1d(self.repeated, self.repeated[(impossible & (parts != 0)).any(axis=0)])
        self.sums[firsts] = closest_declared(self.sums[firsts], declared)

    def _with_reader(self, use: Callable[[FieldReader], T]) -> T:
        def read(source: Source) -> T:
            indices = self._wanted.match(source.columns)
            self.metrics = self._wanted.match_metrics(source.columns)
            if self.metric:
                metrics.require_in_all_parts(source, self.metrics)
                indices.pop(Field.REWARD_TIME, None)
                indices[Field.REWARD] = self.metrics[self.metric]
                if len(indices[Field.REWARD]) > 1:
                    detail = f"There are two columns for {shown(self.metric.name)}. Remove one."
                    raise Invalid("ambiguous_columns", detail)
            if self.metric or not (found := self._time_columns(source, indices)):
                return use(FieldReader(source, indices))
            indices[Field.REWARD_TIME], self.style = found
            return use(FieldReader(source, indices, {Field.REWARD_TIME: self.style.sql}))

        with naming_reward_log(self._options.rewards):
            return with_source(read, self._log, self._options, self._wanted, self._scratch)

    def _time_columns(
        self, source: Source, indices: dict[Field, tuple[int, ...]]
    ) -> tuple[tuple[int, ...], times.Style] | None:
        """Find the rewards' times: as they are mapped, or as the decisions' are, or by values."""
        options, sample, names = self._options, Sample(source), list(map(folded, source.columns))

        def style_of(columns: tuple[int, ...]) -> times.Style | None:
            return times.style_of(map(" ".join, zip(*map(sample.texts, columns), strict=True)))

        if columns := indices.get(Field.REWARD_TIME):
            return columns, times.mapped_style(source, columns, style_of(columns))
        if self._has_own_times or options.ignores(Field.REWARD_TIME):
            return None
        if options.maps(Field.REWARD_TIME):
            # Neither log has the column, which this refuses.
            replace(self._wanted, required=frozenset(self._wanted.names)).match(source.columns)
        read = set[int]().union(*indices.values(), *self.metrics.values())
        unread = {index: name for index, name in enumerate(source.columns) if index not in read}
        for given in ((Field.REWARD_TIME,), options.mapping.get(Field.TIME, (Field.TIME,))):
            if given and all(folded(name) in names for name in given):
                columns = tuple(names.index(folded(name)) for name in given)
                style = style_of(columns)
                if style == times.Style.NUMBER and options.maps(Field.TIME):
                    return columns, style
                if style := times.dated_style(source, columns, style):
                    return columns, style
        found = only_timestamps(source, sample, unread)
        return ((found[0],), found[1]) if found else None

    def _read(self, reader: FieldReader) -> tuple[Keys, NDArray[np.float64]]:
        self.columns = reader.columns
        self.warnings = ["In the rewards' log: " + each for each in reader.source.warnings]
        faults, datasets = Faults(), Datasets(None)
        decimal_mark = reader.source.decimal_mark
        decimals = values.Decimals(decimal_mark)
        keys, amounts, self.times = np.empty(0, np.uint64), np.empty(0), np.empty(0)
        for batch in reader:
            given = batch.fields
            amount = given[Field.REWARD].spread(decimals.read(given[Field.REWARD], faults))
            batch.skip_validation(empty := np.isnan(amount))
            ids = keys_of(given[Field.EPISODE].texts)
            if cells := given.get(Field.STEP):
                ids = _with_steps(
                    ids, cells.spread(values.read_whole_numbers(cells, faults, decimal_mark))
                )
            if cells := given.get(Field.DATASET):
                ids = _with_datasets(ids, datasets.read(cells, faults), datasets)
            if self.style:
                arrived = times.seconds(batch.times[Field.REWARD_TIME])
                if self._options.maps(Field.REWARD_TIME):
                    times.require_times(given[Field.REWARD_TIME], arrived, faults)
                extend(self.times, arrived[~empty])
            extend(keys, ids[~empty])
            extend(amounts, amount[~empty])
            remedy = "Join them to the decisions where they are kept."
            limits.require_within("The number of rewards", len(keys), MAX_REWARDS, remedy)
            if faults.overflowed:
                break
        decimals.finish(faults)
        if faults:
            raise faults.refusal(reader.source.locate, reader.source.unit)
        return keys, amounts

    def keys(self, rows: Rows, datasets: Datasets) -> Keys:
        """Return the key under which to look up each decision's reward."""
        keys = keys_of(rows.episode)
        if Field.STEP in self.columns:
            keys = _with_steps(keys, rows.step)
        if Field.DATASET in self.columns:
            keys = _with_datasets(keys, rows.dataset, datasets)
        return keys

    def _reread(self, reader: FieldReader) -> Iterator[tuple[Batch, NDArray[np.int64]]]:
        """Yield each batch with the index of each row's reward, or -1 where that is empty."""
        count, decimals = 0, values.Decimals(reader.source.decimal_mark)
        for batch in reader:
            cells = batch.fields[Field.REWARD]
            is_given = ~np.isnan(cells.spread(decimals.read(cells, Faults())))
            yield batch, np.where(is_given, count + is_given.cumsum() - 1, -1)
            count += int(is_given.sum())

    def find(self, index: int) -> tuple[str, str]:
        """Read the log again to find the id and the line of the reward at `index`."""

        def find(reader: FieldReader) -> tuple[str, str]:
            for batch, indices in self._reread(reader):
                for row in np.flatnonzero(indices == index):
                    [place] = reader.source.locate([int(batch.records[row])]).values()
                    episode = batch.fields[Field.EPISODE].texts[row].as_py()
                    return episode or "", place.describe(reader.source.unit)
            return "", ""

        return self._with_reader(find)

    def refuse(self, out_of_range: NDArray[np.bool_], declared: Reward) -> None:
        """Read the log again to report the lines of the sums that the problem does not allow."""
        is_sum = np.zeros(self.size, np.bool_)
        is_sum[self.repeated] = True
        code, noun, remedy = "reward_out_of_range", "rewards", out_of_range_remedy(declared)
        if self.metric:
            code, remedy = metrics.OUT_OF_RANGE, metrics.WIDEN
            noun = f"values of {shown(self.metric.name)}"
        checks = (
            (Field.REWARD, f"is not {declared}", out_of_range & ~is_sum),
            (
                Field.EPISODE,
                f"has several {noun} whose sum is not {declared}",
                out_of_range & is_sum,
            ),
        )

        def report(reader: FieldReader) -> None:
            faults = Faults()
            for batch, indices in self._reread(reader):
                for field, complaint, bad in checks:
                    rule = Rule(code, complaint, remedy)
                    batch.fields[field].report_records(faults, rule, bad[indices] & (indices >= 0))
            raise faults.refusal(reader.source.locate, reader.source.unit)

        self._with_reader(report)


class Join:
    """An iterable over linked rows with their rewards. Read `warnings` after iterating.

    A reward with no step goes to its episode's last row. At horizon 1, where `is_stepwise` is
    false, that is refused because the rows are separate decisions. For the log of a metric, `rows`
    are those of an earlier join.
    """

    def __init__(
        self, linker: Linker, log: RewardLog, is_stepwise: bool, rows: Iterable[Rows] | None = None
    ) -> None:
        self._linker, self._log, self._rows = linker, log, rows or linker
        self._declared = log.metric.range if log.metric else linker.decoder.problem.reward
        log.limit_sums(self._declared)
        self._is_stepwise = is_stepwise
        self._used = np.zeros(log.size, np.bool_)
        self._out_of_range = np.zeros(log.size, np.bool_)
        self._found = Counter[str]()
        self._faults = Faults()
        self._first_id = ""

    def __iter__(self) -> Iterator[Rows]:
        for rows in self._rows:
            yield self._join(rows)
        self._linker.decoder.refuse(self._faults)
        if self._out_of_range.any():
            self._log.refuse(self._out_of_range, self._declared)
        is_unmatched = self._log.size and self._first_id and not self._used.any()
        if is_unmatched and not self._log.metric:
            detail = Message(
                "No reward belongs to any decision. The rewards have ids such as {reward}, and "
                "the decisions such as {decision}. Write them the same way, or {fix} for an id "
                "that both logs have.",
                reward=shown(self._log.find(0)[0]),
                decision=shown(self._first_id),
                fix=give("map", "episode", ...),
            )
            raise Invalid("unmatched_rewards", detail)

    def _join(self, rows: Rows) -> Rows:
        log, declared = self._log, self._declared
        if not self._first_id and len(ids := rows.episode.drop_null()):
            self._first_id = ids[0].as_py()
        index = log.table.find(log.keys(rows, self._linker.decoder.datasets))
        found = index != ABSENT
        if rows.episode.null_count:
            found &= np.asarray(rows.episode.is_valid())
            self._found["without_id"] += rows.episode.null_count
        shared = np.zeros(len(rows), np.bool_)
        if Field.STEP not in log.columns:
            earlier = found & ~rows.is_last
            self._found["earlier"] += int(np.count_nonzero(earlier))
            shared, found = earlier & (not self._is_stepwise), found & rows.is_last
        places = np.flatnonzero(found)
        matches = index[places]
        shared[places] |= mark(self._used, matches)
        rewards = np.full(len(rows), np.nan)
        rewards[places] = log.sums[matches]
        self._report(_SHARED_ID, rows, shared)
        self._out_of_range[index[outside_declared(rewards, declared) & ~rows.unlabelled]] = True
        if metric := log.metric:
            if metric.default is not None:
                rewards[np.isnan(rewards) & np.asarray(rows.episode.is_valid())] = metric.default
            place = self._linker.decoder.problem.metrics.index(metric)
            return metrics.with_metrics(rows, {place: rewards})
        if not log.style:
            return replace(rows, reward=rewards)
        arrived = np.full(len(rows), np.nan)
        arrived[places] = log.times[matches]
        return replace(rows, reward=rewards, reward_time=arrived)

    def _report(self, rule: Rule, rows: Rows, bad: NDArray[np.bool_]) -> None:
        if not self._faults.overflowed:
            column = self._linker.layout.columns[Field.EPISODE]
            self._faults.add(rule, column, rows.episode, rows.record, bad)

    @cached_property
    def warnings(self) -> list[str]:
        return [*self._log.warnings, *self._mismatch_warnings()]

    def _mismatch_warnings(self) -> Iterator[str]:
        log, layout = self._log, self._linker.layout
        if not log.size:
            yield "The rewards' log has no line with a reward."
        unused = ~self._used
        unused[log.repeats] = unused[log.repeated]
        if orphans := int(np.count_nonzero(unused)):
            # A warning is stored with the upload, so it must not quote a customer's id.
            yield (
                f"Not used: {counted(orphans, 'reward')} of the second log with no decision. "
                f"{log.find(int(unused.argmax()))[1]} has one. If their decisions belong in this "
                "log, the bounds may be wrong."
            )
        if decisions := len(np.unique(log.repeated[self._used[log.repeated]])):
            yield (
                f"The second log has several rewards for {counted(decisions, 'decision')}, and "
                "they are added up, within the reward's range. If they are one event logged again, "
                "remove the repeats."
            )
        if count := self._found["earlier"]:
            yield (
                "The rewards have no steps, so each goes to the last line of its episode. That "
                f"leaves the reward empty on {counted(count, 'earlier line')}."
            )
        if count := self._found["without_id"]:
            yield f"No reward can be found for {counted(count, 'line')} with no episode."
        shared = [each.name for each, own in log.metrics.items() if own and layout.metrics[each]]
        if folded(reward := log.columns[Field.REWARD]) in map(folded, layout.unread.values()):
            shared.insert(0, reward)
        for name in shared:
            yield f"Both logs have a column {shown(name)}. Only that of the second is read."


def _with_steps(keys: Keys, steps: NDArray[np.float64]) -> Keys:
    # Keys are made from bits, so 0 and -0 must have one pattern, and so must every NaN.
    return combined(keys, np.where(np.isnan(steps), 0.5, steps + 0.0))


def _with_datasets(keys: Keys, indices: NDArray[np.int16], datasets: Datasets) -> Keys:
    named = keys_of(pa.array([*datasets.names, "", ""], pa.string()))
    # Skipped rows have negative indices, which select the two empty names.
    return combined(keys, named[indices])


@contextmanager
def naming_reward_log(paths: Sequence[Path]) -> Iterator[None]:
    """Mark any error raised inside as belonging to the log of rewards."""
    try:
        yield
    except Refusal as refusal:
        refusal.detail = "In the rewards' log: " + refusal.detail
        refusal.extra["log"] = ", ".join(path.name for path in paths[:3])
        refusal.args = (refusal.detail,)
        raise
