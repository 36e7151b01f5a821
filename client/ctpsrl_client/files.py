"""Formats by a file's name, and files from the service."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ctpsrl_client.flows import Caller, Flow, Request

FileName = str | PathLike[str]

MEDIA_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/csv",
    ".txt": "text/csv",
    ".json": "application/json",
    ".jsonl": "application/x-ndjson",
    ".ndjson": "application/x-ndjson",
    ".parquet": "application/vnd.apache.parquet",
}


def media_type_of(file: FileName) -> str:
    name = Path(file).name.lower()
    if media_type := MEDIA_TYPES.get(Path(name).suffix):
        return media_type
    raise ValueError(f"The name {name!r} tells no format. End it in {', '.join(MEDIA_TYPES)}.")


def trail_media_type(file: FileName) -> str:
    if Path(file).suffix.lower() == ".json":
        raise ValueError("The audit trail is saved as .csv, .ndjson or .parquet.")
    return media_type_of(file)


def download(
    caller: Caller, path: str, params: Mapping[str, Any], file: FileName, media_type: str = ""
) -> Flow[Path]:
    target = Path(file)
    headers = {"Accept": media_type or media_type_of(target)}
    yield from caller.send(Request("GET", path, params, headers, save_to=target, is_slow=True))
    return target
