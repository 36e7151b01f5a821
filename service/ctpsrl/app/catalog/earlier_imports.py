"""Recall how a log was imported before, so that it goes to the same place when it comes again."""

from collections.abc import Iterator
from typing import Any

from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Conflict
from ctpsrl.ingest.columns import meaning_of
from ctpsrl.ingest.importer.file_groups import LogFiles
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.ingest.uploads.digests import Digests
from ctpsrl.ingest.uploads.records import UploadRecord
from ctpsrl_client.messages import Message, give

_UPLOADS_RECALLED = 200
_CHOICES = {
    "mapping": "the columns",
    "missing_reward": "what an empty reward means",
    "last_row_terminates": "where episodes end",
    "header_line": "the line of the column names",
}


def _namesakes(uploads: list[UploadRecord], log: LogFiles) -> Iterator[UploadRecord]:
    name = log.name.rpartition("/")[2]
    return (each for each in uploads if each.file and each.file.rpartition("/")[2] == name)


def options_last_used(context: Context, problem: str, log: LogFiles) -> dict[str, Any]:
    """Return the options of the latest upload with this name, or else the latest mapping."""
    with context.storage.read() as tx:
        recent = tx.uploads.latest(tx.problems.require(problem).id, _UPLOADS_RECALLED)
    for upload in _namesakes(recent, log):
        return upload.options
    return {"mapping": next(filter(None, (upload.options["mapping"] for upload in recent)), {})}


def dataset_last_used(context: Context, problem: str, log: OpenLog) -> str | None:
    """Return the dataset of the latest upload with any of these files, or else with this name.

    Raises:
        Conflict: If that upload was read differently, since the log would then replace its rows.
    """
    digests = Digests(log.unpacked.parts, log.options)
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        features = context.catalog.problem(tx, row.id, row.revision).feature_names
        sharing = tx.uploads.with_files(row.id, digests.ever(features))
        recent = tx.uploads.latest(row.id, _UPLOADS_RECALLED)
    sharing.sort(key=lambda each: -each.id)
    related = *_namesakes(sharing, log.files), *sharing, *_namesakes(recent, log.files)
    if not (earlier := next((each for each in related if each.options["dataset"]), None)):
        return None
    dataset, meaning = str(earlier.options["dataset"]), meaning_of(log.options)
    if changed := [
        w for key, w in _CHOICES.items() if earlier.options.get(key) != meaning.get(key)
    ]:
        raise Conflict(
            "read_differently",
            Message(
                "Upload {upload} has the same name or files, but other choices for {changed}. To "
                "read them in this new way, {same}. If another policy made this log, {other}.",
                upload=earlier.id,
                changed=" and ".join(changed),
                same=give("dataset", dataset),
                other=give("dataset", ...),
            ),
        )
    return dataset
