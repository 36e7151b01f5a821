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
        with self.context.storage.read() as tx:
            held = tx.datasets.of_problem(head.id)
            after = 0
            while rows := tx.uploads.listed(head.id, after, _UPLOADS_A_QUERY, None):
                given = tx.uploads.rows_by_dataset([row.id for row in rows])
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
                    for row in rows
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
    with context.storage.read() as tx:
        head = tx.problems.require(problem)
        recent = tx.uploads.latest(head.id, _UPLOADS_RECALLED)
    for upload in recent:
        if upload.file and upload.file.rpartition("/")[2] == file.rpartition("/")[2]:
            return upload.meaning
    return {"mapping": next(filter(None, (upload.meaning["mapping"] for upload in recent)), {})}
