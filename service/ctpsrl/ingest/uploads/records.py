"""What is stored about an upload besides its rows, and the responses that describe it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctpsrl.ingest.uploads.summary import LogSummary


@dataclass(frozen=True)
class DryRun:
    """What storing a log does.

    Of its `rows`, `already_held` were in their dataset before and count once. `updated` of those
    have a new reward or more detail. A `duplicate` changes nothing. `replaced` lists the uploads
    whose place it takes.
    """

    rows: int
    already_held: int
    updated: int
    replaced: list[int]
    duplicate: bool
    warnings: list[str]
    summary: LogSummary | None


@dataclass(frozen=True)
class Receipt(DryRun):
    """The result of an upload. For a `duplicate`, `upload` is the earlier one that has its rows."""

    upload: int


@dataclass(frozen=True)
class UploadView:
    """A stored upload.

    `datasets` has the number of rows that count under this upload in each dataset. A row that
    several uploads have counts under one of them. `digest` and `parts` are hashes of its files,
    `options` are those that it was read with, and `features` are those that it had a column for.
    """

    upload: int
    rows: int
    already_held: int
    datasets: dict[str, int]
    format: str
    warnings: list[str]
    idempotency_key: str | None
    created_at: datetime
    file: str | None
    digest: str
    parts: list[str]
    options: dict[str, Any]
    features: list[str]


@dataclass(frozen=True)
class UploadRecord:
    """The stored form of an `UploadView`. `parts` is None for a log in one file."""

    id: int
    idempotency_key: str | None
    digest: str
    parts: list[str] | None
    options: dict[str, Any]
    format: str
    rows: int
    already_held: int
    warnings: list[str]
    dataset_names: list[str]
    features: list[str]
    summary: dict[str, Any] | None
    created_at: float
    file: str | None

    @property
    def files(self) -> list[str]:
        return self.parts or [self.digest]
