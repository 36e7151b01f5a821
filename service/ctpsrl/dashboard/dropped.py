"""A file that was dropped on a page: its format, and which of its columns hold which fields.

The browser keeps the file and sends it with each step, so any replica can answer any of them.
"""

import codecs
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from starlette.datastructures import QueryParams

from ctpsrl.api.bodies import gunzip
from ctpsrl.dashboard.forms import name_in
from ctpsrl.errors import Invalid, Unsupported
from ctpsrl.logs import Field, Format, ReadOptions, preview
from ctpsrl.logs.columns import folded
from ctpsrl.logs.faults import listed
from ctpsrl.logs.importing.local import dataset_name, format_of
from ctpsrl.logs.options import JOINABLE

FIELD_TITLES = {
    Field.OBSERVATION: "Observation",
    Field.ACTION: "Action",
    Field.REWARD: "Reward",
    Field.EPISODE: "Episode",
    Field.STEP: "Step",
    Field.NEXT_OBSERVATION: "Next observation",
    Field.TERMINATED: "Terminated",
    Field.TRUNCATED: "Truncated",
    Field.COUNT: "Count of such lines",
    Field.DATASET: "Dataset",
    Field.EPISODE_POSITION: "Position in episode",
}


@dataclass(frozen=True)
class Dropped:
    name: str
    path: Path
    format: Format

    @property
    def suggested_name(self) -> str:
        try:
            return dataset_name(Path(self.name))
        except Invalid:
            return ""


def opened(path: Path, form: QueryParams, limit: int) -> Dropped:
    """With `top` in the form, `path` is only the start of a large text file."""
    name = form.get("file", "")
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    if is_packed:
        path = gunzip(path, limit)
    elif "top" in form:
        path.write_bytes(_whole_lines(path.read_bytes()))
    format = format_of(path, set(PurePosixPath(name.lower()).suffixes))
    if format is None:
        detail = "This is a workbook or an archive. Save it as CSV, or use `ctpsrl import`."
        raise Unsupported("unsupported_media_type", detail)
    return Dropped(name, path, format)


def _whole_lines(top: bytes) -> bytes:
    end = max(top.rfind(b"\n"), top.rfind(b"\r")) + 1
    is_wide = top.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in top[:4]
    return top[: end + end % 2 if is_wide else end]


def guessed_field(column: str, before: Mapping[str, str]) -> Field | None:
    """As an earlier upload read a column of this name, or else by the name."""
    name = before.get(folded(column), folded(column))
    return next((field for field in Field if field == name), None)


def read_options(dropped: Dropped, form: QueryParams, *, needs_observation: bool) -> ReadOptions:
    """From the form's `map` values, each `FIELD:COLUMN`."""
    chosen: dict[str, list[str]] = defaultdict(list)
    for spec in filter(None, form.getlist("map")):
        name, _, column = spec.partition(":")
        chosen[name].append(column)
    _check(chosen, needs_observation)
    present = set(map(folded, preview(dropped.path, dropped.format, 1).columns))
    # Only what departs from the default, so that a file sent through the API too counts once.
    mapping = {
        field.value: tuple(chosen[field])
        for field in Field
        if list(map(folded, chosen[field])) != ([field] if field in present else [])
    }
    return ReadOptions(
        dropped.format,
        None if chosen[Field.DATASET] else name_in(form, "dataset", "dataset"),
        mapping,
        last_row_terminates="last_row" in form,
        skip_empty_labels="skip_empty" in form,
    )


def _check(chosen: dict[str, list[str]], needs_observation: bool) -> None:
    needed = [Field.OBSERVATION] * needs_observation + [Field.ACTION, Field.REWARD]
    if missing := [FIELD_TITLES[field] for field in needed if not chosen[field]]:
        raise Invalid("invalid_mapping", f"Choose a column for: {', '.join(missing)}.")
    for field, title in FIELD_TITLES.items():
        if len(chosen[field]) > 1 and field not in JOINABLE:
            detail = f"Only one column can be read as {title}, not {listed(chosen[field])}."
            raise Invalid("invalid_mapping", detail)
