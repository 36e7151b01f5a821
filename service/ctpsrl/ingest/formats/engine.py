"""DuckDB connections with limited memory and no extensions, and helpers that quote SQL."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from ctpsrl.domain.errors import Invalid, OverLimit, Unavailable

Connection = duckdb.DuckDBPyConnection

BATCH_ROWS = 2**17
_BATCH_FEATURE_VALUES = 2**21
SMALL_BYTES = 2**18

_MEGABYTES = 320
# A thread holds buffers for each column that it reads, however few rows there are.
_MEGABYTES_PER_FEATURE = 3
_FEW_FEATURES = 50

_SETTINGS = {
    "memory_limit": f"{_MEGABYTES}MB",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
}
# The buffer lets DuckDB read ahead while a batch is worked on.
_SESSION = "SET streaming_buffer_size = '32MB'; SET TimeZone = 'UTC'"
# Each thread has its own buffers, so more threads would exceed the memory limit.
_MAX_THREADS = 4


class UnreadableError(Invalid):
    """DuckDB's strict reader rejected a file, which may still be readable after a repair."""

    def __init__(self) -> None:
        super().__init__("malformed_log", "The log cannot be read. Export it again.")


@contextmanager
def connect(scratch: Path, *, small: bool = False, features: int = 0) -> Iterator[Connection]:
    """Open a connection that spills to `scratch`.

    With `small`, the connection uses a shared instance, because starting DuckDB would take longer
    than the work itself.
    """
    is_wide = features > _FEW_FEATURES
    if small and not is_wide:
        connection = _shared().cursor()
    else:
        settings = {
            "threads": str(1 if is_wide else min(pa.cpu_count(), _MAX_THREADS)),
            "memory_limit": f"{_MEGABYTES + _MEGABYTES_PER_FEATURE * features}MB",
            "temp_directory": str(scratch / "spills"),
        }
        connection = duckdb.connect(config={**_SETTINGS, **settings})
    try:
        _begin_session(connection)
        yield connection
    except duckdb.OutOfMemoryException as error:
        raise OverLimit("The log needs too much memory. Split it into smaller files.") from error
    except (duckdb.IOException, OSError) as error:
        raise scratch_unavailable() from error
    finally:
        connection.close()


def make_room(connection: Connection, columns: int) -> None:
    """Prepare a connection to read more columns than `connect` was told of."""
    [(spills,)] = connection.execute("SELECT current_setting('temp_directory')").fetchall()
    # The shared instance, which does not spill, only reads small files.
    if spills and columns > _FEW_FEATURES:
        megabytes = _MEGABYTES + _MEGABYTES_PER_FEATURE * columns
        connection.execute(f"SET threads = 1; SET memory_limit = '{megabytes}MB'")


def scratch_unavailable() -> Unavailable:
    detail = "A temporary file could not be written. Is the disk full?"
    return Unavailable("scratch_unavailable", detail)


def _begin_session(connection: Connection) -> None:
    connection.execute(_SESSION)
    # In a notebook without ipywidgets, DuckDB refuses to change this setting.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")


@cache
def _shared() -> Connection:
    return duckdb.connect(config={**_SETTINGS, "threads": "1", "temp_directory": ""})


def batch_rows(features: int) -> int:
    """Return the number of rows in a batch, which is lower when rows have many features."""
    return min(BATCH_ROWS, _BATCH_FEATURE_VALUES // max(features, 1))


def stream(connection: Connection, query: str, features: int = 0) -> Iterator[pa.RecordBatch]:
    """Yield a query's result in batches. Other queries may use `connection` meanwhile."""
    with connection.cursor() as cursor:
        _begin_session(cursor)
        yield from cursor.sql(query).to_arrow_reader(batch_rows(features))


def read(connection: Connection, query: str, features: int = 0) -> Iterator[pa.RecordBatch]:
    """Stream a query over a user's files, raising `UnreadableError` if one cannot be parsed."""
    try:
        yield from stream(connection, query, features)
    # Arrow reports an error in mid-stream as an OSError.
    except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
        if "Out of Memory" in str(error):
            raise duckdb.OutOfMemoryException from error
        raise UnreadableError from error


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def json_pointer(keys: Iterable[str]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """Quote a path, escaping it so that DuckDB does not take `log[1].csv` for a pattern."""
    return literal(glob.escape(str(path.absolute())))
