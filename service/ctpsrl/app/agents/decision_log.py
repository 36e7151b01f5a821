"""The audit trail: every decision that is still kept, with its outcome."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ctpsrl.agent.decision_log import AuditEntry, entry_of, export_decision_log
from ctpsrl.agent.records import Arm, Decision
from ctpsrl.app.context import Context
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.ingest import Format
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store

_EXPORTED_AT_ONCE = 2000
_BYTES_AN_ENTRY = 800


@dataclass(frozen=True)
class Trail:
    problem: str
    agent: str
    episode: str | None = None
    newest_first: bool = False
    arm: Arm | None = None


def _bytes_of(decision: Decision) -> int:
    texts = decision.features, decision.next_features, decision.allowed
    return _BYTES_AN_ENTRY + 2 * sum(len(text) for text in texts if text)


def audit_page(
    context: Context, trail: Trail, page: PageRequest, up_to: int | None = None
) -> Page[AuditEntry]:
    with context.database.read() as connection:
        agent = agent_store.require(connection, trail.problem, trail.agent)
        problem = context.catalog.problem_of_agents(
            connection, agent.problem_id, agent.problem_revision
        )
        end = (agent.decisions if up_to is None else up_to) + 1
        if trail.newest_first:
            numbers = range((page.after or end) - 1, 0, -1)
        else:
            numbers = range(page.after + 1, end)
        rows = decision_store.in_order(
            connection, agent.id, numbers, page.limit + 1, trail.episode, trail.arm
        )
    rows, cursor = page.of_rows(rows, lambda decision: decision.number, _bytes_of)
    return Page([entry_of(problem, decision) for decision in rows], cursor)


def export_audit(context: Context, trail: Trail, format: Format, scratch: Path) -> Path:
    """The decisions made up to now, as one file in `scratch`."""
    with context.database.read() as connection:
        made = agent_store.require(connection, trail.problem, trail.agent).decisions

    def entries() -> Iterator[AuditEntry]:
        cursor: str | None = "0"
        while cursor is not None:
            page = audit_page(context, trail, PageRequest(_EXPORTED_AT_ONCE, int(cursor)), made)
            yield from page.items
            cursor = page.next

    return export_decision_log(entries(), format, scratch)
