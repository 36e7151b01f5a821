"""Workbooks to CSV, and Feather and ORC to Parquet, by way of `converter_process`."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats import converter_process
from ctpsrl.ingest.formats.csv_header import find_header
from ctpsrl.ingest.formats.signatures import Container
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.options import ReadOptions
from ctpsrl.ingest.validation_errors import listed, malformed, needs_extra, shown

# Memory that is only reserved, for threads or by Arrow's own allocator, counts against the limit.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


class Converter(ExitStack):
    """One process, started when it is first needed, serves all the parts of a log."""

    def __init__(self, workspace: Workspace, options: ReadOptions, wanted: Wanted | None) -> None:
        super().__init__()
        self._workspace = workspace
        self._options = options
        self._wanted = wanted

    def parquet_of(self, path: Path, kind: Container) -> Path:
        table = self._workspace.new_path()
        self._convert(kind, path, table)
        with self._workspace.replacing(path):
            self._workspace.use(table.stat().st_size)
        return table

    def sheet_of(self, path: Path) -> Path:
        """The named sheet, or the only one with a log's columns, or else the largest."""
        if find_spec("python_calamine") is None:
            raise needs_extra("a workbook", "xlsx")
        folder = self._workspace.new_path()
        folder.mkdir()
        names = self._convert(Container.WORKBOOK, path, folder)["sheets"]
        if self._options.sheet not in (None, *names):
            detail = f"There is no sheet {shown(self._options.sheet or '')}."
            raise Invalid("unknown_sheet", f"{detail} The sheets are {listed(names)}.")
        files = sorted(folder.iterdir(), key=lambda file: int(file.name))
        self._workspace.use(sum(file.stat().st_size for file in files))
        if not files:
            raise Invalid("empty_log", "The workbook is empty.")
        logs = {names[int(file.name)]: file for file in files if self._holds_log(file)}
        if len(logs) > 1:
            raise Invalid(
                "ambiguous_sheets",
                f"The sheets {listed(logs)} each hold a log. Import them one by one, as with "
                f"`sheet={next(iter(logs))}`.",
                sheets=list(logs),
            )
        return max(logs.values() or files, key=lambda file: file.stat().st_size)

    def _holds_log(self, sheet: Path) -> bool:
        wanted = self._wanted or Wanted.of(self._options, needs_observation=False)
        with suppress(Invalid):
            header = find_header(sheet, wanted, self._options.header_line)
            return header is not None and header.has_wanted
        return False

    def _convert(self, kind: Container, source: Path, target: Path) -> dict[str, Any]:
        room = self._workspace.max_bytes - self._workspace.bytes_used
        paths = {"source": str(source), "target": str(target)}
        request = {"kind": kind, **paths, "room": room, "sheet": self._options.sheet}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        assert self._process.stdout is not None
        # Rust aborts where it is refused memory.
        answer: dict[str, Any] = json.loads(
            self._process.stdout.readline() or '{"failure": "memory"}'
        )
        match answer.get("failure"):
            case "room":
                self._workspace.require_room(room + 1)
            case "memory":
                raise OverLimit(
                    f"The file needs more than the limit of {limits.CONVERSION_MEMORY_BYTES:,} "
                    "bytes of memory to read. Save it as CSV or Parquet."
                )
            case "date":
                raise malformed(
                    f"Row {answer['row']} of the sheet {shown(answer['sheet'])} has a number that "
                    "is formatted as a date or time, and is too large for one. Format its cell, "
                    "which shows ####, as a number.",
                    answer["row"],
                )
            case "damaged" if kind == Container.WORKBOOK:
                raise malformed("The file is damaged, has a password, or is no workbook.")
            case "damaged":
                what = "ORC" if kind == Container.ORC else "Arrow (Feather)"
                raise malformed(
                    f"The {what} file is damaged, or has a type that Parquet lacks. "
                    "Export it again, as Parquet."
                )
        return answer

    @cached_property
    def _process(self) -> subprocess.Popen[str]:
        memory = str(limits.CONVERSION_MEMORY_BYTES)
        process = subprocess.Popen(
            [sys.executable, "-P", converter_process.__file__, memory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process
