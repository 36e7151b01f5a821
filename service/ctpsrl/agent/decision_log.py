"""The decision log: each decision with its outcome, in the user's labels, and its export."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path

import orjson

from ctpsrl.agent.corrections import corrections_of, latest_reward
from ctpsrl.agent.features import Values, values_of
from ctpsrl.agent.records import Arm, Decision, allowed_actions
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import END
from ctpsrl.ingest.options import Format
from ctpsrl.ingest.stored.export import convert_ndjson
from ctpsrl.learners.base import Source


@dataclass(frozen=True)
class AuditEntry:
    """A decision and its outcome.

    The fields from `reward` to `truncated` are what the caller reported, even if `late`. The
    `learned_` fields are what the agent learned. After a correction, `reward` is the latest reward
    and `first_reward` the original one.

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


_FILE_TYPES: dict[object, str] = {
    int: "BIGINT",
    bool: "BOOLEAN",
    float | None: "DOUBLE",
    datetime: "TIMESTAMPTZ",
    datetime | None: "TIMESTAMPTZ",
    list[str] | None: "VARCHAR[]",
    Values | None: "JSON",
}
_FILE_COLUMNS = {field.name: _FILE_TYPES.get(field.type, "VARCHAR") for field in fields(AuditEntry)}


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
        utc_datetime(corrections[-1].at) if corrections else None,
    )


def agent_mark(name: str, created_at: float) -> str:
    """Return text that identifies an agent, as opposed to a later one of the same name."""
    return f"{name}@{created_at:.3f}"


def export_decision_log(
    entries: Iterable[AuditEntry], learned_by: Mapping[Arm, str], format: Format, scratch: Path
) -> Path:
    """Write the entries to one file in `scratch`, and return its path.

    `learned_by` has the agent's mark for each arm that it learns from. The file includes it, so
    that the agent does not learn the same outcomes again if the file is uploaded as a log.
    """
    path = scratch / "decisions.ndjson"
    rows = (vars(entry) | {"learned_by": learned_by.get(entry.arm)} for entry in entries)
    with path.open("wb") as file:
        option = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
        file.writelines(orjson.dumps(row, option=option) for row in rows)
    columns = _FILE_COLUMNS | {"learned_by": "VARCHAR"}
    return path if format == Format.NDJSON else convert_ndjson(path, columns, format, scratch)
