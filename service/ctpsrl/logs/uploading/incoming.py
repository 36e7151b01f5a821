"""A log on its way in, and what its sender is told."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ctpsrl import limits
from ctpsrl.declaration import require_room_for_datasets
from ctpsrl.errors import Invalid
from ctpsrl.logs.columns import Wanted, meaning_of
from ctpsrl.logs.digests import counts_digest, digest_of
from ctpsrl.logs.formats.unpacking import Log, unpack
from ctpsrl.logs.importing.summary import summarize
from ctpsrl.logs.options import ReadOptions
from ctpsrl.logs.parsing.reading import ParsedLog, read_log
from ctpsrl.logs.uploading.overlaps import EVENT_FORMATS, warnings_of
from ctpsrl.logs.uploading.records import (
    UNNUMBERED,
    DryRun,
    LogSummary,
    Receipt,
    StoredUploads,
    UploadRecord,
    found_in,
)
from ctpsrl.problem import UNPRINTABLE, Definition


class Incoming:
    """Making one unpacks the log, and `read` parses it. Neither looks at what is stored."""

    def __init__(
        self, log: Log, problem: Definition, options: ReadOptions, key: str | None, scratch: Path
    ) -> None:
        wanted = Wanted.of(options, needs_observation=len(problem.observations) > 1)
        unpacked = unpack(log, options, scratch, wanted)
        self.read = partial(read_log, unpacked, problem, options, scratch)
        self._problem, self._key, self._format = problem, key, unpacked.format
        # Only the sender can say so: JSON that came as a file is a log like any other.
        self._is_events = options.format in EVENT_FORMATS
        self._digest, self._meaning = digest_of(unpacked, options, scratch), meaning_of(options)

    def repeated(self, stored: StoredUploads) -> Receipt | None:
        """The receipt of the upload that this one repeats."""
        earlier = None
        if self._key is not None:
            earlier = stored.with_key(self._key)
        elif not self._is_events:
            same = stored.with_digests([self._digest.whole])
            earlier = next((each for each in same if each.meaning == self._meaning), None)
        if earlier is None:
            return None
        if (earlier.digest, earlier.meaning) != (self._digest.whole, self._meaning):
            raise Invalid(
                "idempotency_key_reused",
                f"Upload {earlier.id} has this Idempotency-Key with another body or other "
                "options. Use a new key, or withdraw that upload.",
            )
        [warnings] = warnings_of(stored, [earlier])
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
        summary = LogSummary(**vars(summarize(log, self._problem)))
        record = UploadRecord(
            id=UNNUMBERED,
            idempotency_key=self._key,
            digest=self._digest.whole,
            options=self._meaning | found_in(self._digest.parts, counts_digest(log), summary),
            format=self._format.value,
            rows=log.rows,
            warnings=log.warnings,
            dataset_names=[part.dataset for part in log.parts],
            created_at=0.0,
            file=file and _shown(file),
        )
        [warnings] = warnings_of(stored, [record])
        return record, DryRun(log.rows, False, warnings, replace(summary, warnings=warnings))

    def dry_run(self, stored: StoredUploads, log: ParsedLog) -> Receipt | DryRun:
        """A duplicate has its receipt."""
        record, answer = self.described(stored, log)
        if repeated := self.repeated(stored):
            return replace(repeated, summary=replace(answer.summary, warnings=repeated.warnings))
        require_room_for_datasets(len({*stored.dataset_names(), *record.dataset_names}))
        return answer


def _shown(file: str) -> str:
    name = UNPRINTABLE.sub("\ufffd", file)
    return name if len(name) <= limits.LABEL_LENGTH else f"…{name[1 - limits.LABEL_LENGTH :]}"
