"""A log on its way in, and what its sender is told."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ctpsrl.domain import limits
from ctpsrl.domain.declaration import require_room_for_datasets
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import UNPRINTABLE, ProblemSpec
from ctpsrl.ingest.columns import Wanted, meaning_of
from ctpsrl.ingest.formats.unpack import Log, unpack
from ctpsrl.ingest.options import ReadOptions
from ctpsrl.ingest.parser.read_log import ParsedLog, read_log
from ctpsrl.ingest.uploads.digests import Digests, counts_digest
from ctpsrl.ingest.uploads.overlaps import EVENT_FORMATS, warnings_of
from ctpsrl.ingest.uploads.records import (
    UNNUMBERED,
    DryRun,
    Receipt,
    StoredUploads,
    UploadRecord,
    found_in,
)
from ctpsrl.ingest.uploads.summary import summarize
from ctpsrl.ingest.validation_errors import listed


class IncomingUpload:
    """Making one unpacks the log, and `read` parses it. Neither looks at what is stored."""

    def __init__(
        self, log: Log, problem: ProblemSpec, options: ReadOptions, key: str | None, scratch: Path
    ) -> None:
        wanted = Wanted.of(options, needs_observation=len(problem.observations) > 1)
        unpacked = unpack(log, options, scratch, wanted)
        self.read = partial(read_log, unpacked, problem, options, scratch)
        self._problem, self._key, self._format = problem, key, unpacked.format
        # Only the sender can say so: JSON that came as a file is a log like any other.
        self._is_events = options.format in EVENT_FORMATS
        self._digests, self._meaning = Digests(unpacked.parts, options), meaning_of(options)
        self._digest = self._digests.given(problem.feature_names)

    def _is_same(self, upload: UploadRecord) -> bool:
        digest = self._digests.given(upload.features).whole
        return (upload.digest, upload.meaning) == (digest, self._meaning)

    def _earlier(self, stored: StoredUploads) -> UploadRecord | None:
        earlier = None
        if self._key is not None:
            earlier = stored.with_key(self._key)
        elif not self._is_events:
            alike = stored.with_digests(self._digests.ever(self._problem.feature_names))
            earlier = next(filter(self._is_same, alike), None)
        if earlier and not self._is_same(earlier):
            raise Invalid(
                "idempotency_key_reused",
                f"Upload {earlier.id} has this Idempotency-Key with another body or other "
                "options. Use a new key, or withdraw that upload.",
            )
        return earlier

    def _gained(self, earlier: UploadRecord, log: ParsedLog | None) -> list[str]:
        """The features that the log has, or unread may have, and its earlier upload lacks."""
        names = [each.name for each in (log.features if log else self._problem.features)]
        kept = set(earlier.features)
        return [name for name in names if name not in kept]

    def outdated(self, stored: StoredUploads, log: ParsedLog) -> UploadRecord | None:
        """The same log, stored before some of its features were declared. This one takes its
        place and its key. A retry under a key changes nothing, and so replaces nothing."""
        earlier = self._earlier(stored) if self._key is None and log.features else None
        return earlier if earlier and self._gained(earlier, log) else None

    def repeated(self, stored: StoredUploads, log: ParsedLog | None = None) -> Receipt | None:
        """The receipt of the upload that this one repeats. Without the `log` as it was read, None
        may also mean that only reading it can tell."""
        if (earlier := self._earlier(stored)) is None:
            return None
        gained = self._gained(earlier, log)
        if gained and (log is None or self._key is None):
            return None
        [warnings] = warnings_of(stored, [earlier])
        if gained:
            warnings.append(
                f"Upload {earlier.id} was stored before {listed(gained, 5)} became a feature, and "
                "lacks that. To add it, withdraw the upload and send the log again."
            )
        remaining = stored.rows_by_dataset([earlier.id])[earlier.id]
        warnings += [
            f"This upload's lines for {name!r} were deleted with that dataset. To bring them "
            f"back, withdraw upload {earlier.id} and send the file again."
            for name in earlier.dataset_names
            if name not in remaining
        ]
        return Receipt(earlier.id, earlier.rows, True, warnings, earlier.summary(warnings))

    def described(
        self, stored: StoredUploads, log: ParsedLog, file: str | None = None
    ) -> tuple[UploadRecord, DryRun]:
        """What to keep of the log and what to answer, each still without a number."""
        summary = summarize(log)
        features = [each.name for each in log.features]
        record = UploadRecord(
            id=UNNUMBERED,
            idempotency_key=self._key,
            digest=self._digest.whole,
            options=self._meaning
            | found_in(self._digest.parts, counts_digest(log), summary, features),
            format=self._format.value,
            rows=log.rows,
            warnings=log.warnings,
            dataset_names=[part.dataset for part in log.parts],
            created_at=0.0,
            file=file and _shown(file),
        )
        outdated = self.outdated(stored, log)
        [warnings] = warnings_of(stored, [record], outdated.id if outdated else None)
        if outdated:
            gained = listed(self._gained(outdated, log), 5)
            warnings.append(f"This replaces upload {outdated.id}, the same log without {gained}.")
        return record, DryRun(log.rows, False, warnings, replace(summary, warnings=warnings))

    def dry_run(self, stored: StoredUploads, log: ParsedLog) -> Receipt | DryRun:
        """A duplicate has its receipt."""
        record, answer = self.described(stored, log)
        if repeated := self.repeated(stored, log):
            return replace(repeated, summary=replace(answer.summary, warnings=repeated.warnings))
        require_room_for_datasets(len({*stored.dataset_names(), *record.dataset_names}))
        return answer


def _shown(file: str) -> str:
    name = UNPRINTABLE.sub("\ufffd", file)
    return name if len(name) <= limits.LABEL_LENGTH else f"…{name[1 - limits.LABEL_LENGTH :]}"
