"""Apply a policy to a table in memory or to a file, one batch of rows at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctpsrl.domain.errors import Invalid
from ctpsrl.inference.targeting.cases import Cases
from ctpsrl.inference.targeting.policy import Targeting
from ctpsrl.ingest.cases.columns import Places, WantedCases
from ctpsrl.ingest.cases.decoder import CaseDecoder, empty_batch, with_struct_fields
from ctpsrl.ingest.cases.rows import RowReader
from ctpsrl.ingest.cases.writers import writer_for
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.formats.json_objects import JsonTable
from ctpsrl.ingest.formats.open_source import with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.options import Format, ReadOptions
from ctpsrl.ingest.validation_errors import Place, shown, shown_file
from ctpsrl_client.assignments import added_columns


@dataclass(frozen=True)
class Tally:
    """How many cases got each action, where None is today's decision, and the actions' column."""

    counts: Counter[str | None]
    action_column: str
    warnings: list[str]


class _Assigner:
    def __init__(self, policy: Targeting, taken: Iterable[str] = ()) -> None:
        self._policy, self._actions = policy, pa.array(policy.choice.actions, pa.string())
        self._chosen = np.zeros(len(self._actions), np.int64)
        self.names = added_columns(policy.effects, taken)

    def columns(self, cases: Cases) -> list[pa.Array]:
        """Return the action and each action's value, and count the actions."""
        choices, values = self._policy.assign(cases)
        self._chosen += np.bincount(choices, minlength=len(self._chosen))
        numbers = (pa.array(each, from_pandas=True) for each in values.values())
        return [self._actions.take(choices), *numbers]

    def tally(self, warnings: list[str]) -> Tally:
        counts = Counter[str | None]()
        for action, count in zip(self._policy.choice.actions, self._chosen.tolist(), strict=True):
            counts[action] += count
        return Tally(counts, self.names[0], warnings)


def assign_table(policy: Targeting, wanted: WantedCases, table: pa.Table) -> tuple[pa.Table, Tally]:
    """Return only the added columns. The rows of an error are counted from 1."""
    empty = empty_batch(table.schema)
    names = with_struct_fields(empty)[0]
    decoder, assigner = CaseDecoder(policy, names, wanted.places(names)), _Assigner(policy)
    batches, start = [], 0
    if any(each.num_chunks > 1 + len(table) // engine.BATCH_ROWS * 8 for each in table.columns):
        table = table.combine_chunks()
    for batch in table.to_batches(engine.batch_rows(len(names))) or [empty]:
        records, start = np.arange(start, start + len(batch)), start + len(batch)
        cases = decoder.decode(with_struct_fields(batch)[1], records)
        if not decoder.faults:
            batches.append(pa.record_batch(assigner.columns(cases), assigner.names))
    warnings = decoder.finish(lambda records: {k: Place(k + 1) for k in records}, "row")
    return pa.Table.from_batches(batches), assigner.tally(warnings)


def assign_file(
    policy: Targeting,
    wanted: WantedCases,
    log: Log,
    options: ReadOptions,
    format: Format,
    target: Path,
    keeps_columns: bool,
) -> Tally:
    """Write each row to `target` with the added columns, using its folder for temporary files.

    As `Format.JSON`, a row is only an item with `action` and `values`.
    """
    keeps_own = keeps_columns and format != Format.JSON

    def write(source: Source) -> Tally:
        places = _places_in(source, wanted)
        as_objects = keeps_own and format == Format.NDJSON
        reader = RowReader(source, places, keeps_own=keeps_own, as_objects=as_objects)
        decoder = CaseDecoder(policy, source.columns, places, source.decimal_mark)
        assigner = _Assigner(policy, source.columns if keeps_own else ())
        names = [*(source.columns[index] for index in reader.own), *assigner.names]
        names = names if format == Format.CSV else _distinct(names)
        with closing(writer_for(format, target, source.connection)) as writer:
            for rows in reader:
                cases = decoder.decode(rows.columns, rows.records)
                if decoder.faults.overflowed:
                    break
                if decoder.faults:
                    continue
                action, *values = assigner.columns(cases)
                if format == Format.JSON:
                    nested = pa.StructArray.from_arrays(values, list(policy.effects))
                    writer.write(pa.record_batch({"action": action, "values": nested}))
                else:
                    own = (rows.columns[index] for index in reader.own)
                    writer.write(pa.record_batch([*own, action, *values], names), rows.objects)
        return assigner.tally([*source.warnings, *decoder.finish(source.locate, source.unit)])

    # With nothing to look for, the first line would pass for the header with any separator.
    sought = None if wanted.is_empty else wanted
    try:
        return with_source(write, log, replace(options, mapping={}), sought, target.parent)
    except Invalid as refusal:
        if refusal.code == "empty_log" and format == Format.JSON == options.format:
            target.write_text('{"items":[]}')
            return _Assigner(policy).tally([])
        if refusal.code != "missing_columns":
            raise
        raise wanted.refusal(refusal.extra["missing"], refusal.extra["columns"]) from None


def _places_in(source: Source, wanted: WantedCases) -> Places:
    # JSON writers omit null keys, and a key may be null throughout a part.
    is_json = all(isinstance(part.table, JsonTable) for part in source.open_parts)
    places = wanted.places(source.columns, may_omit=is_json)
    for name, own in () if is_json else places.items():
        if lacking := source.parts_without(own):
            raise Invalid(
                "unrelated_files",
                f"{shown_file(lacking[0])} has no column {shown(name)}, which other files have. "
                "Give only the files that hold one table.",
            )
    return places


def _distinct(names: Sequence[str]) -> list[str]:
    """Number the repeats of a name, which only CSV can hold."""
    taken, seen, found = set(names), set[str](), []
    for name in names:
        own, number = name, 1
        while name in seen and own in taken:
            own = f"{name}_{(number := number + 1)}"
        seen.add(name)
        taken.add(own)
        found.append(own)
    return found
