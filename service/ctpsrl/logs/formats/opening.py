"""From a file and its format to a `Source`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.faults import malformed
from ctpsrl.logs.formats import engine
from ctpsrl.logs.formats.delimited import Delimited, UntidyError
from ctpsrl.logs.formats.source import Source
from ctpsrl.logs.formats.structured import Json, Parquet
from ctpsrl.logs.formats.text import as_utf8
from ctpsrl.logs.options import Format, ReadOptions

T = TypeVar("T")

_SIGNATURES = {
    b"PAR1\x15": f"Parquet. Send it as {Format.PARQUET}",
    b"\x1f\x8b": "gzip. Send it with Content-Encoding: gzip",
    b"PK\x03\x04": "a workbook or an archive. Save it as CSV; `ctpsrl import` also reads .xlsx",
}


def with_source(
    use: Callable[[Source], T],
    path: Path,
    options: ReadOptions,
    wanted: Wanted | None,
    scratch: Path,
) -> T:
    """Call `use` on the file. An untidy CSV makes for a second call, on a tidied copy."""
    is_parquet = options.format == Format.PARQUET
    small = not is_parquet and path.stat().st_size <= engine.SMALL_BYTES
    with engine.connect(scratch, small=small) as connection:
        if is_parquet:
            return use(Parquet(connection, path))
        _refuse_other_formats(path)
        text = as_utf8(path, options.charset, scratch)
        if options.format != Format.CSV:
            return use(Json(connection, text, is_array=options.format == Format.JSON))
        source = Delimited(connection, text, wanted, scratch)
        with suppress(UntidyError):
            return use(source)
        source.tidy()
        return use(source)


def _refuse_other_formats(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(8)
    for signature, what in _SIGNATURES.items():
        if start.startswith(signature):
            raise malformed(f"The log is not text, but {what}.")
