"""A program that converts workbooks to CSV, and Arrow and ORC files to Parquet.

The libraries for these formats load a whole sheet or batch, at whatever size the file claims, and
may abort. They therefore run in this separate process, with limited memory. It imports nothing from
ctpsrl, so that it starts quickly. Each line of input is a JSON request, and each line of output is
a JSON response.
"""

import csv
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any


def write_sheets(source: Path, folder: Path, room: int, only: str | None) -> dict[str, Any]:
    """Write each sheet that has cells to a file named by its index, keeping row numbers."""
    from python_calamine import CalamineWorkbook

    with source.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        for place, name in enumerate(workbook.sheet_names):
            if only not in (None, name):
                continue
            sheet = workbook.get_sheet_by_name(name)
            if sheet.start is None:
                continue
            with (folder / str(place)).open("w", encoding="utf-8", newline="") as table:
                writer, rows = csv.writer(table), sheet.iter_rows()
                for number in count(1):
                    try:
                        row = next(rows)
                    except StopIteration:
                        break
                    # The library overflows or panics on a date that is out of range.
                    except BaseException:
                        return {"failure": "date", "sheet": name, "row": number}
                    room -= writer.writerow([""] * sheet.start[1] + list(map(_cell_text, row)))
                    if room < 0:
                        return {"failure": "room"}
        return {"sheets": workbook.sheet_names}


def _cell_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())


def write_parquet(source: Path, target: Path, room: int, kind: str) -> dict[str, Any]:
    import pyarrow.parquet as pq

    batches = _schema_and_batches(source, kind)
    with pq.ParquetWriter(target, next(batches)) as writer:
        for batch in batches:
            batch.validate(full=True)
            room -= batch.nbytes
            if room < 0:
                return {"failure": "room"}
            writer.write_batch(batch)
    return {}


def _schema_and_batches(source: Path, kind: str) -> Iterator[Any]:
    import pyarrow as pa

    with source.open("rb") as file:
        if kind == "orc":
            from pyarrow import orc

            stripes = orc.ORCFile(file)
            yield stripes.schema
            yield from map(stripes.read_stripe, range(stripes.nstripes))
            return
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if kind == "feather":
            reader = pa.ipc.open_file(file, options=options)
            yield reader.schema
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(file, options=options)
            yield reader.schema
            yield from reader


def _handle(kind: str, source: str, target: str, room: int, sheet: str | None) -> dict[str, Any]:
    try:
        if kind == "workbook":
            return write_sheets(Path(source), Path(target), room, sheet)
        return write_parquet(Path(source), Path(target), room, kind)
    # A panic in Rust arrives as a BaseException.
    except BaseException as error:
        too_large = isinstance(error, MemoryError) or "limit exceeded" in str(error)
        return {"failure": "memory" if too_large else "damaged"}


def main(memory_bytes: int) -> None:
    # Windows has no `resource` module, and elsewhere a lower limit may already be in force.
    with suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    for request in sys.stdin:
        print(json.dumps(_handle(**json.loads(request))), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
