"""A log that is being uploaded, and how its files relate to those of earlier uploads."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ctpsrl.domain import limits
from ctpsrl.domain.problem import UNPRINTABLE, ProblemSpec
from ctpsrl.ingest.columns import Wanted, meaning_of
from ctpsrl.ingest.formats.unpack import Log, unpack
from ctpsrl.ingest.options import Field, Format, ReadOptions
from ctpsrl.ingest.parser.read_log import ParsedLog, read_log
from ctpsrl.ingest.uploads.digests import Digests
from ctpsrl.ingest.uploads.records import Receipt, UploadRecord
from ctpsrl.ingest.uploads.summary import LogSummary, summarize
from ctpsrl_client.fields import INFERRED

# A body that is sent as JSON may hold events, and two equal events are still two.
EVENT_FORMATS = (Format.JSON, Format.NDJSON)
# The key in a stored summary for each field's column, in the log's own spelling.
SPELLED_COLUMNS = "columns"
# A summary is stored so that a retry gets the same receipt, unless it would slow down listings.
_ACTIONS_IN_A_STORED_SUMMARY = 1_000
_SUMMARY = TypeAdapter(LogSummary)
# The key under which it lists the inferred fields. An upload without it was not searched for them.
_INFERRED = "inferred"
_METRICS = "metrics"


class IncomingUpload:
    """An unpacked log. `file` is the name to list it under, and `key` its idempotency key."""

    def __init__(
        self,
        log: Log,
        problem: ProblemSpec,
        options: ReadOptions,
        scratch: Path,
        key: str | None = None,
        file: str | None = None,
    ) -> None:
        wanted = Wanted.of(options, needs_observation=len(problem.observations) > 1)
        self._unpacked, self._scratch = unpack(log, options, scratch, wanted), scratch
        self.problem, self.options, self.key = problem, options, key
        self.file = file and _printable_name(file)
        self.is_events = options.format in EVENT_FORMATS
        self.digests, self._meaning = Digests(self._unpacked.parts, options), meaning_of(options)

    @cached_property
    def parsed(self) -> ParsedLog:
        return read_log(self._unpacked, self.problem, self.options, self._scratch)

    def equals(self, earlier: UploadRecord) -> bool:
        """Return whether an earlier upload had the same files and options."""
        digest = self.digests.given(earlier.features).whole
        return (earlier.digest, earlier.options) == (digest, self._meaning)

    def is_repeat_of(self, earlier: UploadRecord) -> bool:
        """Return whether it equals an earlier upload, except that it may map fewer candidates."""
        mapping, own = dict(earlier.options["mapping"]), self._meaning["mapping"]
        if set(own.get(Field.CANDIDATE, ())) <= set(mapping.pop(Field.CANDIDATE, ())):
            mapping |= {name: own[name] for name in own.keys() & {Field.CANDIDATE.value}}
            earlier = replace(earlier, options={**earlier.options, "mapping": mapping})
        return self.equals(earlier)

    def adds_to(self, earlier: UploadRecord) -> bool:
        """Return whether an equal upload lacks a feature, metric or field that is read now."""
        if _INFERRED not in (earlier.summary or {}) and (self._stored_summary or {}).get(_INFERRED):
            return True
        unmeasured = set(self.problem.metric_names) - {*(earlier.summary or {}).get(_METRICS, ())}
        if unmeasured and unmeasured.intersection(self.parsed.metrics):
            return True
        lacking = set(self.problem.feature_names).difference(earlier.features)
        return bool(lacking) and any(each.name in lacking for each in self.parsed.features)

    def reads_other_decisions(self, earlier: UploadRecord) -> bool:
        """Return whether an earlier upload read another column of actions or of counts.

        A table may have such a column for each segment. All the other options only change how the
        same decisions are read.
        """
        mappings = [options["mapping"] for options in (earlier.options, self._meaning)]
        actions, counts = ([m.get(name) for m in mappings] for name in (Field.ACTION, Field.COUNT))
        return actions[0] != actions[1] or (all(counts) and counts[0] != counts[1])

    def shared_files(self, earlier: UploadRecord) -> int:
        """Count the files from which an earlier upload gave the same decisions to a dataset."""
        both = earlier.options, self._meaning
        old, new = ((each["dataset"], each["mapping"].get(Field.DATASET)) for each in both)
        if old != new or self.reads_other_decisions(earlier):
            return 0
        own = self.digests.given(earlier.features).files
        return (Counter(own) & Counter(earlier.files)).total()

    def includes(self, earlier: UploadRecord) -> bool:
        """Return whether this log has all the files of an earlier upload, and all its rewards."""
        rewards = self._meaning.get("rewards")
        has_rewards = earlier.options.get("rewards", rewards) == rewards
        return has_rewards and self.shared_files(earlier) == len(earlier.files)

    @property
    def _stored_summary(self) -> dict[str, Any] | None:
        summary = replace(summarize(self.parsed), warnings=[])
        if sum(len(each.actions) for each in summary.datasets) > _ACTIONS_IN_A_STORED_SUMMARY:
            return None
        inferred = [field.value for field in INFERRED if field in self.parsed.columns]
        inferred += [Field.TIME.value] * self.parsed.guesses_time
        spelling = {
            SPELLED_COLUMNS: {str(field): name for field, name in self.parsed.columns.items()}
        }
        found = {_INFERRED: inferred, _METRICS: self.parsed.metrics}
        return {**_SUMMARY.dump_python(summary), **found, **spelling}

    def record(self) -> UploadRecord:
        """Return what to store about this log. The storage assigns the id and the time."""
        log, digest = self.parsed, self.digests.given(self.problem.feature_names)
        return UploadRecord(
            id=0,
            idempotency_key=self.key,
            digest=digest.whole,
            parts=digest.parts or None,
            options=self._meaning,
            format=self._unpacked.format.value,
            rows=log.rows,
            already_held=0,
            warnings=log.warnings,
            dataset_names=[part.dataset for part in log.parts],
            features=[each.name for each in log.features],
            summary=self._stored_summary,
            created_at=0.0,
            file=self.file,
        )


def duplicate_of(earlier: UploadRecord) -> Receipt:
    """Return the receipt for a log that equals an earlier upload."""
    rows, warnings = earlier.rows, earlier.warnings
    summary = None
    if earlier.summary:
        summary = replace(_SUMMARY.validate_python(earlier.summary), warnings=warnings)
    return Receipt(rows, rows, 0, [], True, warnings, summary, earlier.id)


def _printable_name(file: str) -> str:
    name = UNPRINTABLE.sub("\ufffd", file)
    return name if len(name) <= limits.LABEL_LENGTH else f"…{name[1 - limits.LABEL_LENGTH :]}"
