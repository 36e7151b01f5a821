"""Work out what storing a log will do. This only reads, so it can run in a worker process."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ctpsrl.app.catalog.repeats import FEW_ROWS, DatasetEdit, DatasetUpdate, NewRows, Recount
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import require_room_for_datasets
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.tombstones import Tombstones
from ctpsrl.ingest import LogPart
from ctpsrl.ingest.stored.anonymise import anonymised
from ctpsrl.ingest.uploads.incoming import IncomingUpload, duplicate_of
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadRecord
from ctpsrl.ingest.uploads.summary import summarize
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import DatasetRow, ProblemRow
from ctpsrl_client.messages import Message, Operation, give

# A log is compared again, up to this many times, if one of its customers is erased meanwhile.
_COMPARISONS = 3


@dataclass(frozen=True)
class PlannedPart:
    """A log's rows for one dataset. `recount` is set if some of them do not count."""

    part: LogPart
    origins: bytes | None
    recount: Recount | None


@dataclass(frozen=True)
class UploadPlan:
    """The result that an upload will have, and the changes to store if it is no duplicate.

    `updates` has each dataset that the log was compared with, or None if that did not exist.
    """

    incoming: IncomingUpload
    result: Receipt | DryRun
    key: str | None = None
    related: Sequence[UploadRecord] = ()
    parts: Sequence[PlannedPart] = ()
    updates: dict[str, DatasetUpdate | None] = field(default_factory=dict)
    learned_by: str | None = None
    # The rows have been checked against the tombstones up to this one.
    last_tombstone: int = 0

    def is_current(self, tx: Transaction, problem_id: int) -> bool:
        """Return whether nothing that the plan depends on has changed since it was made."""
        retried, related = _earlier_uploads(tx, problem_id, self.incoming)
        datasets = tx.datasets.of_problem(problem_id)
        return (
            not retried
            and {each.id for each in related} <= {each.id for each in self.related}
            and all(
                update.is_current(tx) if update else name not in datasets
                for name, update in self.updates.items()
            )
        )


def plan_upload(context: Context, problem: ProblemRow, incoming: IncomingUpload) -> UploadPlan:
    """Compare a log with what is stored: by its idempotency key, its files, and then its rows."""
    if_exists = incoming.options.if_exists
    with context.storage.read() as tx:
        retried, related = _earlier_uploads(tx, problem.id, incoming)
        kept = tx.uploads.rows_by_dataset([each.id for each in related])
    if retried:
        return UploadPlan(incoming, duplicate_of(retried))
    for earlier in related if incoming.key is None and if_exists != "replace" else ():
        is_whole = len(kept[earlier.id]) == len(earlier.dataset_names)
        if is_whole and incoming.is_repeat_of(earlier) and not incoming.adds_to(earlier):
            return UploadPlan(incoming, duplicate_of(earlier))

    # An erased row matches its stored copy only if both have been anonymised.
    erased, _ = _anonymise(context, problem, incoming, 0)
    for _ in range(_COMPARISONS):
        plan = _compare_rows(context, problem, incoming, related, erased.salt)
        erased, has_changed = _anonymise(context, problem, incoming, erased.last)
        if not has_changed:
            break
    return replace(plan, last_tombstone=erased.last)


def _anonymise(
    context: Context, problem: ProblemRow, incoming: IncomingUpload, last: int
) -> tuple[Tombstones, bool]:
    """Apply the tombstones after `last`. Return them, and whether any row changed."""
    paths, has_changed = [path for part in incoming.parsed.parts for path in part.chunks], False
    with context.storage.read() as tx:
        erased = tx.erasures.since(problem.id, last)
    for path in paths if erased else ():
        if new := anonymised(path.read_bytes(), erased):
            path.write_bytes(new.data)
            has_changed = True
    return erased, has_changed


