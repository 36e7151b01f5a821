"""Sort a log's rows by episode, in bounded memory.

Rows are partitioned into buckets on disk by their episode's key, and each bucket is sorted in
memory. On ten million rows this takes a third of the CPU time of DuckDB's external sort, which is
used only for a bucket that does not fit in memory.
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
# Up to this many rows, insertion is the quickest sort.
_SHORT_EPISODE = 24


class _Piece(NamedTuple):
    """A bucket's share of one batch: its index in the file, and its size in rows and bytes."""

    number: int
    rows: int
    size: int


def by_episode(decoder: Decoder, by_time: bool, scratch: Path) -> Iterator[Rows]:
    """Yield the rows grouped by episode and ordered by time or step. Ties keep their order."""
    has_ids = not decoder.layout.splits_at_flags
    path = Path(mkdtemp(dir=scratch)) / "buckets.arrow"
    keyed = (_with_sort_keys(rows, has_ids, by_time) for rows in decoder)
    buckets = _partition(keyed, path)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        features = len(decoder.problem.features)
        for pieces in _merge_small(buckets, engine.batch_rows(features)):
            batches = (reader.get_batch(piece.number) for piece in pieces)
            if sum(piece.size for piece in pieces) > BUCKET_BYTES:
                ordered = _sorted_on_disk(batches, decoder.layout.source.connection, path, features)
            else:
                ordered = _sorted_in_memory(pa.concat_batches(list(batches)))
            yield from (
                Rows.from_arrow(batch.drop_columns(["group_key", "rank"])) for batch in ordered
            )
    path.unlink()


def _with_sort_keys(rows: Rows, has_ids: bool, by_time: bool) -> pa.RecordBatch:
    """Add the columns `group_key`, which an episode's rows share, and `rank`, which orders them.

    Among ten million episodes, two share a key in about one log of 400,000. Their rows are then
    interleaved, which cuts both episodes into pieces.
    """
    group = rows.episode_key
    if rows.has("dataset"):
        group = combined(group, rows.dataset.astype(np.uint64))
    if has_ids and not (linked := rows.in_episode).all():
        group = np.where(linked, group, combined(group, rows.record.astype(np.uint64)))
    rank = rows.record
    if by_time:
        rank = rows.time
    elif has_ids and rows.has("step"):
        rank = ranks(pa.array(rows.step))
    return (
        rows.to_arrow()
        .append_column("group_key", pa.array(group))
        .append_column("rank", pa.array(rank))
    )


def _partition(batches: Iterator[pa.RecordBatch], path: Path) -> list[list[_Piece]]:
    """Write the rows to a file in pieces, and return the pieces of each bucket."""
    buckets: list[list[_Piece]] = [[] for _ in range(1 << _BUCKET_BITS)]
    first, written = next(batches), 0
    with pa.ipc.new_file(str(path), first.schema) as writer:
        for batch in chain([first], batches):
            numbers = (np.asarray(batch["group_key"]) >> np.uint64(64 - _BUCKET_BITS)).astype(
                np.uint8
            )
            grouped, width = (
                batch.take(np.argsort(numbers, kind="stable")),
                batch.nbytes / len(batch),
            )
            ends = np.cumsum(np.bincount(numbers)).tolist()
            for bucket, (start, end) in zip(buckets, pairwise([0, *ends]), strict=False):
                if end > start:
                    writer.write_batch(grouped.slice(start, end - start))
                    bucket.append(_Piece(written, end - start, round(width * (end - start))))
                    written += 1
    return buckets


def _merge_small(buckets: list[list[_Piece]], batch_rows: int) -> Iterator[list[_Piece]]:
    """Merge consecutive buckets until they fill a batch."""
    pieces: list[_Piece] = []
    for bucket in buckets:
        pieces += bucket
        if sum(piece.rows for piece in pieces) >= batch_rows:
            yield pieces
            pieces = []
    if pieces:
        yield pieces


def _sorted_in_memory(batch: pa.RecordBatch) -> Iterable[pa.RecordBatch]:
    groups = KeyTable(np.array(batch["group_key"])).fill()
    return [batch.take(_sort_order(groups, np.array(batch["rank"])))]


@compiled
def _sort_order(groups: NDArray[np.int32], ranks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the stable order by group and then rank. Group numbers are below `len(groups)`."""
    # A counting sort brings each group together, and then each group is sorted by rank.
    ends = np.zeros(len(groups) + 1, np.int64)
    for group in groups:
        ends[group + 1] += 1
    ends = np.cumsum(ends)
    order = np.empty(len(groups), np.int64)
    for row, group in enumerate(groups):
        order[ends[group]] = row
        ends[group] += 1
    start = 0
    for end in ends[:-1]:
        if end - start > _SHORT_EPISODE:
            members = order[start:end].copy()
            for place, index in enumerate(np.argsort(ranks[members], kind="mergesort")):
                order[start + place] = members[index]
        else:
            for place in range(start + 1, end):
                row, to = order[place], place
                while to > start and ranks[order[to - 1]] > ranks[row]:
                    order[to] = order[to - 1]
                    to -= 1
                order[to] = row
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
        ORDER BY group_key, rank, record"""
    return engine.stream(connection, query, features)
