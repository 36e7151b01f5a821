"""The media type that a file's name implies."""

from os import PathLike
from pathlib import Path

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


def decision_log_media_type(file: FileName) -> str:
    if Path(file).suffix.lower() == ".json":
        raise ValueError("The decision log is saved as .csv, .ndjson or .parquet.")
    return media_type_of(file)
