"""The requests and responses of the API, as plain dictionaries. Later releases may add keys.

This file is generated from the service's declarations by `make types`. Do not edit it.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, Protocol, TypedDict

Label = str | int
Status = Literal["recorded", "duplicate", "late"]
ArmName = Literal["agent", "baseline"]

Side = Label | Mapping[str, Any]
"""A policy to compare: an action, or a mapping in one of the forms that `Problem.compare` lists."""

Among = Literal["all", "overlap"] | Mapping[str, Label]


class Predictor(Protocol):
    def predict(self, table: Any, /) -> Any:
        """Return an action for each row of a table of features."""


Model = Callable[[Any], Any] | Predictor
"""A policy as code, which only the library can compare."""

Features = Mapping[str, object]
"""Features by name: numbers, and categories as text or numbers. None and NaN are missing."""


class Limit(TypedDict, total=False):
    actions: Sequence[Label]
    share: float
    cost: float


class MetricIn(TypedDict):
    min: float
    max: float
    goal: Literal["max", "min"]
    default: float | None


class Declaration(TypedDict, total=False):
    observations: Sequence[Label] | int | None
    actions: Sequence[Label] | int | None
    horizon: int | None
    reward: Mapping[str, Any]
    goal: Literal["max", "min"] | None
    features: Mapping[str, Literal["number", "category"]] | None
    metrics: Mapping[str, MetricIn] | None
    returns: Mapping[str, float] | None
    available: Mapping[Any, Sequence[Label]] | None
    known_beforehand: Sequence[str] | None
    removed_features: Sequence[str] | None
    costs: Mapping[Any, float] | None


class Settings(TypedDict, total=False):
    datasets: Sequence[str] | None
    confidence: float
    prior: Literal["adaptive", "uniform"]
    guard: bool
    doubt: float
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
    adaptive_doubt: bool
    uses_baseline: bool
    baseline_dataset: str | None
    half_life: float | None
    retired: Sequence[Label]
    unknown_observations: Literal["refuse", "add"]
    clip_rewards: bool
    limit: Limit | None
    guardrails: Mapping[str, float]


class PolicySettings(TypedDict, total=False):
    form: Literal["rules", "model"]
    depth: int
    limit: Limit | None
    gamma: float | None
    datasets: Sequence[str] | None


class Case(TypedDict, total=False):
    observation: Label | None
    features: Features | None


class Question(TypedDict, total=False):
    observation: Label | None
    features: Features | None
    allowed: Sequence[Label] | None
    episode: Label | None
    step: int | None
    baseline: Label | None
    unit: Label | None
    fallback: bool


class Transition(TypedDict, total=False):
    episode: Label | None
    step: int | None
    reward: float | None
    next_observation: Label | None
    next_features: Features | None
    terminated: bool
    truncated: bool
    action: Label | None
    metrics: Mapping[str, float | None] | None
    unit: Label | None
    event: Label | None
    time: datetime | str | float | None
    correction: int | None


class Interval(TypedDict):
    lower: float
    upper: float


class Difference(Interval):
    verdict: Literal["better", "worse", "open"]
    estimate: float | None
    standard_error: float | None


class Basis(TypedDict):
    version: int
    datasets: list[str]
    confidence: float
    gamma: float | None
    costs: dict[str, float]


class Relative(Interval):
    estimate: float | None


class SideValue(Interval):
    side: Side
    name: str
    estimate: float | None


class Gain(Difference):
    relative: Relative | None


class Assumption(TypedDict):
    code: str
    text: str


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


class ObservationDifference(Difference):
    observation: str
    rows: int


class PropensityBin(TypedDict):
    low: float
    high: float
    taken: int
    others: int


class Overlap(TypedDict):
    share: float
    others: str | None
    lacking: list[str]
    difference: Gain | None
    without_bias: Gain | None
    breakdown_gamma: float | None
    action: str | None
    histogram: list[PropensityBin]


class Balance(TypedDict):
    feature: str
    value: str | None
    before: float
    after: float


class Cause(TypedDict):
    code: str
    text: str


class Comparison(Difference):
    relative: Relative | None
    statement: str
    policy: SideValue
    against: SideValue
    without_bias: Gain | None
    breakdown_gamma: float | None
    assumptions: list[Assumption]
    warnings: list[str]
    curve: list[GammaInterval]
    recorded_gammas: list[RecordedGamma]
    least_gammas: list[LeastGamma]
    items: list[ObservationDifference]
    among: Among
    overlap: Overlap | None
    balance: list[Balance]
    adjusted_for: list[str]
    causes: list[Cause]
    datasets: list[str]
    confidence: float
    gamma: float | None
    sequential: bool
    horizon: int
    goal: Literal["max", "min"]
    costs: dict[str, float]
    columns: dict[str, str]
    short_names: dict[str, str]
    metric: str | None


class Lead(TypedDict):
    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]


class MetricView(TypedDict):
    min: float
    max: float
    goal: Literal["max", "min"]
    default: float | None


class ProblemInfo(TypedDict):
    name: str
    observations: list[str]
    actions: list[str]
    horizon: int
    reward: dict[str, Any]
    goal: Literal["max", "min"]
    features: dict[str, Literal["number", "category"]]
    returns: dict[str, float] | None
    available: dict[str, list[str]]
    known_beforehand: list[str]
    removed_features: list[str]
    costs: dict[str, float]
    metrics: dict[str, MetricView]
    created_at: str


class Dataset(TypedDict):
    name: str
    confounded: bool
    gamma: float | None
    rows: int
    uploads: int
    created_at: str
    warnings: list[str]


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
    rows: int
    already_held: int
    updated: int
    replaced: list[int]
    duplicate: bool
    warnings: list[str]
    summary: LogSummary | None
    upload: NotRequired[int]


class Upload(TypedDict):
    upload: int
    rows: int
    already_held: int
    datasets: dict[str, int]
    format: str
    warnings: list[str]
    idempotency_key: str | None
    created_at: str
    file: str | None
    digest: str
    parts: list[str]
    options: dict[str, Any]
    features: list[str]


class Erased(TypedDict):
    decisions: int
    lines: int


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
    net_reward: RewardBounds | None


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


class Report(Basis, Lead):
    items: list[ObservationReport]
    step: int
    summary: Summary
    advice: list[str]
    more_advice: list[str]
    horizon: int
    goal: Literal["max", "min"]
    columns: dict[str, str]
    short_names: dict[str, str]


class CaseSegment(TypedDict):
    observation: str


class Segments(TypedDict):
    items: list[CaseSegment]


class PolicyValue(Interval):
    observation: str


class Evaluation(Basis):
    items: list[PolicyValue]


class Counts(TypedDict):
    episodes: int
    decisions: int
    learned: int
    pending: int
    late: int
    observed: int
    corrected: int


class Change(TypedDict):
    observation: str | None
    action: str
    at: str
    before: float
    after: float | None


class ReleasedRow(TypedDict):
    observation: str
    action: str
    table: Literal["reward", "transitions"]


class LimitStatus(TypedDict):
    decisions: int
    used: float | None
    price: float
    statement: str


class AgentInfo(TypedDict):
    datasets: list[str] | None
    confidence: float
    prior: Literal["adaptive", "uniform"]
    guard: bool
    doubt: float
    seed: int | None
    max_staleness: float
    reward_window: float | None
    default_reward: float | None
    episode_timeout: float
    retention: float | None
    mode: Literal["learn", "safe"]
    traffic: float
    default_action: str | None
    min_probability: float
    halt_on_harm: bool
    adaptive_doubt: bool
    uses_baseline: bool
    baseline_dataset: str | None
    half_life: float | None
    retired: list[str]
    unknown_observations: Literal["refuse", "add"]
    clip_rewards: bool
    limit: Limit | None
    guardrails: dict[str, float]
    name: str
    counts: Counts
    released: list[ReleasedRow]
    bounds_version: int
    warnings: list[str]
    created_at: str
    fitting: bool
    halted: bool
    halted_by: str | None
    changes: list[Change]
    limit_status: LimitStatus | None


class Decision(TypedDict):
    episode: str
    step: int
    observation: str
    action: str
    action_index: int
    replayed: bool
    arm: Literal["agent", "baseline"]
    recommended: str
    probability: float | None
    fallback: NotRequired[bool]


class TransitionResult(TypedDict):
    episode: str
    step: int
    status: Literal["recorded", "duplicate", "late"]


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


class RuleValue(Interval):
    action: str
    estimate: float | None
    verdict: Literal["better", "worse", "open"] | None


class PolicyRule(TypedDict):
    when: str | None
    action: str | None
    lottery_share: float | None
    share: float
    values: list[RuleValue]
    statement: str


class PolicyGain(Difference):
    relative: Relative | None
    against: Side
    name: str
    without_bias: Gain | None
    breakdown_gamma: float | None
    statement: str


class Gains(TypedDict):
    against_logs: PolicyGain
    against_best_action: PolicyGain | None
    against_random: PolicyGain | None
    of_recommended: PolicyGain | None


class CurvePoint(Interval):
    share: float
    estimate: float | None


class GainCurve(TypedDict):
    treated: list[str]
    share: float
    points: list[CurvePoint]
    caption: str


class PolicyInfo(TypedDict):
    form: Literal["rules", "model"]
    depth: int
    limit: Limit | None
    gamma: float | None
    datasets: list[str] | None
    statement: str
    targeting: Literal["helps", "helps_without_bias", "open"]
    recommended: Side | None
    rules: list[PolicyRule]
    shares: dict[str, float]
    unchanged: float
    mean_cost: float
    gain: Gains
    curve: GainCurve | None
    columns: dict[str, Literal["number", "category"]]
    costs: dict[str, float]
    goal: Literal["max", "min"]
    training_rows: int
    held_out_rows: int
    assumptions: list[Assumption]
    warnings: list[str]
    name: str
    observation_columns: list[str]
    unit_columns: list[str]
    out_of_date: bool
    fitting: bool
    created_at: str
    fitted_at: str
    quantity: str


class RewardEvent(TypedDict):
    event: str | None
    reward: float | None
    metrics: dict[str, float]
    late: bool


class AuditEntry(TypedDict):
    number: int
    episode: str
    step: int
    observation: str
    allowed: list[str] | None
    action: str
    source: Literal[
        "posterior", "doubt", "safe", "floor", "fallback", "pick", "recheck", "baseline"
    ]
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
    arm: Literal["agent", "baseline"]
    unit: str | None
    baseline: str | None
    recommended: str
    probability: float | None
    traffic: float | None
    taken: str | None
    event: str | None
    first_reward: float | None
    corrected_at: str | None
    events: list[RewardEvent] | None
    metrics: dict[str, float | None] | None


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
    halted_by: str | None


class MetricLift(Interval):
    estimate: float | None
    verdict: Literal["better", "worse", "open"]
    statement: str
    arms: Arms
    counted: int
    unfinished: int
    goal: Literal["max", "min"]
    narrowed_by: float
    tolerated_harm: float | None
    exceeds_guardrail: bool


class Lift(Interval):
    estimate: float | None
    verdict: Literal["better", "worse", "open"]
    statement: str
    arms: Arms
    counted: int
    unfinished: int
    shadow: Shadow | None
    confidence: float
    goal: Literal["max", "min"]
    assumptions: list[Assumption]
    warnings: list[str]
    history: list[LiftPoint]
    traffic_history: list[TrafficChange]
    is_net: bool
    narrowed_by: float
    metrics: dict[str, MetricLift]


class ForecastDays(TypedDict):
    lower: int | None
    median: int | None
    upper: int | None


class VerdictChances(TypedDict):
    better: float
    worse: float
    open: float


class ForecastRange(Interval):
    median: float


class Forecast(TypedDict):
    statement: str
    days: ForecastDays
    chances: VerdictChances
    lift: ForecastRange
    gain: ForecastRange
    cost: ForecastRange
    traffic: float
    per_day: float
    baseline: str
    max_days: int
    confidence: float
    goal: Literal["max", "min"]
    launches: int
    assumptions: list[Assumption]
    warnings: list[str]
