"""The lines of a log with each episode's together and in order, in bounded memory.

Lines are dealt by their episode's key into buckets on disk, and each bucket is then sorted in
memory. That is quicker than DuckDB's sort, which is left the buckets that would not fit.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.parser.decoder import Decoder
from ctpsrl.ingest.parser.keys import KeyTable, combined
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.times import ranks
from ctpsrl.jit import compiled

_BUCKET_BITS = 6
BUCKET_BYTES = 2**26
# Up to this many lines, insertion is the quickest sort.
_SHORT_EPISODE = 24


class _Piece(NamedTuple):
    """A bucket's share of one batch: its place in the file, its lines and their bytes."""

    number: int
    lines: int
    size: int


def by_episode(decoder: Decoder, by_time: bool, scratch: Path) -> Iterator[Rows]:
    """By time, or else by step. Lines that tie keep their order."""
    has_ids = not decoder.layout.splits_at_flags
    path = Path(mkdtemp(dir=scratch)) / "buckets.arrow"
    keyed = (_keyed(lines, has_ids, by_time) for lines in decoder)
    buckets = _dealt(keyed, path)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        features = len(decoder.problem.features)
        for pieces in _merged(buckets, engine.batch_lines(features)):
            batches = (reader.get_batch(piece.number) for piece in pieces)
            if sum(piece.size for piece in pieces) > BUCKET_BYTES:
                ordered = _sorted_on_disk(batches, decoder.layout.source.connection, path, features)
            else:
                ordered = _sorted_in_memory(pa.concat_batches(list(batches)))
            yield from (Rows.from_arrow(batch.drop_columns(["run", "rank"])) for batch in ordered)
    path.unlink()


def _keyed(lines: Rows, has_ids: bool, by_time: bool) -> pa.RecordBatch:
    """With `run`, the key of the lines that belong together, and `rank`, their order. Two of ten
    million episodes share a key about once in 400,000 logs, and are then cut into pieces."""
    run = lines.episode_key
    if lines.has("dataset"):
        run = combined(run, lines.dataset.astype(np.uint64))
    if has_ids and not (linked := lines.in_episode).all():
        run = np.where(linked, run, combined(run, lines.record.astype(np.uint64)))
    rank = lines.record
    if by_time:
        rank = lines.time
    elif has_ids and lines.has("step"):
        rank = ranks(pa.array(lines.step))
    return (
        lines.to_arrow().append_column("run", pa.array(run)).append_column("rank", pa.array(rank))
    )


def _dealt(batches: Iterator[pa.RecordBatch], path: Path) -> list[list[_Piece]]:
    buckets: list[list[_Piece]] = [[] for _ in range(1 << _BUCKET_BITS)]
    first, written = next(batches), 0
    with pa.ipc.new_file(str(path), first.schema) as writer:
        for batch in chain([first], batches):
            numbers = (np.asarray(batch["run"]) >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint8)
            dealt, width = batch.take(np.argsort(numbers, kind="stable")), batch.nbytes / len(batch)
            ends = np.cumsum(np.bincount(numbers)).tolist()
            for bucket, (start, end) in zip(buckets, pairwise([0, *ends]), strict=False):
                if end > start:
                    writer.write_batch(dealt.slice(start, end - start))
                    bucket.append(_Piece(written, end - start, round(width * (end - start))))
                    written += 1
    return buckets


def _merged(buckets: list[list[_Piece]], batch_lines: int) -> Iterator[list[_Piece]]:
    """Small buckets go together, until they make a batch."""
    pieces: list[_Piece] = []
    for bucket in buckets:
        pieces += bucket
        if sum(piece.lines for piece in pieces) >= batch_lines:
            yield pieces
            pieces = []
    if pieces:
        yield pieces


def _sorted_in_memory(batch: pa.RecordBatch) -> Iterable[pa.RecordBatch]:
    runs = KeyTable(np.array(batch["run"])).fill()
    return [batch.take(_order(runs, np.array(batch["rank"])))]


@compiled
def _order(runs: NDArray[np.int32], ranks: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable order by run and then rank. Runs are numbered below the number of lines."""
    ends = np.zeros(len(runs) + 1, np.int64)
    for run in runs:
        ends[run + 1] += 1
    ends = np.cumsum(ends)
    order = np.empty(len(runs), np.int64)
    for line, run in enumerate(runs):
        order[ends[run]] = line
        ends[run] += 1
    start = 0
    for end in ends[:-1]:
        if end - start > _SHORT_EPISODE:
            own = order[start:end].copy()
            for place, index in enumerate(np.argsort(ranks[own], kind="mergesort")):
                order[start + place] = own[index]
        else:
            for place in range(start + 1, end):
                line, to = order[place], place
                while to > start and ranks[order[to - 1]] > ranks[line]:
                    order[to] = order[to - 1]
                    to -= 1
                order[to] = line
        start = end
    return order


def _sorted_on_disk(
    batches: Iterator[pa.RecordBatch], connection: engine.Connection, beside: Path, features: int
) -> Iterable[pa.RecordBatch]:
    staged, first = beside.with_suffix(".parquet"), next(batches)
    with pq.ParquetWriter(
        staged, first.schema, compression="none", use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    query = f"""FROM read_parquet({engine.file_literal(staged)}, hive_partitioning = false)
        ORDER BY run, rank, record"""
    return engine.stream(connection, query, features)
