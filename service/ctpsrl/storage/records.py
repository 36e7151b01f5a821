"""The records that every storage returns. Times are seconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctpsrl.agent.decision_log import agent_mark
from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.inference.counts import Counts
from ctpsrl.learners.base import Release, Step
from ctpsrl.learners.change_detection import ChangeDetector, DetectorKey

# A version of the bounds that no agent has served from is only a cache. This many are kept.
UNUSED_VERSIONS_KEPT = 16


@dataclass(frozen=True)
class ProblemRow:
    """A problem without its labels. `revision` rises with every change to it or its datasets."""

    id: int
    name: str
    revision: int
    created_at: float


@dataclass(frozen=True)
class DatasetRow:
    """A dataset. `revision` rises when its rows change; `shrunk_revision` is the last revision that
    removed any, and `erased_revision` the last that erased any features.

    `restored` holds the counts that came from a saved agent, whose rows are not available.
    `learned_by` lists the marks of the agents whose own decisions these are, separated by spaces.
    `sampling_rate` is the lowest rate at which any of its uploads was sampled.
    """

    id: int
    problem_id: int
    name: str
    confounded: bool
    rows: int
    uploads: int
    revision: int
    shrunk_revision: int
    created_at: float
    gamma: float | None
    learned_by: str | None = None
    erased_revision: int = 0
    sampling_rate: float = 1.0
    restored: Counts | None = field(default=None, compare=False)

    @property
    def state(self) -> tuple[object, ...]:
        """Everything that the dataset's bounds depend on. Stored fingerprints are hashes of it."""
        return self.id, self.revision, self.confounded, *([self.gamma] if self.gamma else [])

    @property
    def rewritten_revision(self) -> int:
        """The last revision that outdated what was learned from the features of earlier rows."""
        return max(self.shrunk_revision, self.erased_revision)

    def only_grew(self, earlier: "DatasetRow", share: float) -> bool:
        """Return whether the only change since `earlier` is at most this share of new rows."""
        is_same = self.id == earlier.id and self.state[2:] == earlier.state[2:]
        has_grown = self.shrunk_revision <= earlier.revision
        return is_same and has_grown and self.rows <= earlier.rows * (1 + share)


class PartRow(NamedTuple):
    """What one upload gave to one dataset, at which `revision` of it, and how many `rows` count.

    `sampling_rate` is None unless the log had a sample.
    """

    id: int
    upload_id: int
    revision: int
    rows: int
    format: str
    file: str | None
    sampling_rate: float | None


class StoredPart(NamedTuple):
    """A part in any state. It counts only while it has a dataset. `states` are its rows'."""

    id: int
    upload_id: int
    dataset_id: int | None
    states: bytes | None


class ChunkAddress(NamedTuple):
    """Where a chunk of rows is stored."""

    upload_id: int
    dataset: str
    part_id: int
    position: int


@dataclass(frozen=True)
class BoundsRecord:
    """One version of a problem's intersected bounds, in the form of `bounds_as_cells`.

    `segments` is set if the bounds are by segment, and `reward_range` if the range was widened.
    `served` says that an agent has used this version, so the decision log may refer to it.
    """

    fingerprint: str
    dataset_names: list[str]
    confidence: float
    cells: Sequence[Counts]
    segments: object
    reward_range: Sequence[float] | None
    served: bool
    version: int = 0
    # What a storage may write in place of all the cells. See `BoundsVersions.compress`.
    difference: Mapping[str, Any] | None = None


@dataclass(kw_only=True)
class AgentRow(Counters):
    """An agent, with its problem's name and revision, and the storage's clock when it was read.

    `revision` rises with every change to its settings or its experience. `finished` counts the
    episodes whose return is final, and `returned` and `returned_squares` sum those returns.
    """

    id: int
    problem_id: int
    name: str
    settings: AgentSettings
    created_at: float
    problem_name: str
    problem_revision: int
    now: float
    salt: str
    # Whether it may hold ids that are not in canonical form. See `app.agents.ids`.
    has_raw_ids: bool = False
    # The salt of the problem's tombstones, or None if nothing has been erased.
    erasure_salt: str | None = None
    bounds_version: int | None = None
    revision: int = 0
    model: FitState = field(default_factory=FitState)
    finished: int = 0
    returned: float = 0.0
    returned_squares: float = 0.0

    @property
    def mark(self) -> str:
        return agent_mark(self.name, self.created_at)


@dataclass(slots=True)
class Experience:
    """A change to what an agent has learned from live outcomes.

    `steps` and `added` are added to its counts. Every other field replaces the earlier values of
    the same cells, keys or slots. `releases` is by version of the bounds.
    """

    detectors: Mapping[DetectorKey, ChangeDetector]
    steps: Sequence[Step] = ()
    added: Counts | None = None
    totals: Counts | None = None
    masks: Sequence[MaskCount] = ()
    releases: Mapping[int, set[Release]] | None = None


@dataclass(frozen=True)
class ReturnTotals:
    """The fields of `AgentRow` with these names, over the episodes that finished first.

    The last of them finished at the time `at`, and its first decision has the `number`.
    """

    finished: int
    returned: float
    returned_squares: float
    at: float
    number: int = 0
