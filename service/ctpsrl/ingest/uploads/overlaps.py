"""Warnings of lines that count twice. They are never stored, so that they end with their cause."""

from collections.abc import Sequence

from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.ingest.options import Format
from ctpsrl.ingest.uploads.records import StoredUploads, UploadRecord, UploadView
from ctpsrl_client.messages import Message, Operation

# JSON and NDJSON may be single events, and two equal events are still two.
EVENT_FORMATS = (Format.JSON, Format.NDJSON)
# Only whole files have an index. Parts and counts are sought among so many uploads before.
_RECENT_UPLOADS = 50
# Smaller logs often have the same counts by chance.
_LINES_FOR_COUNTS = 100
# How version 0.1.0 began the warning that it stored.
_STORED_WARNING = "This file is also stored as upload "


def views_of(stored: StoredUploads, uploads: Sequence[UploadRecord]) -> list[UploadView]:
    rows = stored.rows_by_dataset([upload.id for upload in uploads])
    return [
        UploadView(
            upload.id,
            upload.rows,
            rows[upload.id],
            upload.format,
            warnings,
            upload.idempotency_key,
            utc_datetime(upload.created_at),
            upload.file,
            upload.digest,
            upload.parts,
            upload.meaning,
            upload.features,
        )
        for upload, warnings in zip(uploads, warnings_of(stored, uploads), strict=True)
    ]


def warnings_of(
    stored: StoredUploads, uploads: Sequence[UploadRecord], replaced: int | None = None
) -> list[list[str]]:
    """All the warnings of each of one problem's `uploads`, which are in the order of their ids."""
    if not uploads:
        return []
    sought = {digest for upload in uploads for digest in _files(upload)}
    others = stored.with_digests(sought)
    if any(upload.rows > 1 for upload in uploads):
        others += stored.latest(_RECENT_UPLOADS, uploads[0].id)
    others = [upload for upload in others if upload.id != replaced]
    first_with: dict[str, int] = {}
    for upload in sorted([*others, *uploads], key=lambda upload: upload.id):
        for digest in (upload.digest, *upload.parts, *_likenesses(upload)):
            first_with.setdefault(digest, upload.id)
    return [
        _overlap(stored.problem, upload, first_with)
        + [warning for warning in upload.warnings if not warning.startswith(_STORED_WARNING)]
        for upload in uploads
    ]


def _files(upload: UploadRecord) -> list[str]:
    is_events = upload.format in EVENT_FORMATS and not upload.parts
    return [] if is_events else [upload.digest, *upload.parts]


def _likenesses(upload: UploadRecord) -> list[str]:
    """What another upload may share with this one, and yet hold other decisions."""
    found = [upload.digest] if upload.rows > 1 else []
    if upload.rows >= _LINES_FOR_COUNTS and upload.counts_digest:
        found.append(upload.counts_digest)
    return found


def _overlap(problem: str, upload: UploadRecord, first_with: dict[str, int]) -> list[str]:
    def earlier(digests: list[str]) -> list[int]:
        return [first_with[digest] for digest in digests if first_with[digest] < upload.id]

    if ids := earlier(_files(upload)[:1]):
        cause = f"{_STORED_WARNING}{ids[0]}, so its lines now count twice. Unless you meant that"
    elif ids := earlier(upload.parts):
        cause = (
            f"Of this log's {len(upload.parts):,} files, {len(ids):,} were stored before, as in "
            f"upload {ids[0]}, so their lines now count twice. Unless you meant that"
        )
    elif ids := earlier(_likenesses(upload)):
        cause = (
            f"This log has the same counts as upload {ids[0]}. If it holds the same decisions, "
            "they now count twice. In that case"
        )
    else:
        return []
    how = Operation("withdraw_upload", problem=problem, upload=ids[0])
    return [Message("{cause}, withdraw one {how}.", code="counted_twice", cause=cause, how=how)]
