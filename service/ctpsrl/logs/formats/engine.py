"""DuckDB, confined: bounded memory, spills in scratch, no extensions, and quoted text."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from ctpsrl.errors import OverLimit, Unavailable

Connection = duckdb.DuckDBPyConnection

BATCH_LINES = 2**17
SMALL_BYTES = 2**18

_SETTINGS = {
    "memory_limit": "320MB",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
}
# The buffer lets DuckDB read ahead while a batch is worked on.
_SESSION = """SET streaming_buffer_size = '32MB'; SET enable_progress_bar = false;
    SET TimeZone = 'UTC'"""
# Each thread holds buffers of its own, so many would not fit in the memory limit.
_MOST_THREADS = 4


@contextmanager
def connect(scratch: Path, *, small: bool = False) -> Iterator[Connection]:
    """A connection of its own. Starting DuckDB costs more than `small` work, which shares one."""
    if small:
        connection = _shared().cursor()
    else:
        threads = str(min(pa.cpu_count(), _MOST_THREADS))
        spills = str(scratch / "spills")
        connection = duckdb.connect(
            config={**_SETTINGS, "threads": threads, "temp_directory": spills}
        )
    try:
        connection.execute(_SESSION)
        yield connection
    except duckdb.OutOfMemoryException as error:
        raise OverLimit("The log needs too much memory. Split it into smaller files.") from error
    except (duckdb.IOException, OSError) as error:
        raise Unavailable(
            "scratch_unavailable", "A temporary file could not be written. Is the disk full?"
        ) from error
    finally:
        connection.close()


@cache
def _shared() -> Connection:
    return duckdb.connect(config={**_SETTINGS, "threads": "1", "temp_directory": ""})


def stream(connection: Connection, query: str) -> Iterator[pa.RecordBatch]:
    """The result in order, a batch at a time. Other queries may run on `connection` meanwhile."""
    with connection.cursor() as cursor:
        cursor.execute(_SESSION)
        yield from cursor.sql(query).to_arrow_reader(BATCH_LINES)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """A path to read. DuckDB would take `log[1].csv` for a pattern."""
    return literal(glob.escape(str(path.absolute())))
