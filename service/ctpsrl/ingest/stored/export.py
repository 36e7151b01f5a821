"""Export stored rows as CSV, JSON or Parquet."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctpsrl.domain.problem import ProblemSpec, folded
from ctpsrl.ingest.columns import FEATURES_OBJECT
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.formats.engine import file_literal, identifier, literal
from ctpsrl.ingest.options import TIME_FIELDS, Field, Format
from ctpsrl.ingest.stored import chunks
from ctpsrl_client.fields import SHARED_NAMES
from ctpsrl_client.identity import FORMULA_SIGN, FORMULA_START, INNER_CELL_START

FIRST_FORMULA, INNER_FORMULA = rf"^(\s*{FORMULA_START})", f"({INNER_CELL_START})({FORMULA_SIGN})"

_NESTED = f"{FEATURES_OBJECT}."
_OPTIONAL = (Field.REWARD_SUM, Field.PROPENSITY, Field.TIME, *SHARED_NAMES, Field.ROW_SAMPLING_RATE)
_COPY_OPTIONS = {
    Format.JSON: "FORMAT json, ARRAY true",
    Format.NDJSON: "FORMAT json",
    Format.PARQUET: "FORMAT parquet, COMPRESSION zstd",
}


class StoredChunk(NamedTuple):
    upload: int
    dataset: str
    data: bytes


def export_lines(
    chunks: Iterable[StoredChunk], problem: ProblemSpec, format: Format, scratch: Path
) -> Path:
    """Write the chunks to one file in `scratch`, which imports again to the same counts."""
    joined = scratch / "rows.parquet"
    with engine.connect(scratch, features=len(problem.features)) as connection:
        _concatenate(chunks, problem, joined)
        relation = f"read_parquet({file_literal(joined)}, hive_partitioning = false)"
        if changes := _final_changes(connection, relation, pq.read_schema(joined).names):
            relation = f"(SELECT * {changes} FROM {relation})"
        elif format == Format.PARQUET:
            return joined
        return _write(connection, relation, format, scratch)


def _final_changes(connection: engine.Connection, relation: str, names: list[str]) -> str:
    """Return the clauses of `SELECT *` for the changes that depend on all the rows."""
    dates = []
    for name in filter(names.__contains__, TIME_FIELDS):
        query = f"SELECT min({name}) > 1e8 AND max({name}) < 9e9 FROM {relation}"
        # Times from 1973 to 2255 are taken for dates, and others stay the numbers that they were.
        if connection.execute(query).fetchall()[0][0]:
            dates.append(f"to_timestamp({name}) AS {name}")
    features = {name: name.removeprefix(_NESTED) for name in names if name.startswith(_NESTED)}
    renamed = [
        f"{identifier(name)} AS {identifier(own)}"
        for name, own in features.items()
        if folded(own) not in names
    ]
    clauses = {"REPLACE": dates, "RENAME": renamed}
    return " ".join(f"{clause} ({', '.join(each)})" for clause, each in clauses.items() if each)


def convert_ndjson(source: Path, columns: Mapping[str, str], format: Format, scratch: Path) -> Path:
    """Convert NDJSON to a file in `scratch`. `columns` maps each name to its DuckDB type."""
    types = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in columns.items())
    relation = f"""read_json({file_literal(source)}, columns = {{{types}}},
        format = 'newline_delimited', hive_partitioning = false)"""
    with engine.connect(scratch) as connection:
        return _write(connection, relation, format, scratch)


def _concatenate(stored: Iterable[StoredChunk], problem: ProblemSpec, target: Path) -> None:
    """Write the chunks to one Parquet file, with labels in place of their indices."""
    observations = pa.array(problem.observations, pa.string())
    actions = pa.array(problem.actions, pa.string())
    labels = {"observation": observations, "action": actions, "next_observation": observations}
    # A feature that has the name of a field gives it up if some row has the field.
    names = {
        chunks.feature_column(index): _NESTED * (folded(name) in SHARED_NAMES) + name
        for index, (name, _) in enumerate(problem.features)
    }
    batch_rows = engine.batch_rows(len(names))
    names |= {chunks.metric_column(index): name for index, name in enumerate(problem.metric_names)}

    def labelled(rows: pa.Table, upload: int, dataset: str) -> pa.Table:
        columns = {
            names.get(name, name): labels[name].take(rows[name]) if name in labels else rows[name]
            for name in rows.column_names
        }
        origin = {"upload": upload, "dataset": dataset}
        return pa.table({name: pa.repeat(v, len(rows)) for name, v in origin.items()} | columns)

    def batches() -> Iterator[pa.Table]:
        # An upload of one event is a whole chunk, and would otherwise become its own row group.
        pending: list[pa.Table] = []
        size = 0
        for chunk in stored:
            rows = chunks.decode(chunk.data, problem.features)
            for name, column in chunks.additions_in(chunk.data).items():
                is_picks = chunks.is_candidate(name)
                rows = rows.append_column(name, actions.take(column) if is_picks else column)
            pending.append(labelled(rows, chunk.upload, chunk.dataset))
            size += len(pending[-1]) + 100
            if size >= batch_rows:
                yield pa.concat_tables(pending, promote_options="default")
                pending, size = [], 0
        if pending:
            yield pa.concat_tables(pending, promote_options="default")

    schema = labelled(chunks.schema_of(problem.features).empty_table(), 0, "").schema
    _write_parquet(batches(), schema, target)


def _write_parquet(tables: Iterator[pa.Table], schema: pa.Schema, target: Path) -> None:
    """Write the tables, leaving out each optional column that no row uses.

    If such a column turns out to be used, the rows written so far are written again with it. The
    same goes for a column that is not in the `schema`.
    """
    unused = {field.value for field in _OPTIONAL}
    for attempt in count():
        kept = pa.schema([field for field in schema if field.name not in unused])
        with pq.ParquetWriter(target, kept, compression="zstd") as writer:
            for table in tables:
                table = _with_schema(table, schema)
                used = {name for name in unused if _is_used(table[name])}
                if used or table.num_columns > len(schema):
                    break
                writer.write_table(table.select(kept.names))
            else:
                return
        earlier, schema = target.replace(target.with_stem(f"lacking-{attempt}")), table.schema
        tables, unused = chain(_row_groups(earlier), [table], tables), unused - used


def _is_used(column: pa.ChunkedArray) -> bool:
    if column.type == pa.bool_():
        return bool(pc.any(column).as_py())
    return bool(column.null_count < len(column))


def _with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return a table with the columns of the schema, followed by any others of its own."""
    return pa.concat_tables([schema.empty_table(), table], promote_options="default")


