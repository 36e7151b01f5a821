"""Convert workbooks to CSV, and Arrow and ORC files to Parquet, in `converter_process`."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats import converter_process
from ctpsrl.ingest.formats.csv_header import find_header
from ctpsrl.ingest.formats.signatures import FileType
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.options import ReadOptions
from ctpsrl.ingest.validation_errors import listed, malformed, shown
from ctpsrl_client.messages import Message, Option

# These settings avoid reserving memory that is never used, which would count against the limit.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


class Converter(ExitStack):
    """A client of one converter process, which starts on first use and serves a whole log."""

    def __init__(self, workspace: Workspace, options: ReadOptions, wanted: Wanted | None) -> None:
        super().__init__()
        self._workspace = workspace
        self._options = options
        self._wanted = wanted

    def to_parquet(self, path: Path, kind: FileType) -> Path:
        table = self._workspace.new_path()
        self._convert(kind, path, table)
        with self._workspace.replacing(path):
            self._workspace.use(table.stat().st_size)
        return table

    def to_csv(self, path: Path) -> Path:
        """Convert the requested sheet, else the one with a log's columns, else the largest."""
        folder = self._workspace.new_path()
        folder.mkdir()
        names = self._convert(FileType.WORKBOOK, path, folder)["sheets"]
        if self._options.sheet not in (None, *names):
            detail = f"There is no sheet {shown(self._options.sheet or '')}."
            raise Invalid("unknown_sheet", f"{detail} The sheets are {listed(names)}.")
        files = sorted(folder.iterdir(), key=lambda file: int(file.name))
        self._workspace.use(sum(file.stat().st_size for file in files))
        if not files:
            raise Invalid("empty_log", "The workbook is empty.")
        logs = {names[int(file.name)]: file for file in files if self._holds_log(file)}
        if len(logs) > 1:
            first_sheet = Option("sheet", next(iter(logs)))
            raise Invalid(
                "ambiguous_sheets",
                f"The sheets {listed(logs)} each hold a log. "
                + Message("Import them one by one, as with {sheet}.", sheet=first_sheet),
                sheets=list(logs),
            )
        return max(logs.values() or files, key=lambda file: file.stat().st_size)

    def _holds_log(self, sheet: Path) -> bool:
        wanted = self._wanted or Wanted.of(self._options, needs_observation=False)
        with suppress(Invalid):
            header = find_header(sheet, wanted, self._options.header_line)
            return header is not None and header.has_wanted
        return False

    def _convert(self, kind: FileType, source: Path, target: Path) -> dict[str, Any]:
        room = self._workspace.max_bytes - self._workspace.bytes_used
        paths = {"source": str(source), "target": str(target)}
        request = {"kind": kind, **paths, "room": room, "sheet": self._options.sheet}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        assert self._process.stdout is not None
        # No response means that the process aborted, as Rust code does when it runs out of memory.
        response: dict[str, Any] = json.loads(
            self._process.stdout.readline() or '{"failure": "memory"}'
        )
        match response.get("failure"):
            case "room":
                self._workspace.require_room(room + 1)
            case "memory":
                raise OverLimit(
                    f"The file needs more than the limit of {limits.CONVERSION_MEMORY_BYTES:,} "
                    "bytes of memory to read. Save it as CSV or Parquet."
                )
            case "date":
                raise malformed(
                    f"Row {response['row']} of the sheet {shown(response['sheet'])} has a number "
                    "that is formatted as a date or time, and is too large for one. Format its "
                    "cell, which shows ####, as a number.",
                    response["row"],
                )
            case "damaged" if kind == FileType.WORKBOOK:
                raise malformed("The file is damaged, has a password, or is not a workbook.")
            case "damaged":
                what = "ORC" if kind == FileType.ORC else "Arrow (Feather)"
                raise malformed(
                    f"The {what} file is damaged, or has a type that Parquet lacks. "
                    "Export it again, as Parquet."
                )
        return response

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
