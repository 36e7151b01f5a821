"""The decision log: every decision that is still stored, with its outcome."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ctpsrl.agent.decision_log import AuditEntry, entry_of, export_decision_log
from ctpsrl.agent.records import Arm, Decision
from ctpsrl.app.agents.ids import stored_episode
from ctpsrl.app.context import Context
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.queries import DecisionLogQuery
from ctpsrl.ingest import Format

_EXPORTED_PER_TRANSACTION = 2000
_BYTES_PER_ENTRY = 800
_BYTES_PER_METRIC = 24


def _size(metric_bytes: int, decision: Decision) -> int:
    """Estimate the bytes of a decision as JSON, of which its metrics take `metric_bytes`."""
    texts = decision.features, decision.next_features, decision.allowed, decision.reports
    return _BYTES_PER_ENTRY + metric_bytes + 2 * sum(len(text) for text in texts if text)


def list_decisions(
    context: Context,
    problem: str,
    name: str,
    query: DecisionLogQuery,
    page: PageRequest,
    up_to: int | None = None,
) -> Page[AuditEntry]:
    """Return a page of the decision log, optionally only of the first `up_to` decisions."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        spec, state = context.catalog.problem(tx, row.problem_id, row.problem_revision), None
        if spec.goes_by_segments:
            state = context.catalog.state(tx, row.problem_id, problem, row.problem_revision)
        end = (row.decisions if up_to is None else up_to) + 1
        if query.order == "newest":
            numbers = range((page.after or end) - 1, 0, -1)
        else:
            numbers = range(page.after + 1, end)
        episode = query.episode and stored_episode(tx, row, query.episode)
        found = tx.decisions.in_order(row.id, numbers, page.limit + 1, episode, query.arm)
    size = partial(_size, sum(len(name) + _BYTES_PER_METRIC for name in spec.metric_names))
    found, cursor = page.of_rows(found, lambda decision: decision.number, size)
    spec = context.catalog.by_segment(state).problem if state and found else spec
    return Page([entry_of(spec, decision) for decision in found], cursor)


def export_decisions(
    context: Context,
    problem: str,
    name: str,
    query: DecisionLogQuery,
    format: Format,
    scratch: Path,
) -> Path:
    """Write the decisions made up to now to one file in `scratch`."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        metrics = context.catalog.problem(tx, row.problem_id, row.problem_revision).metric_names
    arms: list[Arm] = ["agent", "baseline"] if row.settings.uses_baseline else ["agent"]

    def entries() -> Iterator[AuditEntry]:
        cursor: str | None = "0"
        while cursor is not None:
            request = PageRequest(_EXPORTED_PER_TRANSACTION, int(cursor))
            page = list_decisions(context, problem, name, query, request, row.decisions)
            yield from page.items
            cursor = page.next

    return export_decision_log(entries(), metrics, dict.fromkeys(arms, row.mark), format, scratch)
