"""The decision log: each decision with its outcome, in the user's labels, and its export."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path

import orjson

from ctpsrl.agent.corrections import corrections_of, latest_reward
from ctpsrl.agent.features import Values, values_of
from ctpsrl.agent.metrics import reported_metrics
from ctpsrl.agent.records import Arm, Decision, allowed_actions
from ctpsrl.agent.reports import REWARD, reports_of
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import ProblemSpec, folded
from ctpsrl.inference.counts import END
from ctpsrl.ingest.options import Format
from ctpsrl.ingest.stored.export import convert_ndjson
from ctpsrl.learners.base import Source


@dataclass
class RewardEvent:
    """What one event adds to a decision, after its corrections. A `late` reward adds nothing.

    `event` is null for what was reported without an id.
    """

    event: str | None
    reward: float | None
    metrics: dict[str, float]
    late: bool


@dataclass(frozen=True)
class AuditEntry:
    """A decision and its outcome.

    The fields from `reward` to `truncated` are what the caller reported, even if `late`. The
    `learned_` fields are what the agent learned. After a correction or a further event, `reward`
    is the present total and `first_reward` what was reported first. `event` is the id of the first
    event, and `events` lists them all. `metrics` has the default wherever no value was reported,
    unless the decision is older than the metric.

    `source` is `doubt` for a test of the logs. `features` omits missing values. Above horizon 1,
    `segment` is the rule of the report's segment that the features fall in now. `traffic` is
    the setting when the episode began, and `taken` is the action really taken, if it was reported.
    """

    number: int
    episode: str
    step: int
    observation: str
    allowed: list[str] | None
    action: str
    source: Source
    bounds_version: int
    decided_at: datetime
    deadline: datetime | None
    reward: float | None
    next_observation: str | None
    terminated: bool
    truncated: bool
    late: bool
    rewarded_at: datetime | None
    learned_at: datetime | None
    learned_reward: float | None
    learned_next_observation: str | None
    learned_terminated: bool
    features: Values | None
    segment: str | None
    next_features: Values | None
    arm: Arm
    unit: str | None
    baseline: str | None
    recommended: str
    probability: float | None
    traffic: float | None
    taken: str | None
    event: str | None
    first_reward: float | None
    corrected_at: datetime | None
    events: list[RewardEvent] | None
    metrics: dict[str, float | None] | None


_FILE_TYPES: dict[object, str] = {
    int: "BIGINT",
    bool: "BOOLEAN",
    float | None: "DOUBLE",
    datetime: "TIMESTAMPTZ",
    datetime | None: "TIMESTAMPTZ",
    list[str] | None: "VARCHAR[]",
    Values | None: "JSON",
    list[RewardEvent] | None: "JSON",
}
_FILE_COLUMNS = {
    field.name: _FILE_TYPES.get(field.type, "VARCHAR")
    for field in fields(AuditEntry)
    if field.name != "metrics"
} | {"learned_by": "VARCHAR"}


def entry_of(problem: ProblemSpec, decision: Decision) -> AuditEntry:
    """Describe a decision. It has a `segment` if the problem is a `SegmentedProblem`."""
    labels, segment = problem.declared.observations, None
    if isinstance(problem, SegmentedProblem):
        segment = problem.segment_of(decision.observation, decision.features)

    def label(following: int | None) -> str | None:
        return None if following is None or following == END else labels[following]

    def action(index: int | None) -> str | None:
        return None if index is None else problem.actions[index]

    allowed, corrections = allowed_actions(decision.allowed), corrections_of(decision)
    corrected_at = max((each.at for each in corrections if each.number), default=None)
    reported = reported_metrics(decision)
    metrics = {
        each.name: reported.get(
            k, each.default if each.declared_at <= decision.decided_at else None
        )
        for k, each in enumerate(problem.metrics)
    }
    return AuditEntry(
        decision.number,
        decision.episode,
        decision.step,
        labels[decision.observation],
        None if allowed is None else [problem.actions[action] for action in allowed],
        problem.actions[decision.action],
        decision.source,
        decision.bounds_version,
        utc_datetime(decision.decided_at),
        None if decision.deadline is None else utc_datetime(decision.deadline),
        latest_reward(decision),
        label(decision.following),
        decision.following == END,
        bool(decision.truncated),
        bool(decision.reward_late or decision.following_late),
        None if decision.rewarded_at is None else utc_datetime(decision.rewarded_at),
        None if decision.learned_at is None else utc_datetime(decision.learned_at),
        decision.learned_reward,
        label(decision.learned_following),
        decision.learned_following == END,
        values_of(decision.features) if problem.features else None,
        segment,
        None if decision.next_features is None else values_of(decision.next_features),
        decision.arm,
        decision.unit,
        action(decision.baseline),
        action(decision.recommended) or problem.actions[decision.action],
        decision.probability,
        1.0 if decision.traffic is None and decision.source != "fallback" else decision.traffic,
        action(decision.taken),
        decision.event,
        decision.reward if corrections else None,
        None if corrected_at is None else utc_datetime(corrected_at),
        None if decision.event is None else _events_of(problem, decision),
        metrics or None,
    )


def _events_of(problem: ProblemSpec, decision: Decision) -> list[RewardEvent]:
    events: dict[str | None, RewardEvent] = {}
    for report in reports_of(decision):
        event = events.setdefault(report.event, RewardEvent(report.event, None, {}, False))
        if report.quantity == REWARD:
            event.reward, event.late = report.value, report.late
        elif report.quantity is not None:
            event.metrics[problem.metric_names[report.quantity]] = report.value
    return list(events.values())


def agent_mark(name: str, created_at: float) -> str:
    """Return text that identifies an agent, as opposed to a later one of the same name."""
    return f"{name}@{created_at:.3f}"


def export_decision_log(
    entries: Iterable[AuditEntry],
    metrics: Sequence[str],
    learned_by: Mapping[Arm, str],
    format: Format,
    scratch: Path,
) -> Path:
    """Write the entries to one file in `scratch`, and return its path.

    Each of the `metrics` gets the column that a log would have it in. `learned_by` has the agent's
    mark for each arm that it learns from. The file includes it, so that the agent does not learn
    the same outcomes again if the file is uploaded as a log.
    """
    names = {n: f"metrics.{n}" if folded(n) in _FILE_COLUMNS else n for n in metrics}

    def row_of(entry: AuditEntry) -> dict[str, object]:
        row = vars(entry) | {"learned_by": learned_by.get(entry.arm)}
        values = entry.metrics or {}
        del row["metrics"]
        return row | {column: values[name] for name, column in names.items()}

    path = scratch / "decisions.ndjson"
    with path.open("wb") as file:
        option = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
        file.writelines(orjson.dumps(row_of(entry), option=option) for entry in entries)
    columns = _FILE_COLUMNS | dict.fromkeys(names.values(), "DOUBLE")
    return path if format == Format.NDJSON else convert_ndjson(path, columns, format, scratch)
