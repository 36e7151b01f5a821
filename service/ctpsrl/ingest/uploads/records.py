"""What is kept of an upload besides its lines, and the answers that are made from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from pydantic import TypeAdapter

from ctpsrl.ingest.uploads.summary import LogSummary

# The number of an upload that is not stored yet, and so comes after all that are.
UNNUMBERED = 2**53
# A summary is kept so that a retry gets the same receipt, unless it would slow the list of uploads.
_ACTIONS_IN_A_KEPT_SUMMARY = 1_000


_SUMMARY = TypeAdapter(LogSummary)


@dataclass(frozen=True)
class Receipt:
    """For a `duplicate`, the upload that holds these lines already, and its `summary` if it was
    kept."""

    upload: int
    rows: int
    duplicate: bool
    warnings: list[str]
    summary: LogSummary | None = None


@dataclass(frozen=True)
class DryRun:
    """The receipt of an upload that was not stored."""

    rows: int
    duplicate: bool
    warnings: list[str]
    summary: LogSummary

    def stored_as(self, upload: int) -> Receipt:
        return Receipt(upload, self.rows, self.duplicate, self.warnings, self.summary)


@dataclass(frozen=True)
class UploadView:
    """`datasets` holds the rows that the upload gave to each. `digest` is of its bytes, `parts`
    are those of its files if it had several, `options` are what it was read by, and `features`
    are those that it had a column for."""

    upload: int
    rows: int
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


def found_in(
    parts: list[str], counts_digest: str, summary: LogSummary, features: list[str]
) -> dict[str, Any]:
    """What a record's `options` hold besides those that the log was read by."""
    is_brief = sum(len(each.actions) for each in summary.datasets) <= _ACTIONS_IN_A_KEPT_SUMMARY
    kept = _SUMMARY.dump_python(summary, exclude={"warnings"}) if is_brief else None
    found = {"parts": parts, "counts": counts_digest, "summary": kept}
    return found | {"features": features} if features else found


@dataclass(frozen=True)
class UploadRecord:
    id: int
    idempotency_key: str | None
    digest: str
    options: dict[str, Any]
    format: str
    rows: int
    warnings: list[str]
    dataset_names: list[str]
    created_at: float
    file: str | None

    @property
    def meaning(self) -> dict[str, Any]:
        """The options that the log was read by."""
        found = ("parts", "counts", "summary", "features")
        return {name: value for name, value in self.options.items() if name not in found}

    @property
    def parts(self) -> list[str]:
        """The digest of each file, if the log had several."""
        parts: list[str] = self.options.get("parts", [])
        return parts

    @property
    def features(self) -> list[str]:
        """Those that the log had a column for, of the features that were declared then."""
        features: list[str] = self.options.get("features", [])
        return features

    @property
    def counts_digest(self) -> str | None:
        return self.options.get("counts")

    def summary(self, warnings: list[str]) -> LogSummary | None:
        kept = self.options.get("summary")
        return _SUMMARY.validate_python(kept | {"warnings": warnings}) if kept else None


class StoredUploads(Protocol):
    """The uploads of the `problem` of that name, in a database or in memory."""

    @property
    def problem(self) -> str: ...

    def with_key(self, key: str) -> UploadRecord | None: ...

    def with_digests(self, digests: Collection[str]) -> list[UploadRecord]: ...

    def latest(self, limit: int, before: int) -> list[UploadRecord]: ...

    def rows_by_dataset(self, uploads: Sequence[int]) -> dict[int, dict[str, int]]: ...

    def dataset_names(self) -> Collection[str]: ...
