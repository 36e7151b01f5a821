"""The rule that makes each logged row count once, however often it is uploaded.

The copies of a row share an *origin*: the part and the position at which it was first stored.
Exactly one copy counts, normally the latest. When that copy is withdrawn, another takes its place.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import log2
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.app.catalog.stored_rows import (
    COUNTED,
    REDUNDANT,
    SUPERSEDED,
    PartChunks,
    States,
    by_part,
    unpack_origins,
    unpack_states,
)
from ctpsrl.domain.errors import Conflict
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Counts
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.ingest.parser.dataset_counter import DatasetCounter
from ctpsrl.ingest.parser.keys import ABSENT, Keys, KeyTable, combined
from ctpsrl.ingest.parser.read_log import LogPart
from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.stored.anonymise import has_erased_episodes, without_rows
from ctpsrl.ingest.uploads import matching
from ctpsrl.ingest.uploads.additions import RepeatedAdditions, read_additions
from ctpsrl.ingest.uploads.fingerprints import (
    Fingerprints,
    compared_columns,
    keeps_inferred,
    lasting_columns,
)
from ctpsrl.ingest.uploads.incoming import EVENT_FORMATS, IncomingUpload
from ctpsrl.ingest.uploads.matching import Evidence, Match
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.records import DatasetRow, PartRow
from ctpsrl_client.messages import Message, give

# Fewer rows than this are always new if they come as events or under a new idempotency key.
FEW_ROWS = 20


@dataclass(frozen=True)
class Recount:
    """The decisions of a part that count, their counts, and the packed states of its rows."""

    rows: int
    counts: Counts
    states: bytes

    @classmethod
    def of(cls, data: Iterable[bytes], states: States, problem: ProblemSpec) -> "Recount":
        counter = DatasetCounter(problem.shape)
        for rows in chunks.selected_rows(data, states == COUNTED):
            counter.add(rows)
        counts = rescaled(counter.counts(), problem.reward, problem.stored_reward)
        return cls(counter.totals["rows"], counts, zlib.compress(states.tobytes(), 1))

    def store(self, tx: Transaction, part_id: int) -> None:
        tx.uploads.recount(part_id, self.rows, self.counts, self.states)


@dataclass(frozen=True)
class DatasetUpdate:
    """Changes to which of a dataset's stored rows count, worked out from one revision of it."""

    dataset: DatasetRow
    removed: list[PartRow]
    recounts: dict[PartRow, Recount]

    @property
    def change(self) -> int:
        """The change in the dataset's number of decisions."""
        after = sum(recount.rows for recount in self.recounts.values())
        return after - sum(part.rows for part in (*self.removed, *self.recounts))

    def is_current(self, tx: Transaction) -> bool:
        """Return whether the dataset has since gained at most some single events."""
        then = self.dataset
        now = tx.datasets.of_problem(then.problem_id).get(then.name)
        if not now or now.id != then.id or now.shrunk_revision > then.revision:
            return False
        return all(map(_is_few_events, tx.uploads.parts(then.id, after=then.revision)))

    def apply(self, tx: Transaction) -> None:
        for part in self.removed:
            tx.datasets.detach(self.dataset.id, part)
        for part, recount in self.recounts.items():
            recount.store(tx, part.id)
            tx.datasets.resize(self.dataset.id, recount.rows - part.rows)


