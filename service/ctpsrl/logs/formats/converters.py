"""Workbooks and Minari datasets to plain tables. Each needs an extra."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.errors import Invalid
from ctpsrl.logs.faults import listed, malformed, shown
from ctpsrl.logs.importing.previews import fields_of
from ctpsrl.logs.options import Format, ReadOptions

_EPISODES_AT_ONCE = 1000
_MINARI_SCHEMA = pa.schema(
    {
        "episode": pa.int64(),
        "observation": pa.string(),
        "action": pa.string(),
        "reward": pa.string(),
        "next_observation": pa.string(),
        "terminated": pa.bool_(),
        "truncated": pa.bool_(),
    }
)


def _needs_extra(what: str, extra: str) -> Invalid:
    remedy = f'In ctpsrl\'s source folder, run: pip install ".[{extra}]"'
    return Invalid("missing_extra", f"Reading {what} needs the extra {extra!r}. {remedy}")


def workbook_to_csv(path: Path, options: ReadOptions, sheet: str | None, scratch: Path) -> Path:
    """The named sheet, or the only one that has a log's columns. A row keeps its number."""
    sheets = _write_sheets(path, sheet, scratch)
    logs: dict[str, Path] = {}
    refusals: list[Invalid] = []
    for name, table in sheets.items():
        try:
            fields_of(table, replace(options, format=Format.CSV, charset="utf-8"))
        except Invalid as refusal:
            refusals.append(Invalid(refusal.code, f"Sheet {shown(name)}: {refusal}"))
        else:
            logs[name] = table
    if len(logs) > 1:
        detail = f"The sheets {listed(logs)} each hold a log. Import them one by one with --sheet."
        raise Invalid("ambiguous_sheets", detail)
    if not logs:
        raise refusals[0] if refusals else Invalid("empty_log", "The workbook is empty.")
    return next(iter(logs.values()))


def _write_sheets(path: Path, only: str | None, scratch: Path) -> dict[str, Path]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise _needs_extra("a workbook", "xlsx") from None
    written = {}
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = workbook.sheet_names
            if only is not None and only not in names:
                detail = f"There is no sheet {shown(only)}. The sheets are {listed(names)}."
                raise Invalid("unknown_sheet", detail)
            for index, name in enumerate(names if only is None else [only]):
                if rows := workbook.get_sheet_by_name(name).to_python(skip_empty_area=False):
                    written[name] = scratch / f"sheet-{index}.csv"
                    with written[name].open("w", encoding="utf-8", newline="") as table:
                        csv.writer(table).writerows(map(_cell_text, row) for row in rows)
    except CalamineError:
        raise malformed("The file is damaged, has a password, or is no workbook.") from None
    return written


def _cell_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())


def minari_to_parquet(folder: Path, scratch: Path) -> Path:
    """A line for each step. The parts of a discrete observation or action are joined with `|`."""
    data = next((f for f in (folder / "data", folder) if (f / "metadata.json").is_file()), None)
    if data is None:
        raise Invalid(
            "unreadable_file",
            "This folder is no Minari dataset: it has no data/metadata.json. "
            "To import the files in it, name them.",
        )
    table = scratch / "episodes.parquet"
    try:
        from minari import MinariDataset

        episodes = MinariDataset(data).iterate_episodes()
        with pq.ParquetWriter(table, _MINARI_SCHEMA) as writer:
            while some := list(islice(episodes, _EPISODES_AT_ONCE)):
                steps = [step for episode in some for step in _steps(episode)]
                writer.write_table(pa.Table.from_pylist(steps, _MINARI_SCHEMA))
    except ImportError:
        raise _needs_extra("a Minari dataset", "minari") from None
    # Minari checks its files with assertions, too.
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise malformed(f"Minari cannot read this dataset: {error!r}") from None
    return table


def _steps(episode: Any) -> Iterator[dict[str, object]]:
    observations = _labels(episode.observations, "observations")
    for step, action in enumerate(_labels(episode.actions, "actions")):
        values = (
            episode.id,
            observations[step],
            action,
            # As text, a 32-bit 0.1 stays 0.1.
            str(episode.rewards[step]),
            observations[step + 1],
            bool(episode.terminations[step]),
            bool(episode.truncations[step]),
        )
        yield dict(zip(_MINARI_SCHEMA.names, values, strict=True))


def _labels(values: Any, what: str) -> list[str]:
    if isinstance(values, dict):
        values = tuple(values[key] for key in sorted(values))
    if isinstance(values, tuple):
        return ["|".join(parts) for parts in zip(*(_labels(v, what) for v in values), strict=True)]
    array = np.asarray(values)
    if array.dtype.kind == "f":
        raise Invalid(
            "continuous_space",
            f"The dataset's {what} are continuous, and a problem needs labels. "
            "Group them into bins, and import that as a table.",
        )
    return ["|".join(map(str, np.ravel(row))) for row in array]
