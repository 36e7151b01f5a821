"""The audit trail: every decision that is still kept, with its outcome."""

from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Literal, cast

import orjson

from ctpsrl.causal.counts import END
from ctpsrl.logs import Format, convert_ndjson
from ctpsrl.paging import Page, PageRequest, moment
from ctpsrl.problem import Definition
from ctpsrl.services.context import Context
from ctpsrl.store import agents as agent_store
from ctpsrl.store import decisions as decision_store
from ctpsrl.store.decisions import Decision, allowed_actions

Source = Literal["posterior", "doubt", "safe"]

_EXPORTED_AT_ONCE = 2000


@dataclass(frozen=True)
class AuditEntry:
    """`reward` to `truncated` are what the caller reported, `late` or not, and the reward came
    at `rewarded_at`. The `learned_` fields are what the posterior got. `source` is `doubt`
    for a draw that ignored the logs."""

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


_FILE_TYPES: dict[object, str] = {
    int: "BIGINT",
    bool: "BOOLEAN",
    float | None: "DOUBLE",
    datetime: "TIMESTAMPTZ",
    datetime | None: "TIMESTAMPTZ",
    list[str] | None: "VARCHAR[]",
}
_FILE_COLUMNS = {field.name: _FILE_TYPES.get(field.type, "VARCHAR") for field in fields(AuditEntry)}


def _entry(problem: Definition, decision: Decision) -> AuditEntry:
    def label(following: int | None) -> str | None:
        return None if following is None or following == END else problem.observations[following]

    allowed = allowed_actions(decision.allowed)
    return AuditEntry(
        decision.number,
        decision.episode,
        decision.step,
        problem.observations[decision.observation],
        None if allowed is None else [problem.actions[action] for action in allowed],
        problem.actions[decision.action],
        cast(Source, decision.source),
        decision.bounds_version,
        moment(decision.decided_at),
        None if decision.deadline is None else moment(decision.deadline),
        decision.reward,
        label(decision.following),
        decision.following == END,
        bool(decision.truncated),
        bool(decision.reward_late or decision.following_late),
        None if decision.rewarded_at is None else moment(decision.rewarded_at),
        None if decision.learned_at is None else moment(decision.learned_at),
        decision.learned_reward,
        label(decision.learned_following),
        decision.learned_following == END,
    )


@dataclass(frozen=True)
class Trail:
    problem: str
    agent: str
    episode: str | None = None
    newest_first: bool = False


def audit_page(
    context: Context, trail: Trail, page: PageRequest, up_to: int | None = None
) -> Page[AuditEntry]:
    with context.database.read() as connection:
        agent = agent_store.require(connection, trail.problem, trail.agent)
        problem = context.catalog.problem(connection, agent.problem_id, agent.problem_revision)
        end = (agent.decisions if up_to is None else up_to) + 1
        if trail.newest_first:
            numbers = range((page.after or end) - 1, 0, -1)
        else:
            numbers = range(page.after + 1, end)
        rows = decision_store.in_order(connection, agent.id, numbers, page.limit + 1, trail.episode)
    rows, cursor = page.of_rows(rows, lambda decision: decision.number)
    return Page([_entry(problem, decision) for decision in rows], cursor)


def export_audit(context: Context, trail: Trail, format: Format, scratch: Path) -> Path:
    """The decisions made up to now, as one file in `scratch`."""
    with context.database.read() as connection:
        made = agent_store.require(connection, trail.problem, trail.agent).decisions
    path = scratch / "decisions.ndjson"
    with path.open("wb") as file:
        cursor: str | None = "0"
        while cursor is not None:
            page = audit_page(context, trail, PageRequest(_EXPORTED_AT_ONCE, int(cursor)), made)
            option = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
            file.writelines(orjson.dumps(entry, option=option) for entry in page.items)
            cursor = page.next
    return path if format == Format.NDJSON else convert_ndjson(path, _FILE_COLUMNS, format, scratch)
