"""How a log stands to what the problem holds: a repeat, a longer export, or a newcomer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from ctpsrl.domain.declaration import DatasetChange
from ctpsrl.domain.errors import Conflict
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.columns import meaning_of
from ctpsrl.ingest.importer.destination import StoredProblem, StoredUpload
from ctpsrl.ingest.importer.names import former_dataset_name
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.previews import features_in
from ctpsrl.ingest.validation_errors import counted, listed
from ctpsrl_client.messages import Message, Operation, Option, give


@dataclass(frozen=True)
class History:
    """The earlier uploads that have a log's files.

    `repeated` is the log itself. `replaced` hold only decisions that it gives to the same datasets,
    so they go when it is stored. Of those, `rewarded_otherwise` had another log of rewards, which
    goes with them. `overlapping` would count beside it.
    `outdated` is the log itself without some features that it has, and storing it withdraws that.
    """

    repeated: StoredUpload | None = None
    replaced: Sequence[StoredUpload] = ()
    overlapping: Sequence[StoredUpload] = ()
    rewarded_otherwise: Sequence[StoredUpload] = ()
    is_part_of_repeated: bool = False
    outdated: StoredUpload | None = None

    def decisions_in(self, dataset: str) -> int:
        own = [*filter(None, [self.repeated, self.outdated]), *self.replaced]
        return sum(upload.datasets.get(dataset, 0) for upload in own)

    def notes(self) -> Iterator[str]:
        if self.repeated:
            how = "within" if self.is_part_of_repeated else "as"
            yield f"It is stored already, {how} upload {self.repeated.upload}, and counts once."
        if self.outdated:
            yield f"It replaces upload {self.outdated.upload}, which lacks some of its features."
        if self.replaced:
            yield f"It has all the lines of {_numbered(self.replaced)}, which it replaces."

    def warnings(self) -> Iterator[str]:
        if self.rewarded_otherwise:
            yield (
                f"The rewards of {_numbered(self.rewarded_otherwise)} came from other files, and "
                "are not kept. Unless the rewards given now include them, import it again and "
                + Message("{fix} for the earlier files as well.", fix=give("rewards"))
            )
        if self.overlapping and not self.repeated:
            datasets = listed({name for each in self.overlapping for name in each.datasets}, 4)
            yield (
                f"It has lines that are stored already, by {_numbered(self.overlapping)} in "
                f"{datasets}. They would count twice. Unless you mean that, withdraw those first, "
                + _how_to_withdraw("PROBLEM", self.overlapping)
            )


def _how_to_withdraw(problem: str, uploads: Sequence[StoredUpload]) -> str:
    how = Operation("withdraw_upload", problem=problem, upload=uploads[0].upload)
    return Message("{how}.", code="counted_twice", how=how)


def _numbered(uploads: Sequence[StoredUpload]) -> str:
    numbers = ", ".join(str(each.upload) for each in uploads[:5]) + ", …" * (len(uploads) > 5)
    return f"upload{'s' * (len(uploads) > 1)} {numbers}"


def under_former_name(log: OpenLog, stored: StoredProblem | None) -> OpenLog:
    """A file that version 0.1.0 stored, and named otherwise, is still a repeat."""
    former = former_dataset_name(log.files.paths[0].name)
    if not log.is_named_by_file or not stored or former == log.options.dataset:
        return log
    for upload in stored.uploads:
        if former in upload.datasets and upload.digest == log.digests.given(()).whole:
            return replace(log, options=replace(log.options, dataset=former))
    return log


def with_history(log: OpenLog, stored: StoredProblem | None) -> tuple[OpenLog, History]:
    """An export that keeps only its latest parts shares some with earlier ones: those go."""
    history, meaning = _history_of(log, stored), meaning_of(log.options)
    alike = [each for each in history.overlapping if each.meaning == meaning]
    if not stored or not alike or history.repeated:
        return log, history
    parts, digest = log.unpacked.parts, log.digests.given(())
    known: set[int] = set()
    for upload in alike:
        held, own = set(upload.parts), log.digests.given(upload.features).each
        known.update(place for place, each in enumerate(own) if each in held)
    new = [place for place in range(len(parts)) if place not in known]
    if {digest.each[place] for place in new}.isdisjoint(digest.parts or [digest.whole]):
        return log, History(alike[0], is_part_of_repeated=True)
    if log.options.rewards or stored.definition.horizon > 1:
        raise Conflict(
            "parts_stored_already",
            f"{log.files.name}: {counted(len(parts) - len(new), 'file')} of it came with "
            f"{_numbered(alike)}, and episodes or rewards may run from those into the others. "
            "Import all the files together, those of the earlier uploads too, or only new ones.",
        )
    rest = replace(log.unpacked, parts=tuple(parts[place] for place in new))
    log = replace(log, unpacked=rest, stored_parts=len(parts) - len(new))
    return log, _history_of(log, stored)


def _history_of(log: OpenLog, stored: StoredProblem | None) -> History:
    if not stored or not stored.uploads:
        return History()
    meaning = meaning_of(log.options)
    repeated, replaced, overlapping = None, [], []
    for upload in stored.uploads:
        digest = log.digests.given(upload.features)
        files = digest.files
        if files.isdisjoint({upload.digest, *upload.parts}):
            continue
        is_same = (upload.digest, upload.meaning) == (digest.whole, meaning)
        is_within = files.issuperset(upload.parts or [upload.digest])
        if is_same:
            repeated = repeated or upload
        elif is_within and _reads_same_decisions(upload.meaning, meaning):
            replaced.append(upload)
        else:
            overlapping.append(upload)
    rewards = meaning.get("rewards")
    otherwise = [each for each in replaced if each.meaning.get("rewards", rewards) != rewards]
    return History(repeated, replaced, overlapping, otherwise)


def _reads_same_decisions(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> bool:
    """Two columns of counts, as in a table with one for each segment, count other decisions."""
    counts = [each["mapping"].get(Field.COUNT) for each in (earlier, later)]
    counts_others = all(counts) and counts[0] != counts[1]
    return not counts_others and _decisions_read(earlier) == _decisions_read(later)


def given_features(history: History, log: OpenLog, problem: ProblemSpec) -> History:
    """A repeat is none if it has columns for features that were declared since."""
    if earlier := history.repeated:
        unread = [each for each in problem.features if each.name not in earlier.features]
        if unread and features_in(log.unpacked, log.options, tuple(unread)):
            return replace(history, repeated=None, outdated=earlier)
    return history


def _decisions_read(meaning: Mapping[str, Any]) -> tuple[object, ...]:
    """Other options, such as a warning advises, only read the same decisions better."""
    return meaning["dataset"], *map(meaning["mapping"].get, (Field.ACTION, Field.DATASET))


def joining(
    log: OpenLog,
    datasets: Collection[str],
    history: History,
    stored: StoredProblem | None,
    declared: DatasetChange,
) -> Iterator[str]:
    """Warnings for a log whose datasets hold other lines."""
    confounded = declared.confounded
    if stored and not (log.is_named_by_file or history.repeated or log.stored_parts):
        yield from _namesakes(log, datasets, history, stored)
    for name in datasets:
        if not stored or not (dataset := stored.datasets.get(name)):
            continue
        others = dataset.decisions - history.decisions_in(name)
        held = counted(others, "other decision")
        is_redeclared = confounded not in (None, dataset.confounded)
        is_limited = dataset.confounded and (declared.gamma or inf) < (dataset.gamma or inf)
        # Taking back a declaration only widens the bounds, and a repeat joins nothing.
        if history.repeated and not (is_limited or (is_redeclared and dataset.confounded)):
            continue
        if log.is_named_by_file and others and (is_redeclared or is_limited):
            kind = "of limited bias" if is_limited else kind_of(not dataset.confounded)
            raise Conflict(
                "dataset_named_by_file",
                f"By its name alone it would join the dataset {name!r}, and declare the {held} "
                f"there {kind} too. "
                + Message(
                    "{own} for a dataset of its own or, if one policy made them all, {same}.",
                    own=give("dataset", ...),
                    same=Option("dataset", name),
                ),
            )
        inherits = not dataset.confounded and confounded is None and not history.replaced
        if log.is_named_by_file and (others or inherits) and not log.stored_parts:
            risk = " and is unconfounded, so its lines count as randomised" * inherits
            yield (
                f"By its name alone it joins the dataset {name!r}, which has {held}{risk}. "
                + Message(
                    "If another policy made it, {fix}. If it is a later export of the same "
                    "lines, withdraw the earlier upload.",
                    code="dataset_named_by_file",
                    fix=give("dataset", ...),
                )
            )
        elif others and is_redeclared and dataset.confounded:
            yield f"The {held} in the dataset {name!r} will count as randomised too."
        elif others and is_limited:
            yield f"The {held} in the dataset {name!r} will have this gamma too."


def _namesakes(
    log: OpenLog, datasets: Collection[str], history: History, stored: StoredProblem
) -> Iterator[str]:
    """A file that has grown, or a folder written anew, has other bytes and the same lines."""
    known = {each.upload for each in (*history.replaced, *history.overlapping)}
    namesakes = [
        each
        for each in stored.uploads
        if each.file == log.files.stored_name
        and each.upload not in known
        and not each.datasets.keys().isdisjoint(datasets)
    ]
    if namesakes:
        yield (
            f"A log of this name, with other contents, is stored already: {_numbered(namesakes)}. "
            "If this is a later export of the same lines, they would count twice: withdraw what "
            "was stored before, " + _how_to_withdraw(stored.name, namesakes)
        )


def kind_of(confounded: bool) -> str:
    return "confounded" if confounded else "unconfounded"
