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


def _media_type(name: str) -> str:
    if media_type := MEDIA_TYPES.get(Path(name).suffix):
        return media_type
    raise ValueError(f"The name {name!r} tells no format. End it in {', '.join(MEDIA_TYPES)}.")


def download(caller: Caller, path: str, params: Mapping[str, Any], file: FileName) -> Flow[Path]:
    target = Path(file)
    headers = {"Accept": _media_type(target.name.lower())}
    yield from caller.send(Request("GET", path, params, headers, save_to=target, is_slow=True))
    return target