class DatasetEdit:
    """A draft of a `DatasetUpdate`, which holds no lock. `limit` keeps only the latest parts."""

    def __init__(
        self, storage: Storage, tx: Transaction, dataset: DatasetRow, limit: int | None = None
    ) -> None:
        self._storage, self.dataset = storage, dataset
        self.parts = tx.uploads.parts(dataset.id, limit=limit)
        revisions = range(self.parts[-1].revision if self.parts else 0, dataset.revision + 1)
        self._addresses = by_part(tx.uploads.chunk_addresses([dataset.id], revisions))
        self._packed_states = tx.uploads.row_states([dataset.id])
        self._new_states: dict[PartRow, States] = {}
        self._removed: list[PartRow] = []

    def chunks(self, part: PartRow) -> PartChunks:
        return PartChunks(self._storage, self._addresses[part.id])

    def states(self, part: PartRow) -> States:
        if part in self._new_states:
            return self._new_states[part]
        if packed := self._packed_states.get(part.id):
            return unpack_states(packed)
        return np.zeros(sum(map(chunks.row_count, self.chunks(part))), np.uint8)

    def origins(self, part: PartRow, size: int) -> Keys:
        with self._storage.read() as tx:
            packed = tx.uploads.origins(part.id)
        return unpack_origins(part.id, packed, size)

    def counted_parts(self) -> list[PartRow]:
        """Return the parts in which some row counts, newest first."""
        return [part for part in self.parts if part.rows or part in self._new_states]

    def set_states(self, part: PartRow, states: States) -> None:
        self._new_states[part] = states

    def remove(self, upload_ids: Collection[int]) -> None:
        """Remove some uploads. Each of their rows that another upload has too counts there."""
        gone = [part for part in self.parts if part.upload_id in upload_ids]
        self.parts = [part for part in self.parts if part.upload_id not in upload_ids]
        self._removed += gone
        others = [part for part in self.parts if part.id in self._packed_states]
        if not others or not any(part.rows for part in gone):
            return
        lost = np.concatenate([self._origins_in_state(part, COUNTED)[1] for part in gone])
        table, is_lost = KeyTable(lost), np.ones(len(lost), np.bool_)
        table.fill()
        for state in (SUPERSEDED, REDUNDANT):
            for part in others:
                rows, origins = self._origins_in_state(part, state)
                found = table.find(origins)
                is_heir = (found != ABSENT) & is_lost[found]
                if is_heir.any():
                    self.set_states(part, states := self.states(part))
                    states[rows[is_heir]], is_lost[found[is_heir]] = COUNTED, False

    def _origins_in_state(self, part: PartRow, state: int) -> tuple[NDArray[np.intp], Keys]:
        """Return the rows in some state, and hashes of their origins."""
        rows = np.flatnonzero((states := self.states(part)) == state)
        origins = self.origins(part, len(states))[rows] if len(rows) else np.empty(0, np.uint64)
        return rows, combined(origins, np.zeros_like(origins))

    def finish(self, problem: ProblemSpec) -> DatasetUpdate:
        """Count the parts that have changed, and return the changes to store."""
        changed = self._new_states.items()
        recounts = {
            part: Recount.of(self.chunks(part), states, problem) for part, states in changed
        }
        return DatasetUpdate(self.dataset, self._removed, recounts)


def _is_few_events(part: PartRow) -> bool:
    return part.format in EVENT_FORMATS and part.rows < FEW_ROWS


