"""The repositories of problems, datasets, uploads and bounds. Writers hold the problem's lock."""

from collections.abc import Collection, Sequence
from typing import Literal, Protocol

from ctpsrl.domain.errors import NotFound
from ctpsrl.domain.problem import ProblemSpec, Shape
from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.counts import Counts
from ctpsrl.ingest.uploads.records import UploadRecord
from ctpsrl.storage.records import BoundsRecord, ChunkAddress, DatasetRow, PartRow, ProblemRow
from ctpsrl_client.messages import Message, Operation


def problem_not_found(name: str) -> NotFound:
    how = Operation("create_problem", problem=name)
    detail = Message("There is no problem {name!r}. Create it {how}.", name=name, how=how)
    return NotFound("problem_not_found", detail)


class Problems(Protocol):
    """Problems and their declarations."""

    def find(self, name: str, *, lock: bool = False) -> ProblemRow | None:
        """Return the problem with this name. A `lock` lasts until the transaction ends."""

    def require(self, name: str, *, lock: bool = False) -> ProblemRow:
        """Return the problem with this name, or raise `NotFound`."""
        if row := self.find(name, lock=lock):
            return row
        raise problem_not_found(name)

    def lock(self, name: str, problem_id: int) -> None:
        """Lock a problem that was read earlier, or raise `NotFound` if it was deleted since."""
        if self.require(name, lock=True).id != problem_id:
            raise problem_not_found(name)

    def listed(self, after: int, limit: int, only: str | None) -> list[ProblemRow]:
        """Return the problems with an id above `after` in order, or `only` the one so named."""

    def spec(self, problem_id: int) -> ProblemSpec:
        """Return the problem's declaration."""

    def create(self, name: str, problem: ProblemSpec) -> bool:
        """Create a problem. Return False if another replica has just created it."""

    def revise(self, problem_id: int, problem: ProblemSpec | None = None) -> None:
        """Raise the revision, which invalidates caches, and store a new declaration if given."""

    def delete(self, problem_id: int) -> None:
        """Delete the problem with everything that belongs to it."""


class Datasets(Protocol):
    """Datasets and their counts, which are in the units of the problem's first reward range."""

    def of_problem(self, problem_id: int) -> dict[str, DatasetRow]:
        """Return a problem's datasets by name, oldest first."""

    def create(self, problem_id: int, name: str) -> DatasetRow:
        """Create an empty, confounded dataset."""

    def declare(self, dataset_id: int, confounded: bool, gamma: float | None) -> DatasetRow:
        """Store what is known about the dataset's hidden bias."""

    def set_audit(self, dataset_id: int, audit: Audit) -> None:
        """Store the dataset's audit."""

    def set_effective_counts(self, dataset_id: int, counts: Counts | None) -> None:
        """Store the counts that the audit puts in the place of the uploads' own, or None."""

    def effective_counts(self, dataset_id: int) -> Counts:
        """Return those counts. The dataset's audit must have a design."""

    def attach(self, dataset: DatasetRow, part_id: int, rows: int, learned_by: str | None) -> None:
        """Add a staged part to the dataset, and record which agents have learned from its rows."""

    def detach(self, dataset_id: int, part: PartRow) -> None:
        """Remove a part from the dataset."""

    def resize(self, dataset_id: int, change: int) -> None:
        """Adjust the number of rows after a part was recounted, and invalidate what they gave."""

    def mark_features_erased(self, dataset_id: int) -> None:
        """Outdate what was learned from the features. Work that is reading them may finish."""

    def delete(self, dataset_id: int) -> None:
        """Delete the dataset, and withdraw the uploads that added rows to no other dataset."""

    def counts_since(self, dataset_id: int, revision: int) -> Counts:
        """Return the cells of the parts added after `revision`, in order and not yet summed."""


class Uploads(Protocol):
    """Uploads and their rows. An upload is staged in steps, and is visible once published."""

    def find(self, problem_id: int, upload_id: int) -> UploadRecord | None:
        """Return the upload with this id."""

    def with_key(self, problem_id: int, key: str) -> UploadRecord | None:
        """Return the upload with this idempotency key."""

    def with_files(self, problem_id: int, digests: Collection[str]) -> list[UploadRecord]:
        """Return the uploads that have a file with one of these digests."""

    def latest(self, problem_id: int, limit: int) -> list[UploadRecord]:
        """Return the newest uploads, newest first."""

    def listed(
        self, problem_id: int, after: int, limit: int, dataset_id: int | None
    ) -> list[UploadRecord]:
        """Return the uploads with an id above `after`, optionally only those of one dataset."""

    def rows_by_dataset(self, upload_ids: Sequence[int]) -> dict[int, dict[str, int]]:
        """Return how many rows count under each upload, in each dataset that it is in."""

    def parts(self, dataset_id: int, after: int = 0, limit: int | None = None) -> list[PartRow]:
        """Return the parts that were added to a dataset after some revision, newest first."""

    def row_states(self, dataset_ids: Sequence[int]) -> dict[int, bytes]:
        """Return the states of the rows, by part, for those parts that have been recounted."""

    def recount(self, part_id: int, rows: int, counts: Counts, states: bytes) -> None:
        """Store which of a part's rows count, with their number and their counts."""

    def origins(self, part_id: int) -> bytes | None:
        """Return where a part's rows were first stored, or None if all of them were new."""

    def set_origins(self, part_id: int, origins: bytes) -> None:
        """Store where a part's rows were first stored."""

    def stage(self, problem_id: int, record: UploadRecord) -> int:
        """Begin an upload, and return its id."""

    def keep_staging(self, upload_id: int) -> bool:
        """Mark a staged upload as active. Return False if it has been abandoned."""

    def stage_part(
        self, upload_id: int, rows: int, counts: Counts, sampling_rate: float | None
    ) -> int:
        """Add the counts for one dataset to a staged upload, and return the part's id."""

    def stage_chunk(self, part_id: int, position: int, parquet: bytes) -> None:
        """Add a chunk of rows to a staged part."""

    def publish(self, upload_id: int, idempotency_key: str | None, already_held: int) -> None:
        """Make a staged upload visible."""

    def withdraw(self, upload_id: int, state: Literal["staged", "stored"]) -> None:
        """Withdraw the upload if it is in this state, which frees its idempotency key."""

    def chunk_addresses(
        self, dataset_ids: Sequence[int], revisions: range | None = None
    ) -> list[ChunkAddress]:
        """List the datasets' chunks in order, optionally only those added in some revisions."""

    def chunk(self, address: ChunkAddress) -> bytes | None:
        """Return a chunk, or None if its upload has been removed."""

    def set_warnings(self, upload_id: int, warnings: list[str]) -> None:
        """Replace the warnings of an upload."""


class BoundsVersions(Protocol):
    """The numbered versions of each problem's bounds."""

    def find(self, problem_id: int, fingerprint: str) -> BoundsRecord | None:
        """Return the version that was computed from the same data."""

    def get(self, problem_id: int, version: int) -> BoundsRecord | None:
        """Return the version with this number."""

    def compress(self, problem_id: int, record: BoundsRecord, shape: Shape) -> BoundsRecord:
        """Prepare a record for `add`. This may be slow, so call it in a read transaction."""
        return record

    def add(self, problem_id: int, record: BoundsRecord) -> int:
        """Store the bounds unless their fingerprint is known, and return their version."""

    def mark_in_use(self, problem_id: int, version: int) -> bool:
        """Protect a version that an agent starts to use. Return False if it has been removed."""
