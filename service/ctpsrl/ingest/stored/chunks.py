"""The storage format of logged rows: small Parquet files that every later release must open.

Each row is self-contained, with its position and next observation already filled in, so any set
of chunks can be counted or exported without the options that it was uploaded with. A column that
is absent from a chunk has its default value in every row. That rule allows new columns to be
added, but the meaning of an existing column must never change.

    observation, action  index into the problem's labels, which are only ever appended to
    reward               null (the default) if unknown
    episode, step        as the user gave them, or null
    episode_position     steps since the episode's first; null if the row has neither
    next_observation     an index, as given or from the next step; null if there is none
    terminated           as given, or from `last_row`; default false
    truncated            as given; default false
    count                the decisions that the row stands for; default 1
    reward_sum           in place of a reward, the total of those decisions' rewards; default null
    propensity           the probability with which the action was chosen; default null
    time                 seconds since 1970, or a plain number as the user gave it; default null
    unit                 the id of the customer; default null
    row_sampling_rate    the probability with which the row was drawn into a sample of whole rows;
                         0 if it only counts decisions outside that sample; default null, for 1
    reward_time          when the reward arrived, in the same form as `time`; default null
    too_recent           whether no analysis uses the row, as its reward may yet come; default false
    cluster              a short hash of the unit of randomisation; default null
    feature_0, ...       the problem's features, by index: a number or a category; default null
    candidate.NAME       the index of the action that a candidate policy picks; default null
    metric_0, ...        the problem's metrics, by index, with their defaults filled in; a total if
                         the row has a `reward_sum`; default null, for unknown
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctpsrl.domain.problem import Feature
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl_client.fields import CANDIDATE_PREFIX

CHUNK_BYTES = 2**21

SCHEMA = pa.schema(
    {
        "episode": pa.string(),
        "step": pa.int64(),
        "episode_position": pa.int64(),
        "observation": pa.int32(),
        "action": pa.int32(),
        "reward": pa.float64(),
        "next_observation": pa.int32(),
        "terminated": pa.bool_(),
        "truncated": pa.bool_(),
        "count": pa.int64(),
        "reward_sum": pa.float64(),
        "propensity": pa.float64(),
        "time": pa.float64(),
        "unit": pa.string(),
        "row_sampling_rate": pa.float64(),
        "reward_time": pa.float64(),
        "too_recent": pa.bool_(),
        "cluster": pa.int32(),
    }
)
IDS_AND_TIMES = frozenset({"unit", "episode", "cluster", "time"})
"""The columns that can show that rows are not independent, or that a split changed."""
_DEFAULTS = {"terminated": False, "truncated": False, "too_recent": False, "count": 1}
_NUMBERS = {field.name for field in SCHEMA if field.type not in (pa.string(), pa.bool_())}
_COUNTED = {*_NUMBERS, *_DEFAULTS} - {"time", "reward_time", "cluster"}
_FEATURE_TYPES = {"number": pa.float64(), "category": pa.string()}


def feature_column(index: int) -> str:
    """Return the name of the column that stores the feature at `index`."""
    return f"feature_{index}"


def is_feature(column: str) -> bool:
    return column.startswith("feature_")


def metric_column(index: int) -> str:
    """Return the name of the column that stores the metric at `index`."""
    return f"metric_{index}"


def is_metric(column: str) -> bool:
    return column.startswith("metric_")


def is_addition(column: str) -> bool:
    """Return whether a column is no part of the decision, so that a later copy may add it."""
    return is_metric(column) or is_candidate(column)


def is_candidate(column: str) -> bool:
    return column.startswith(CANDIDATE_PREFIX)


def schema_of(features: Sequence[Feature]) -> pa.Schema:
    """Return the schema of a chunk for a problem with these features."""
    columns = ((feature_column(i), _FEATURE_TYPES[kind]) for i, (_, kind) in enumerate(features))
    return pa.schema([*SCHEMA, *columns]) if features else SCHEMA


def encode(rows: Rows) -> Iterator[bytes]:
    """Encode rows as one or more chunks of at most `CHUNK_BYTES` each."""
    # Numeric features hardly compress, so split them now to avoid encoding the batch twice.
    pieces = rows.features.nbytes // CHUNK_BYTES + 1 if rows.has("features") else 1
    return _encode_pieces(rows, pieces)


def _encode_pieces(rows: Rows, pieces: int) -> Iterator[bytes]:
    size = len(rows) // pieces + 1
    for start in range(0, len(rows), size):
        piece = rows[start : start + size] if pieces > 1 else rows
        if len(data := as_parquet(_table(piece))) <= CHUNK_BYTES:
            yield data
        else:
            yield from _encode_pieces(piece, len(data) // CHUNK_BYTES + 1)


def as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    features = [field for field in table.schema if is_feature(field.name)]
    pq.write_table(
        table,
        sink,
        compression="zstd",
        compression_level=1,
        # For numbers, splitting bytes compresses as well as a dictionary in about half the time.
        use_dictionary=[f.name for f in features if f.type == pa.string()] or False,
        use_byte_stream_split=[
            *(name for name in table.column_names if name in _NUMBERS),
            *(f.name for f in features if f.type == pa.float64()),
        ],
        write_statistics=False,
        store_schema=False,
    )
    data: bytes = sink.getvalue().to_pybytes()
    return data


def decode(data: bytes, features: Sequence[Feature] = (), only: Sequence[str] = ()) -> pa.Table:
    """Decode a chunk, filling in absent columns. `only` selects some of the columns."""
    file, schema = pq.ParquetFile(pa.BufferReader(data)), schema_of(features)
    schema = pa.schema(map(schema.field, only)) if only else schema
    present = set(file.schema_arrow.names)
    stored = file.read([name for name in schema.names if name in present], use_threads=False)
    columns = [
        stored[field.name]
        if field.name in present
        else pa.repeat(pa.scalar(_DEFAULTS.get(field.name), field.type), len(stored))
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def as_stored(data: bytes, without: Collection[str] = ()) -> pa.Table:
    """Decode a chunk with only the columns that it has."""
    file = pq.ParquetFile(pa.BufferReader(data))
    return file.read([n for n in file.schema_arrow.names if n not in without], use_threads=False)


def additions_in(
    data: bytes, is_wanted: Callable[[str], bool] = is_addition
) -> dict[str, pa.ChunkedArray]:
    """Decode the candidates and the metrics, which `decode` leaves out, by their stored names."""
    file = pq.ParquetFile(pa.BufferReader(data))
    if not (names := list(filter(is_wanted, file.schema.names))):
        return {}
    return dict(zip(names, file.read(names, use_threads=False).columns, strict=True))


def row_count(data: bytes) -> int:
    return int(pq.read_metadata(pa.BufferReader(data)).num_rows)


def column_names(data: bytes) -> list[str]:
    return list(pq.read_schema(pa.BufferReader(data)).names)


def _with_masks(
    chunks: Iterable[bytes], keep: NDArray[np.bool_]
) -> Iterator[tuple[bytes, NDArray[np.bool_]]]:
    """Yield each chunk that has a row to keep, with its own share of the mask."""
    end = 0
    for data in chunks if keep.any() else ():
        start, end = end, end + row_count(data)
        if keep[start:end].any():
            yield data, keep[start:end]


def filtered(chunks: Iterable[bytes], keep: NDArray[np.bool_]) -> Iterator[bytes]:
    """Yield the chunks with only some rows. `keep` has an entry for every row of all of them."""
    for data, mask in _with_masks(chunks, keep):
        yield data if mask.all() else as_parquet(as_stored(data).filter(mask))


def selected_rows(chunks: Iterable[bytes], keep: NDArray[np.bool_]) -> Iterator[Rows]:
    """Like `filtered`, but yield rows to count, which have only the numeric fields and flags."""
    for data, mask in _with_masks(chunks, keep):
        names = [n for n in column_names(data) if n in _COUNTED]
        table, blank = decode(data, only=names).filter(mask), Rows.of(np.arange(1), action=None)
        columns = {}
        for name in names:
            is_label = SCHEMA.field(name).type == pa.int32()
            kind = np.int16 if is_label else getattr(blank, name).dtype
            columns[name] = np.array(table[name].fill_null(-1) if is_label else table[name], kind)
        yield Rows.of(np.arange(len(table)), **columns)


def _table(rows: Rows) -> pa.Table:
    """Convert rows to a table, leaving out each column that holds only its default."""
    columns = {}
    for field in SCHEMA:
        column = getattr(rows, name := "seconds" if field.name == "time" else field.name)
        if not rows.has(name) and field.name != "observation":
            continue
        if field.type == pa.string():
            if column.null_count < len(column):
                columns[field.name] = column
        elif field.name in _DEFAULTS:
            if (column != _DEFAULTS[field.name]).any():
                columns[field.name] = pa.array(column).cast(field.type)
        elif not (absent := np.isnan(column) if column.dtype.kind == "f" else column < 0).all():
            columns[field.name] = with_nulls(column, absent, field.type)
    groups = filter(rows.has, ("features", "candidates", "metrics"))
    for group in (getattr(rows, name) for name in groups):
        columns |= zip(group.type.names, group.flatten(), strict=True)
    return pa.table(columns)


def with_nulls(column: NDArray[Any], absent: NDArray[np.bool_], kind: pa.DataType) -> Any:
    """Convert to an Arrow array with nulls, several times faster than Arrow's own `mask`."""
    present = pa.py_buffer(np.packbits(~absent, bitorder="little")) if absent.any() else None
    numbers = pa.array(column).cast(kind, safe=False)
    return pa.Array.from_buffers(kind, len(column), [present, numbers.buffers()[1]])
