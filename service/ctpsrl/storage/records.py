"""The records that every storage returns. Times are seconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctpsrl.agent.decision_log import agent_mark
from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.records import Audit, Design, Suspect, declaration_of
from ctpsrl.inference.audit.sentences import suspect_of
from ctpsrl.inference.counts import Counts
from ctpsrl.learners.base import Release, Step
from ctpsrl.learners.change_detection import ChangeDetector, DetectorKey

# A version of the bounds that no agent has served from is only a cache. This many are kept.
UNUSED_VERSIONS_KEPT = 16
# An audit that may lag is made again once the number of rows has changed by this share.
_SMALL_CHANGE = 0.05
_NO_AUDIT = Audit()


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
    `audit` is None for a dataset that has never had anything to audit.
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
    audit: Audit | None = None
    sampling_rate: float = 1.0
    restored: Counts | None = field(default=None, compare=False)

    @property
    def state(self) -> tuple[object, ...]:
        """Everything that the dataset's bounds depend on. Stored fingerprints are hashes of it."""
        digest = self.audit.digest if self.audit and not self.confounded else None
        return self.id, self.revision, self.confounded, *filter(None, (self.gamma, digest))

    def needs_audit(self, problem: ProblemSpec, *, may_lag: bool = False) -> bool:
        """Return whether the audit is out of date. With `may_lag`, it may miss a small change."""
        is_plain = not problem.features and (self.audit is None or problem.horizon > 1)
        if self.confounded or is_plain or not self.uploads:
            return False
        if (audit := self.audit) is None or audit.declaration != declaration_of(problem):
            return True
        if not may_lag:
            return audit.revision < self.revision
        has_changed = abs(self.rows - audit.rows) > _SMALL_CHANGE * audit.rows
        return has_changed or audit.revision < self.erased_revision

    @property
    def applied_audit(self) -> Audit:
        """The audit, or an empty one if the dataset is confounded or has no rows."""
        return self.audit if self.audit and self.rows and not self.confounded else _NO_AUDIT

    @property
    def design(self) -> Design | None:
        return self.applied_audit.design

    @property
    def is_trusted(self) -> bool:
        """Whether an agent's model may take the rows for those of an experiment."""
        return not self.confounded and self.applied_audit.is_trusted

    def suspects(self, problem: ProblemSpec) -> list[Suspect]:
        """Return the features that may have come after the action, unless the user has said.

        Declaring the dataset confounded does not clear a feature that could not be a stratum.
        """
        findings = self.applied_audit.findings
        if self.confounded and self.audit and self.shrunk_revision <= self.audit.revision:
            findings = tuple(each for each in self.audit.findings if each.is_certain)
        settled = {*problem.known_beforehand, *problem.removed_features}
        return [
            suspect_of(problem, self.name, self.confounded, each)
            for each in findings
            if problem.features[each.feature].name not in settled
        ]

    def warnings(self, problem: ProblemSpec) -> list[str]:
        return [*(each.text for each in self.suspects(problem)), *self.applied_audit.warnings]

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