def _row_groups(path: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        yield from map(file.read_row_group, range(file.num_row_groups))


def _write(connection: engine.Connection, relation: str, format: Format, scratch: Path) -> Path:
    target = scratch / f"export.{format.name.lower()}"
    if format == Format.CSV:
        return _write_csv(connection, relation, target)
    connection.execute(
        f"COPY (FROM {relation}) TO {literal(str(target))} ({_COPY_OPTIONS[format]})"
    )
    return target


def _without_formulas(text: str) -> str:
    """Return SQL that puts `'` wherever a formula could start in the SQL expression `text`."""
    first, inner = literal(FIRST_FORMULA), literal(INNER_FORMULA)
    return rf"regexp_replace(regexp_replace({text}, {inner}, '\1''\2', 'g'), {first}, '''\1')"


def _write_csv(connection: engine.Connection, relation: str, target: Path) -> Path:
    """Write CSV that is safe in a spreadsheet: text that could be a formula starts with `'`."""
    described = connection.execute(f"DESCRIBE FROM {relation}").fetchall()
    selected, texts = [], []
    for name, kind, *_ in described:
        [(safe_name,)] = connection.execute(f"SELECT {_without_formulas(literal(name))}").fetchall()
        value, heading = identifier(name), identifier(safe_name)
        if kind in ("VARCHAR", "JSON"):
            value = _without_formulas(value)
            texts.append(heading)
        selected.append(f"{value} AS {heading}")
    columns = ", ".join(selected)
    quoted = f", FORCE_QUOTE ({', '.join(texts)})" if texts else ""
    connection.execute(
        f"COPY (SELECT {columns} FROM {relation}) TO {literal(str(target))} (FORMAT csv{quoted})"
    )
    return mark_unless_ascii(target)


def mark_unless_ascii(target: Path) -> Path:
    """Add a byte-order mark, without which Excel does not read accents as UTF-8."""
    with target.open("rb") as plain:
        if all(block.isascii() for block in iter(lambda: plain.read(2**20), b"")):
            return target
        marked = target.with_stem("marked")
        with marked.open("wb") as file:
            file.write("\ufeff".encode())
            plain.seek(0)
            shutil.copyfileobj(plain, file)
    return marked.replace(target)