def _compare_rows(
    context: Context,
    problem: ProblemRow,
    incoming: IncomingUpload,
    related: list[UploadRecord],
    salt: str,
) -> UploadPlan:
    log, if_exists = incoming.parsed, incoming.options.if_exists
    new_rows = {part.dataset: NewRows(incoming, part, salt) for part in log.parts}
    size = sum(len(each.origins) for each in new_rows.values())
    is_few = size < FEW_ROWS and (incoming.is_events or incoming.key is not None)
    compared = [] if if_exists == "append" or (is_few and not if_exists) else list(new_rows)
    # Events come often, so the work spent on them is kept in proportion to their number.
    limit = size if incoming.is_events and not if_exists else None
    with context.storage.read() as tx:
        row, datasets = tx.problems.require(problem.name), tx.datasets.of_problem(problem.id)
        spec = context.catalog.problem(tx, row.id, row.revision)
        edits = {
            name: DatasetEdit(context.storage, tx, datasets[name], limit)
            for name in compared
            if name in datasets
        }
        agents = tx.agents.of_problem(problem.id) if _has_marks(incoming, datasets) else []
    require_room_for_datasets(len({*datasets, *new_rows}))

    included = [each for each in related if compared and incoming.includes(each)]
    sharing = {e.id for e in related if len(e.dataset_names) == 1 and incoming.shared_files(e)}
    unrelated = {each.id for each in related if incoming.reads_other_decisions(each)}
    updates: dict[str, DatasetUpdate | None] = dict.fromkeys(compared)
    marks = {agent.mark: agent.name for agent in agents}
    parts, already_held, replaced = [], 0, set[int]()
    for name, new in new_rows.items():
        recount, held = None, 0
        if edit := edits.get(name):
            everything = {part.upload_id for part in edit.parts}
            edit.remove(everything if if_exists == "replace" else {each.id for each in included})
            new.find_in(edit, sharing, unrelated)
            update = updates[name] = edit.finish(spec)
            recount = Recount.of(new.chunks(), new.states, spec) if new.states.any() else None
            held = new.part.rows - (recount or new.part).rows - update.change
            replaced.update(part.upload_id for part in update.removed)
        if name in datasets and datasets[name].rows > held:
            _require_same_learners(datasets[name], log.learned_by, marks)
        already_held += 0 if if_exists == "replace" else min(max(held, 0), new.part.rows)
        parts.append(PlannedPart(new.part, new.packed_origins(), recount))

    found = list(new_rows.values())
    warnings = [
        *_in_other_dataset(problem, incoming, related),
        *(warning for new in found for warning in new.warnings),
        *log.warnings,
    ]
    updated, summary = sum(new.updated for new in found), replace(summarize(log), warnings=warnings)
    if not (updated or replaced) and all(new.origins.all() for new in found):
        holder = max(new.holder or 0 for new in found)
        return UploadPlan(
            incoming, Receipt(log.rows, log.rows, 0, [], True, warnings, summary, holder)
        )
    result = DryRun(log.rows, already_held, updated, sorted(replaced), False, warnings, summary)
    # A log that only gains features keeps its key, so that a late retry still counts once.
    keys = (each.idempotency_key for each in included if incoming.equals(each))
    learned_by = " ".join(sorted(log.learned_by.intersection(marks))) or None
    key = incoming.key or next(keys, None)
    return UploadPlan(incoming, result, key, related, parts, updates, learned_by)


def _earlier_uploads(
    tx: Transaction, problem_id: int, incoming: IncomingUpload
) -> tuple[UploadRecord | None, list[UploadRecord]]:
    """Return the upload with the same idempotency key, and those that had any of the same files."""
    retried = None if incoming.key is None else tx.uploads.with_key(problem_id, incoming.key)
    if retried and not incoming.equals(retried):
        raise Invalid(
            "idempotency_key_reused",
            f"Upload {retried.id} has this idempotency key, but other contents or options. "
            "Use a new key, or withdraw that upload.",
        )
    digests = incoming.digests.ever(incoming.problem.feature_names)
    return retried, [] if incoming.is_events else tx.uploads.with_files(problem_id, digests)


def _has_marks(incoming: IncomingUpload, datasets: dict[str, DatasetRow]) -> bool:
    return bool(incoming.parsed.learned_by) or any(each.learned_by for each in datasets.values())


def _require_same_learners(
    dataset: DatasetRow, learned_by: frozenset[str], agents: dict[str, str]
) -> None:
    """Keep an agent's own decisions apart from other rows, since it skips their whole dataset."""
    stored = (dataset.learned_by or "").split()
    if differing := learned_by.symmetric_difference(stored).intersection(agents):
        raise Conflict(
            "own_decisions",
            Message(
                "The dataset {dataset!r} would mix other rows with decisions that the agent "
                "{agent!r} has already learned from. {fix} to keep them apart.",
                dataset=dataset.name,
                agent=agents[min(differing)],
                fix=give("dataset", ...),
            ),
        )


def _in_other_dataset(
    problem: ProblemRow, incoming: IncomingUpload, related: Sequence[UploadRecord]
) -> list[str]:
    """Warn about a log that another dataset has too. Only the user knows which one is right."""
    names = {part.dataset for part in incoming.parsed.parts}
    for each in related:
        is_same_log = each.digest == incoming.digests.given(each.features).whole
        if is_same_log and names.isdisjoint(each.dataset_names):
            warning = Message(
                "This log is also stored as upload {upload}, in the dataset {name!r}, so its rows "
                "count twice. Unless you meant that, withdraw one {how}.",
                code="counted_twice",
                upload=each.id,
                name=each.dataset_names[0],
                how=Operation("withdraw_upload", problem=problem.name, upload=each.id),
            )
            return [warning]
    return []
