"""Stored lines back to files."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.formats.engine import file_literal, identifier, literal
from ctpsrl.ingest.options import Field, Format
from ctpsrl.ingest.parser.values import FORMULA_START
from ctpsrl.ingest.stored import chunks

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
    """One file in `scratch` that imports again to the same counts."""
    joined = scratch / "lines.parquet"
    with engine.connect(scratch, features=len(problem.features)) as connection:
        _join(chunks, problem, joined)
        if format == Format.PARQUET:
            return joined
        relation = f"read_parquet({file_literal(joined)}, hive_partitioning = false)"
        return _write(connection, relation, format, scratch)


def convert_ndjson(source: Path, columns: Mapping[str, str], format: Format, scratch: Path) -> Path:
    """Our own NDJSON, whose `columns` have the given DuckDB types, as a file in `scratch`."""
    types = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in columns.items())
    relation = f"""read_json({file_literal(source)}, columns = {{{types}}},
        format = 'newline_delimited', hive_partitioning = false)"""
    with engine.connect(scratch) as connection:
        return _write(connection, relation, format, scratch)


def _join(stored: Iterable[StoredChunk], problem: ProblemSpec, target: Path) -> None:
    observations = pa.array(problem.observations, pa.string())
    actions = pa.array(problem.actions, pa.string())
    labels = {"observation": observations, "action": actions, "next_observation": observations}
    names = {chunks.feature_column(i): name for i, (name, _) in enumerate(problem.features)}
    batch_lines = engine.batch_lines(len(names))

    def labelled(lines: pa.Table, upload: int, dataset: str) -> pa.Table:
        columns = {
            names.get(name, name): labels[name].take(lines[name]) if name in labels else lines[name]
            for name in lines.column_names
        }
        origin = {"upload": upload, "dataset": dataset}
        return pa.table({name: pa.repeat(v, len(lines)) for name, v in origin.items()} | columns)

    def batches() -> Iterator[pa.Table]:
        # Single events are a chunk each, and would make a row group each.
        waiting: list[pa.Table] = []
        size = 0
        for chunk in stored:
            lines = chunks.decode(chunk.data, problem.features)
            waiting.append(labelled(lines, chunk.upload, chunk.dataset))
            size += len(waiting[-1]) + 100
            if size >= batch_lines:
                yield pa.concat_tables(waiting)
                waiting, size = [], 0
        if waiting:
            yield pa.concat_tables(waiting)

    schema = labelled(chunks.schema_of(problem.features).empty_table(), 0, "").schema
    _write_lines(batches(), schema, target)


def _write_lines(tables: Iterator[pa.Table], schema: pa.Schema, target: Path) -> None:
    """An optional column is there only if a line has it, which shows only on the way. The lines
    before are then written again."""
    unused = {Field.REWARD_SUM.value, Field.PROPENSITY.value}
    while True:
        kept = pa.schema([field for field in schema if field.name not in unused])
        with pq.ParquetWriter(target, kept, compression="zstd") as writer:
            for table in tables:
                if met := {name for name in unused if table[name].null_count < len(table)}:
                    break
                writer.write_table(table.select(kept.names))
            else:
                return
        earlier = target.replace(target.with_stem(f"lacking-{len(unused)}"))
        tables, unused = chain(_widened(earlier, schema), [table], tables), unused - met


def _widened(path: Path, schema: pa.Schema) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        for group in map(file.read_row_group, range(file.num_row_groups)):
            yield pa.concat_tables([schema.empty_table(), group], promote_options="default")


def _write(connection: engine.Connection, relation: str, format: Format, scratch: Path) -> Path:
    target = scratch / f"export.{format.name.lower()}"
    if format == Format.CSV:
        return _write_csv(connection, relation, target)
    connection.execute(
        f"COPY (FROM {relation}) TO {literal(str(target))} ({_COPY_OPTIONS[format]})"
    )
    return target


def _write_csv(connection: engine.Connection, relation: str, target: Path) -> Path:
    """CSV for a spreadsheet: text is quoted, and starts with `'` where it would be a formula."""
    described = connection.execute(f"DESCRIBE FROM {relation}").fetchall()
    formula = literal(f"^(\\s*{FORMULA_START})")
    selected, texts = [], []
    for name, kind, *_ in described:
        value, heading = identifier(name), identifier(re.sub(f"^(?={FORMULA_START})", "'", name))
        if kind in ("VARCHAR", "JSON"):
            value = f"regexp_replace({value}, {formula}, '''\\1')"
            texts.append(heading)
        selected.append(f"{value} AS {heading}")
    columns = ", ".join(selected)
    quoted = f", FORCE_QUOTE ({', '.join(texts)})" if texts else ""
    connection.execute(
        f"COPY (SELECT {columns} FROM {relation}) TO {literal(str(target))} (FORMAT csv{quoted})"
    )
    with target.open("rb") as plain:
        if all(block.isascii() for block in iter(lambda: plain.read(2**20), b"")):
            return target
        # Excel reads accents as UTF-8 only after a byte-order mark.
        marked = target.with_stem("marked")
        with marked.open("wb") as file:
            file.write("\ufeff".encode())
            plain.seek(0)
            shutil.copyfileobj(plain, file)
    return marked.replace(target)
