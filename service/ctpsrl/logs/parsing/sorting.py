"""The lines of a log with each episode's together and in order."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow.parquet as pq

from ctpsrl.logs.formats.engine import file_literal, stream
from ctpsrl.logs.parsing.decoding import Decoder
from ctpsrl.logs.parsing.lines import Lines


def by_episode(decoder: Decoder, by_time: bool, scratch: Path) -> Iterator[Lines]:
    """DuckDB sorts them, on disk if need be."""
    staged = scratch / "unsorted.parquet"
    batches = (lines.to_arrow() for lines in decoder)
    first = next(batches)
    with pq.ParquetWriter(
        staged, first.schema, compression="none", use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    # The hash sorts twice as fast as the id, which then only parts ids of one hash.
    keys = ["episode_key", "episode", "dataset", "episode_position", "step", "time", "record"]
    if not by_time:
        keys.remove("time")
    if decoder.layout.splits_at_flags:
        keys.remove("step")
    query = f"""FROM read_parquet({file_literal(staged)}, hive_partitioning = false)
        ORDER BY {", ".join(key for key in keys if key in first.schema.names)}"""
    yield from map(Lines.from_arrow, stream(decoder.layout.source.connection, query))