@dataclass
class NewRows:
    """The rows that an upload brings to one dataset, and which of them the dataset has already.

    `origins` is 0 for a row that is new. `holder` is the latest upload that has some of the rows.
    `salt` is that of the problem's erasures.
    """

    upload: IncomingUpload
    part: LogPart
    salt: str
    updated: int = 0
    holder: int | None = None
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        size, self._columns = 0, set[str]()
        for data in self.chunks():
            size += chunks.row_count(data)
            self._columns.update(chunks.column_names(data))
        if self.upload.parsed.guesses_time:
            # It may turn out to be the time of the export, which differs between copies of a row.
            self._columns.discard("time")
        self.origins, self.states = np.zeros(size, np.uint64), np.zeros(size, np.uint8)
        self._fingerprints: dict[frozenset[str], Fingerprints] = {}
        self._additions = RepeatedAdditions(self.part.chunks, size)

    def chunks(self) -> Iterable[bytes]:
        return map(Path.read_bytes, self.part.chunks)

    def packed_origins(self) -> bytes | None:
        if self.holder is None:
            return None
        # Differences compress well, because repeated rows mostly keep their order.
        steps = self.origins.copy()
        steps[1:] -= self.origins[:-1]
        packed: bytes = pa.compress(steps, "zstd", asbytes=True)
        return packed

    def find_in(
        self, stored: DatasetEdit, sharing_files: Collection[int], unrelated: Collection[int]
    ) -> None:
        """Find the rows that the dataset has already, and hide one copy of each.

        `sharing_files` are the uploads that had some of the same files, and `unrelated` are those
        that are known to have other decisions.

        Raises:
            Conflict: If it cannot be told whether some rows are new.
        """
        self._require_rows_kept(stored.dataset)
        parts = [part for part in stored.counted_parts() if part.upload_id not in unrelated]
        if self.upload.is_events and not (self.upload.options.if_exists or self.part.sampling_rate):
            # Events count as new unless they are recognised.
            parts = [part for part in parts if not part.sampling_rate]
        self._require_no_sample(parts)
        found: dict[PartRow, Match] = {}
        tentative = []

        def in_turn() -> Iterator[PartRow]:
            yield from parts
            # Once other uploads explain some rows, the rest may turn out to equal this upload.
            if self.holder and not self.origins.all():
                yield from [part for part in parts if found[part].evidence == Evidence.CONTAINED]

        for part in in_turn():
            # A coincidence is likelier among many uploads, and no explanation for a shared file.
            is_shared = part.upload_id in sharing_files
            prior_bits = 2 * matching.CERTAIN_BITS if is_shared else -log2(len(parts))
            match = self._compare(stored, part, prior_bits, Evidence.CERTAIN)
            found[part] = Match(match.evidence, doubt=match.doubt)
            if match.evidence == Evidence.FEW_IDS:
                tentative.append((part, prior_bits))

        evidence = {part: match.evidence for part, match in found.items()}
        if Evidence.REUSED_IDS in evidence.values():
            tentative, doubtful = [], [Evidence.AMBIGUOUS]
        else:
            doubtful = [Evidence.AMBIGUOUS, Evidence.FEW_IDS]
        for part, match in found.items():
            if match.doubt and match.evidence in doubtful:
                self._cannot_tell(f"upload {part.upload_id}", match.doubt)
        for part, prior_bits in tentative:
            self._compare(stored, part, prior_bits, Evidence.FEW_IDS)
        for part in parts:
            if evidence[part] == Evidence.CERTAIN:
                self._find_edited(stored, part)
        self._fingerprints.clear()
        self._check_contained(evidence)
        self.warnings += self._additions.finish()

    def _check_contained(self, evidence: dict[PartRow, Evidence]) -> None:
        """Refuse a log whose size suggests that it includes rows that could not be recognised."""
        tables = [part for part in evidence if part.rows > 1 and not _is_few_events(part)]
        contained = [part for part in tables if evidence[part] == Evidence.CONTAINED]
        short = [part for part in contained if part.rows < FEW_ROWS]
        unmatched = len(self.origins) - np.count_nonzero(self.origins)
        if self.holder and 0 < unmatched == sum(part.rows for part in short):
            doubt = "that upload is too short to be recognised, but would explain its other rows"
            self._cannot_tell(f"upload {short[0].upload_id}", doubt)
        # Without ids or order, a table that has grown looks just like a larger table of new rows.
        if contained == tables and 0 < sum(part.rows for part in tables) <= self.part.rows:
            names = {part.file for part in tables}
            self._cannot_tell(
                f"the dataset {self.part.dataset!r}",
                "every kind of row occurs at least as often in it as in that dataset",
                is_likely_new=bool(self.upload.file) and names.isdisjoint([None, self.upload.file]),
            )

    def _require_rows_kept(self, dataset: DatasetRow) -> None:
        """Refuse a log that may be the grown form of a dataset that has only counts."""
        may_repeat = self.part.rows >= dataset.rows and not self.upload.is_events
        if dataset.restored is not None and (may_repeat or self.upload.options.if_exists):
            raise Conflict(
                "ambiguous_repeat",
                Message(
                    "The dataset {name!r} came from a saved agent, which has only its counts, so "
                    "this log cannot be compared with it. If the rows are all new, {append}. "
                    "Otherwise delete the dataset, and upload all its rows.",
                    name=dataset.name,
                    append=give("if_exists", "append"),
                ),
            )

    def _require_no_sample(self, parts: Collection[PartRow]) -> None:
        """Refuse to compare logs if one has a sample, since its other rows cannot be recognised."""
        if parts and (self.part.sampling_rate or any(part.sampling_rate for part in parts)):
            raise Conflict(
                "ambiguous_repeat",
                Message(
                    "This log may repeat rows of the dataset {name!r}. That cannot be checked, "
                    "because {which} keeps only a sample of its rows and counts the others. If its "
                    "rows are all new, {append}. If it is the whole dataset as it is now, "
                    "{replace}.",
                    name=self.part.dataset,
                    which="the log" if self.part.sampling_rate else "the dataset",
                    append=give("if_exists", "append"),
                    replace=give("if_exists", "replace"),
                ),
            )

    def _compare(
        self, stored: DatasetEdit, part: PartRow, prior_bits: float, needed: Evidence
    ) -> Match:
        """Compare these rows with a stored part, and accept a match with the `needed` evidence."""
        columns = self._compared_columns(stored, part)
        new, states = self._hashed(columns), stored.states(part)
        old = Fingerprints.of(stored.chunks(part), len(states), columns, self._horizon)
        match = self._match(old, new, states == COUNTED, prior_bits)
        if match.evidence < needed or match.doubt or not match.size:
            return match

        # Its hashes take as much memory as the origins that follow.
        old = replace(old, ids=None, contents=np.empty(0, np.uint32))
        self._hide_copies(stored, part, old, new, match)
        return match

    @property
    def _horizon(self) -> int:
        return self.upload.problem.horizon

    def _compared_columns(self, stored: DatasetEdit, part: PartRow) -> frozenset[str]:
        present = chunks.column_names(next(iter(stored.chunks(part))))
        return compared_columns(present, self._columns, self._horizon)

    def _hashed(self, columns: frozenset[str]) -> Fingerprints:
        if columns not in self._fingerprints:
            self._fingerprints.clear()
            own = Fingerprints.of(self.chunks(), len(self.states), columns, self._horizon)
            self._fingerprints[columns] = own
        return self._fingerprints[columns]

    def _find_edited(self, stored: DatasetEdit, part: PartRow) -> None:
        """Find the rows of an overlapping part whose unit or features have changed since.

        That is safe only where the episode, with its step and time, identifies a row by itself.
        """
        compared, left = self._compared_columns(stored, part), stored.states(part) == COUNTED
        if "episode" not in compared or self.origins.all() or not left.any():
            return
        columns, remaining = lasting_columns(compared), chunks.filtered(stored.chunks(part), left)
        has_erased = bool(self.salt) and any(map(has_erased_episodes, remaining))
        if columns == compared and not has_erased:
            return
        new = self._hashed(columns)
        old = Fingerprints.of(stored.chunks(part), len(left), columns, self._horizon)
        if old.repeated_ids or new.repeated_ids:
            return
        match = matching.match_remaining(old, new, left, self.origins == 0)
        self._hide_copies(stored, part, old, new, match, are_edited=True)
        if not has_erased:
            return

        # An erased row may come again with no unit to recognise it by. Its name gives it away.
        is_free, is_erased = self.origins == 0, np.zeros(len(new), np.bool_)
        new = Fingerprints.of(self._anonymised(is_free), len(new), columns, self._horizon)
        match = matching.match_remaining(old, new, left, is_free)
        if match.size:
            is_erased[match.new] = True
            for path, data in zip(self.part.chunks, self._anonymised(is_erased), strict=True):
                path.write_bytes(data)
            self._fingerprints.clear()
            self._hide_copies(stored, part, old, new, match)

    def _anonymised(self, rows: NDArray[np.bool_]) -> Iterator[bytes]:
        """Yield the chunks as they would be if these rows were erased."""
        end = 0
        for data in self.chunks():
            start, end = end, end + chunks.row_count(data)
            new = without_rows(data, self.salt, rows[start:end])
            yield new.data if new else data

    def _hide_copies(
        self,
        stored: DatasetEdit,
        part: PartRow,
        old: Fingerprints,
        new: Fingerprints,
        match: Match,
        are_edited: bool = False,
    ) -> None:
        """Let one row of each matched pair count."""
        details, rewards, states = old.details, old.rewards.view(np.uint32), stored.states(part)
        self.holder, origins = self.holder or part.upload_id, stored.origins(part, len(states))
        additions = read_additions(stored.chunks(part), len(states))
        for in_old, in_new in match.in_blocks():
            # The later copy counts, unless it says less or the earlier copy is hidden anyway.
            gain = new.details[in_new].astype(np.int32) - details[in_old]
            differs = (gain > 0) | (new.rewards.view(np.uint32)[in_new] != rewards[in_old])
            has_additions = self._additions.differ(additions, in_old, in_new)
            differs |= has_additions
            before, after = old.inferred[in_old], new.inferred[in_new]
            wins = (gain >= 0) & (differs | keeps_inferred(before, after))
            wins &= states[in_old] == COUNTED
            self._additions.inherit(additions, in_old, in_new, has_additions & (gain < 0))
            differs |= before != after
            weights = 1 if new.counts is None else new.counts[in_new]
            self.updated += int(np.sum(weights * (wins & (differs | are_edited))))
            self.origins[in_new] = origins[in_old]
            self.states[in_new] = np.where(wins, np.uint8(COUNTED), np.uint8(REDUNDANT))
            if wins.any():
                states[in_old] = np.where(wins, np.uint8(SUPERSEDED), states[in_old])
                stored.set_states(part, states)

    def _match(
        self, old: Fingerprints, new: Fingerprints, counted: NDArray[np.bool_], prior_bits: float
    ) -> Match:
        """Match the rows that count in a stored part with those that are still unmatched here."""
        is_merge = self.upload.options.if_exists == "merge"
        ordered = matching.match_in_order(old, new, prior_bits)
        if ordered.evidence == Evidence.CERTAIN:
            is_free = self.origins[ordered.new] == 0
            if is_free.all():
                return ordered
            if is_free[counted[ordered.old]].all():
                in_old, in_new = (np.r_[run][is_free] for run in (ordered.old, ordered.new))
                return Match(Evidence.CERTAIN, in_old, in_new)
            ordered = Match(Evidence.NONE)

        def among(rows: Fingerprints) -> Match:
            if is_merge:
                return matching.merge(old, rows)
            return matching.match_in_any_order(old, rows, prior_bits)

        old = old if counted.all() else old[counted]
        match = among(new) if len(old) else Match(Evidence.NONE)
        may_be_the_rest = match.evidence == Evidence.CONTAINED and self.holder
        if may_be_the_rest or self.origins[match.new].any():
            free = np.flatnonzero(self.origins == 0)
            match = among(new[free]) if len(free) else Match(Evidence.NONE)
            match = match._replace(new=free[match.new])
        if not counted.all():
            match = match._replace(old=np.flatnonzero(counted)[match.old])
        if not match.size:
            return max(match, ordered, key=lambda each: each.evidence)
        return match

    def _cannot_tell(self, other: str, doubt: str, is_likely_new: bool = False) -> None:
        if self.upload.options.if_exists == "merge":
            return
        message = Message(
            "This log may repeat rows of {other}: {doubt}. If its rows are all new, {append}. If "
            "it is the whole dataset as it is now, {replace}. If it overlaps the dataset, "
            "{merge}. A column with an id for each decision also settles this: {ids}.",
            code="ambiguous_repeat",
            other=other,
            doubt=doubt,
            append=give("if_exists", "append"),
            replace=give("if_exists", "replace"),
            merge=give("if_exists", "merge"),
            ids=give("map", "episode", ...),
        )
        if not (is_likely_new or self.upload.is_events):
            raise Conflict("ambiguous_repeat", message)
        self.warnings = [
            Message(
                "This log counts as new rows, although {doubt}. If it repeats rows of {other}, "
                "withdraw it, upload it again and {merge}.",
                code="possible_repeat",
                doubt=doubt.replace("that upload", other).replace("that dataset", other),
                other=other,
                merge=give("if_exists", "merge"),
            )
        ]
