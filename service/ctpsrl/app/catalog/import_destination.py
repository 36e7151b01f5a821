"""The importer's destination in this process's own database."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctpsrl.app.catalog import datasets, problems, uploads
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import DatasetChange, ProblemChange, available_labels
from ctpsrl.domain.errors import NotFound
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest import ParsedLog
from ctpsrl.ingest.importer.destination import Outcome, StoredDataset, StoredProblem, StoredUpload
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql import uploads as upload_store

_UPLOADS_A_QUERY = 5_000
_UPLOADS_RECALLED = 200


@dataclass(frozen=True)
class DatabaseDestination:
    context: Context
    problem: str
    scratch: Path

    def find(self) -> StoredProblem | None:
        try:
            return self.require()
        except NotFound:
            return None

    def require(self) -> StoredProblem:
        head, definition = problems.problem_definition(self.context, self.problem)
        earlier: list[StoredUpload] = []
        with self.context.database.read() as connection:
            held = dataset_store.of_problem(connection, head.id)
            after = 0
            while rows := upload_store.listed(connection, head.id, after, _UPLOADS_A_QUERY, None):
                given = upload_store.rows_by_dataset(connection, [row.id for row in rows])
                earlier += (
                    StoredUpload(
                        row.id,
                        given[row.id],
                        row.digest,
                        row.parts,
                        row.meaning,
                        row.file,
                        row.features,
                    )
                    for row in map(uploads.record_of, rows)
                )
                after = rows[-1].id
        kept = {
            name: StoredDataset(row.confounded, row.rows, row.gamma) for name, row in held.items()
        }
        return StoredProblem(self.problem, definition, kept, earlier)

    def put_problem(self, problem: ProblemSpec) -> None:
        labels = list(problem.observations), list(problem.actions)
        change = ProblemChange(
            *labels,
            problem.horizon,
            problem.reward,
            problem.goal,
            dict(problem.features),
            problem.returns,
            available_labels(problem) or None,
        )
        problems.put_problem(self.context, self.problem, change)

    def put_dataset(self, name: str, change: DatasetChange) -> None:
        datasets.put_dataset(self.context, self.problem, name, change)

    def upload(self, log: OpenLog, parsed: ParsedLog | None) -> Outcome:
        receipt = uploads.ingest(
            self.context,
            self.problem,
            log.unpacked,
            log.options,
            None,
            self.scratch,
            file=log.files.stored_name,
            parsed=parsed,
        )
        return Outcome(receipt.upload, receipt.duplicate, receipt.warnings)

    def withdraw(self, upload: int) -> None:
        uploads.withdraw_upload(self.context, self.problem, upload)


def meaning_last_used(context: Context, problem: str, file: str) -> dict[str, Any]:
    """The options of the last upload of this name, or else the last mapping of any."""
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        rows = upload_store.latest(connection, head.id, _UPLOADS_RECALLED)
    recent = list(map(uploads.record_of, rows))
    for upload in recent:
        if upload.file and upload.file.rpartition("/")[2] == file.rpartition("/")[2]:
            return upload.meaning
    return {"mapping": next(filter(None, (upload.meaning["mapping"] for upload in recent)), {})}
