"""Sort a log's rows by episode, in bounded memory.

Rows are partitioned into buckets on disk by a hash of their episode, and Arrow sorts each bucket in
memory. DuckDB's external sort is used only for a bucket that is too large for that. Using it for
the whole log makes an upload take a third more CPU time and 50% more memory.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from math import ceil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.parser.decoder import Decoder
from ctpsrl.ingest.parser.keys import combined, keys_of
from ctpsrl.ingest.parser.rows import Rows

_BUCKETS = 64
BUCKET_BYTES = 2**26


def by_episode(decoder: Decoder, by_time: bool, scratch: Path) -> Iterator[Rows]:
    """Yield the rows grouped by episode and ordered by time or step. Ties keep their order."""
    has_ids, features = not decoder.layout.splits_at_flags, len(decoder.problem.features)
    path = Path(mkdtemp(dir=scratch)) / "buckets.arrow"
    sizes = _partition((_with_key(rows, has_ids) for rows in decoder), path)
    bytes_per_row = path.stat().st_size / sizes.sum()
    # A small log has small buckets, so several are sorted together to fill a batch.
    groups = min(ceil(sizes.sum() / engine.batch_rows(features)), _BUCKETS)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        order = ["key"]
        if by_time or (has_ids and "step" in reader.schema.names):
            order.append("time" if by_time else "step")
        for buckets in np.array_split(np.arange(_BUCKETS), groups):
            pieces = (
                reader.get_batch(index)
                for bucket in buckets
                for index in range(bucket, reader.num_record_batches, _BUCKETS)
            )
            if sizes[buckets].sum() * bytes_per_row > BUCKET_BYTES:
                query = f"FROM {_write_parquet(pieces, path)} ORDER BY {', '.join(order)}, record"
                batches = engine.stream(decoder.layout.source.connection, query, features)
            else:
                keys = [(name, "ascending") for name in order]
                batches = iter([pa.concat_batches(list(pieces)).sort_by(keys)])
            yield from (Rows.from_arrow(each.drop_columns("key")) for each in batches if len(each))
    path.unlink()


def _with_key(rows: Rows, has_ids: bool) -> pa.RecordBatch:
    """Add the column `key`, which the rows of an episode share.

    Among ten million episodes, two share a key in about one log of 400,000. Their rows are then
    interleaved, which cuts both episodes into pieces.
    """
    key = keys_of(rows.episode)
    if rows.has("dataset"):
        key = combined(key, rows.dataset.astype(np.uint64))
    if has_ids and not (linked := rows.in_episode).all():
        key = np.where(linked, key, combined(key, rows.record.astype(np.uint64)))
    return rows.to_arrow().append_column("key", pa.array(key))


def _partition(batches: Iterator[pa.RecordBatch], path: Path) -> NDArray[np.intp]:
    """Write each batch as one piece for every bucket. Return the number of rows in each bucket."""
    first, sizes = next(batches), np.zeros(_BUCKETS, np.intp)
    with pa.ipc.new_file(str(path), first.schema) as writer:
        for batch in chain([first], batches):
            buckets = np.asarray(batch["key"]).astype(np.uint8) % _BUCKETS
            grouped = batch.take(np.argsort(buckets, kind="stable"))
            counts = np.bincount(buckets, minlength=_BUCKETS)
            for start, end in pairwise([0, *np.cumsum(counts)]):
                writer.write_batch(grouped[start:end])
            sizes += counts
    return sizes


def _write_parquet(batches: Iterator[pa.RecordBatch], sibling: Path) -> str:
    """Write the batches to a Parquet file, and return SQL that reads it."""
    path, first = sibling.with_suffix(".parquet"), next(batches)
    with pq.ParquetWriter(
        path, first.schema, compression="none", use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in filter(len, chain([first], batches)):
            writer.write_batch(batch)
    return f"read_parquet({engine.file_literal(path)}, hive_partitioning = false)"
