"""What is sent and answered: plain dictionaries, to which later releases may add keys."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

Label = str | int
Status = Literal["recorded", "duplicate", "late"]


class Declaration(TypedDict, total=False):
    observations: Sequence[Label] | int
    actions: Sequence[Label] | int
    horizon: int
    reward: Mapping[str, Any]
    features: Mapping[str, Literal["number", "category"]]
    goal: Literal["max", "min"]
    returns: Mapping[str, float] | None
    available: Mapping[Any, Sequence[Label]] | None


class ProblemInfo(TypedDict):
    name: str
    observations: list[str]
    actions: list[str]
    horizon: int
    reward: dict[str, Any]
    features: dict[str, Literal["number", "category"]]
    goal: Literal["max", "min"]
    returns: dict[str, float] | None
    available: dict[str, list[str]]
    created_at: str


class ActionSummary(TypedDict):
    action: str
    decisions: int
    mean_reward: float | None


class DatasetSummary(TypedDict):
    name: str
    decisions: int
    mean_reward: float | None
    actions: list[ActionSummary]


class LogSummary(TypedDict):
    facts: list[str]
    datasets: list[DatasetSummary]
    warnings: list[str]


class Receipt(TypedDict):
    # A dry run has none, unless it is a duplicate.
    upload: NotRequired[int]
    rows: int
    duplicate: bool
    warnings: list[str]
    summary: LogSummary | None


class Upload(TypedDict):
    upload: int
    rows: int
    datasets: dict[str, int]
    format: str
    file: str | None
    digest: str
    parts: list[str]
    options: dict[str, Any]
    features: list[str]
    warnings: list[str]
    idempotency_key: str | None
    created_at: str


class Dataset(TypedDict):
    name: str
    confounded: bool
    gamma: float | None
    rows: int
    uploads: int
    created_at: str


class Interval(TypedDict):
    lower: float
    upper: float


class RewardBounds(Interval):
    conflict: bool


class OutcomeBounds(Interval):
    next_observation: str | None


class TransitionBounds(TypedDict):
    slack: float
    unlisted: float
    conflict: bool
    outcomes: list[OutcomeBounds]


class DatasetBounds(TypedDict):
    rows: int
    reward: RewardBounds
    transitions: TransitionBounds | None


class RowBounds(TypedDict):
    observation: str
    action: str
    reward: RewardBounds
    transitions: TransitionBounds | None
    by_dataset: dict[str, DatasetBounds]


class Basis(TypedDict):
    version: int
    datasets: list[str]
    confidence: float
    gamma: float | None


class Bounds(Basis):
    items: list[RowBounds]


class ActionValue(Interval):
    action: str
    ruled_out: bool
    conflict: bool
    rows: int


class LoggedValue(TypedDict):
    dataset: str
    rows: int
    earned: float | None


class ObservationReport(TypedDict):
    observation: str
    safe_action: str
    decided: bool
    actions: list[ActionValue]
    logged: list[LoggedValue]
    safe_below_logged: bool


class ConflictingRow(TypedDict):
    observation: str
    action: str
    table: Literal["reward", "transitions"]
    datasets: list[str]


class WantedLog(TypedDict):
    observation: str
    action: str
    share: float
    width: float


class Summary(TypedDict):
    observations: int
    decided: int
    ruled_out: int
    median_width: float
    safe_below_logged: int
    conflict_count: int
    conflicts: list[ConflictingRow]
    wanted_logs: list[WantedLog]


Side = Label | Mapping[str, Any]
"""An action, or a mapping with one of `actions`, `shares` and `dataset`."""


class Assumption(TypedDict):
    code: str
    text: str


class SideValue(Interval):
    side: Side
    name: str
    estimate: float | None


class Difference(Interval):
    verdict: Literal["better", "worse", "open"]
    estimate: float | None
    standard_error: float | None


class ObservationDifference(Difference):
    observation: str
    rows: int


class GammaInterval(Interval):
    gamma: float


class RecordedGamma(TypedDict):
    dataset: str
    column: str
    where: str
    action: str
    gamma: float


class LeastGamma(TypedDict):
    dataset: str
    source: Literal["randomised", "live"]
    gamma: float | None


class Comparison(Difference):
    statement: str
    policy: SideValue
    against: SideValue
    without_bias: Difference | None
    breakdown_gamma: float | None
    assumptions: list[Assumption]
    warnings: list[str]
    curve: list[GammaInterval]
    recorded_gammas: list[RecordedGamma]
    least_gammas: list[LeastGamma]
    items: list[ObservationDifference]
    datasets: list[str]
    confidence: float
    gamma: float | None
    sequential: bool
    horizon: int
    goal: Literal["max", "min"]


class Lead(TypedDict):
    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]


class Report(Basis, Lead):
    items: list[ObservationReport]
    step: int
    summary: Summary
    advice: list[str]
    horizon: int
    goal: Literal["max", "min"]


class Case(TypedDict, total=False):
    observation: Label
    features: Mapping[str, Any]


class CaseSegment(TypedDict):
    observation: str


class Segments(TypedDict):
    items: list[CaseSegment]


class PolicyValue(Interval):
    observation: str


class Evaluation(Basis):
    items: list[PolicyValue]


class Settings(TypedDict, total=False):
    datasets: Sequence[str] | None
    confidence: float
    prior: Literal["adaptive", "uniform"]
    guard: bool
    doubt: float
    adaptive_doubt: bool
    seed: int | None
    max_staleness: float
    reward_window: float | None
    default_reward: float | None
    episode_timeout: float
    retention: float | None
    mode: Literal["learn", "safe"]
    traffic: float
    default_action: Label | None
    min_probability: float
    halt_on_harm: bool
    uses_baseline: bool
    baseline_dataset: str | None
    half_life: float | None
    retired: Sequence[Label]
    unknown_observations: Literal["refuse", "add"]
    clip_rewards: bool


class Counts(TypedDict):
    episodes: int
    decisions: int
    learned: int
    pending: int
    late: int
    observed: int
    corrected: int


class ReleasedRow(TypedDict):
    observation: str
    action: str
    table: Literal["reward", "transitions"]


class Change(TypedDict):
    observation: str | None
    action: str
    at: str
    before: float
    after: float | None


class Erased(TypedDict):
    decisions: int
    lines: int


ArmName = Literal["agent", "baseline"]


class AgentInfo(Settings):
    name: str
    counts: Counts
    released: list[ReleasedRow]
    bounds_version: int
    warnings: list[str]
    created_at: str
    fitting: bool
    halted: bool
    changes: list[Change]


Features = Mapping[str, object]
"""By name: numbers, and categories as text or numbers. None and NaN are missing."""


class Question(TypedDict, total=False):
    episode: Label
    step: int
    observation: Label
    allowed: Sequence[Label]
    baseline: Label
    unit: Label
    features: Features


class Decision(TypedDict):
    episode: str
    step: int
    observation: str
    action: str
    action_index: int
    replayed: bool
    arm: ArmName
    recommended: str
    probability: float | None
    # Only on a decision that the client made itself, for want of an answer in time.
    fallback: NotRequired[bool]


class Transition(TypedDict):
    """It names its decision by `episode`, or else by `unit`."""

    episode: NotRequired[Label]
    unit: NotRequired[Label]
    event: NotRequired[Label]
    correction: NotRequired[int]
    step: NotRequired[int]
    reward: NotRequired[float | None]
    next_observation: NotRequired[Label | None]
    next_features: NotRequired[Features | None]
    terminated: NotRequired[bool]
    truncated: NotRequired[bool]
    action: NotRequired[Label | None]


class TransitionResult(TypedDict):
    episode: str
    step: int
    status: Status


class ActionOdds(TypedDict):
    action: str
    probability: float
    value: float
    value_lower: float
    value_upper: float


class ObservationPolicy(TypedDict):
    observation: str
    actions: list[ActionOdds]


class Policy(TypedDict):
    items: list[ObservationPolicy]
    step: int
    draws: int


class AuditEntry(TypedDict):
    number: int
    episode: str
    step: int
    observation: str
    allowed: list[str] | None
    action: str
    source: Literal["posterior", "doubt", "safe", "floor", "fallback", "pick", "recheck"]
    bounds_version: int
    decided_at: str
    deadline: str | None
    reward: float | None
    next_observation: str | None
    terminated: bool
    truncated: bool
    late: bool
    rewarded_at: str | None
    learned_at: str | None
    learned_reward: float | None
    learned_next_observation: str | None
    learned_terminated: bool
    features: dict[str, float | str] | None
    segment: str | None
    next_features: dict[str, float | str] | None
    arm: ArmName
    unit: str | None
    baseline: str | None
    recommended: str
    probability: float | None
    traffic: float | None
    taken: str | None
    event: str | None
    first_reward: float | None
    corrected_at: str | None


class Arm(TypedDict):
    episodes: int
    mean: float | None


class Arms(TypedDict):
    agent: Arm
    baseline: Arm


class Shadow(Interval):
    episodes: int
    agreement: float


class LiftPoint(Interval):
    at: str
    episodes: int
    estimate: float


class TrafficChange(TypedDict):
    at: str
    traffic: float
    cause: Literal["set", "harm"]


class Lift(Interval):
    estimate: float | None
    verdict: Literal["better", "worse", "open"]
    statement: str
    arms: Arms
    shadow: Shadow | None
    confidence: float
    goal: Literal["max", "min"]
    assumptions: list[Assumption]
    warnings: list[str]
    history: list[LiftPoint]
    traffic_history: list[TrafficChange]
