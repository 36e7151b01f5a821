"""The flaws that were found when logs were uploaded, and that change a comparison's answer."""

from collections.abc import Iterator, Sequence

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.ingest.parser.clusters import FEW_CLUSTERS
from ctpsrl.ingest.parser.decision_times import UNREAD_TIME
from ctpsrl.ingest.uploads.records import UploadRecord
from ctpsrl.ingest.validation_errors import counted
from ctpsrl.reports.comparisons.records import Cause
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import DatasetRow
from ctpsrl_client.messages import Message


def recent_decisions(shape: Shape, chosen: Sequence[tuple[DatasetRow, Dataset]]) -> Iterator[Cause]:
    """Say how many stored decisions are missing from the counts, which lack only recent ones."""
    for row, dataset in chosen:
        used = round(lines_per_pair(shape, dataset.logged_counts, Table.REWARDS).sum())
        if used >= row.rows:
            continue
        if used:
            text = (
                f"Of the {counted(row.rows, 'decision')} in {row.name!r}, this leaves out "
                f"{row.rows - used:,} as too recent, because their rewards may still be arriving."
            )
        else:
            text = (
                f"The {counted(row.rows, 'decision')} in {row.name!r} are all left out, because "
                "rewards take about as long to arrive as the log has run. Upload it again later."
            )
        yield Cause("rewards_arriving", text)


def doubts_of_uploads(
    tx: Transaction, uploads: Sequence[UploadRecord], datasets: Sequence[DatasetRow]
) -> tuple[list[Cause], set[str]]:
    """Repeat the first warning of a handful of clusters, and the first of an unread time.

    Also return the datasets that have an unread time. Their actions may not be random without it.
    """
    causes, untimed = dict[str, Cause](), set[str]()
    for upload in uploads:
        for warning in upload.warnings:
            if isinstance(warning, Message) and warning.code in (FEW_CLUSTERS, UNREAD_TIME):
                rows = tx.uploads.rows_by_dataset([upload.id])[upload.id]
                if names := {dataset.name for dataset in datasets if rows.get(dataset.name)}:
                    causes.setdefault(warning.code, Cause(warning.code, warning))
                    untimed |= names if warning.code == UNREAD_TIME else set()
    return list(causes.values()), untimed
