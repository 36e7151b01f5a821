"""Declare, extend, list and delete problems."""

import time
from dataclasses import replace

from ctpsrl.app.agents.spending import forget_demand
from ctpsrl.app.catalog.audits import audit_after_change
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import (
    ProblemChange,
    ProblemView,
    declared,
    extended,
    require_logs_available,
)
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import ProblemRow


def put_problem(context: Context, name: str, change: ProblemChange) -> tuple[ProblemView, bool]:
    """Create or extend a problem. Return it, and whether it is new."""

    def work(tx: Transaction) -> tuple[ProblemView, bool]:
        is_missing = tx.problems.find(name, lock=True) is None
        is_new = is_missing and tx.problems.create(name, declared(change))
        row = tx.problems.require(name, lock=True)
        old = tx.problems.spec(row.id)
        dated = [replace(each, declared_at=time.time()) for each in change.metrics or ()]
        if (new := extended(old, replace(change, metrics=dated))) != old:
            _extend(context, tx, row, old, new)
        return ProblemView.of(name, new, row.created_at), is_new

    result = context.storage.write(work)
    if change.known_beforehand is not None or change.removed_features is not None:
        audit_after_change(context, name, may_lag=True)
    return result


def widen_reward(context: Context, name: str, change: ProblemChange) -> None:
    """Widen the reward range. Unlike `put_problem`, refuse a narrower one that was once valid."""
    present = problem_definition(context, name)[1].reward
    if change.reward and change.reward != present and not change.reward.holds(present):
        raise Conflict("problem_conflict", f"The reward is {present}. A range can only be widened.")
    put_problem(context, name, change)


def _extend(
    context: Context, tx: Transaction, row: ProblemRow, old: ProblemSpec, new: ProblemSpec
) -> None:
    agents = tx.agents.of_problem(row.id)
    for agent in agents:
        agent.settings.require_suited(new)
        try:
            agent.settings.require_limit_within_reach(new)
        except Invalid as fault:
            about = f"This change does not suit the limit of the agent {agent.name!r}. "
            raise Invalid(fault.code, about + fault.detail) from None
    if new.available != old.available:
        datasets = context.catalog.state(tx, row.id, row.name, row.revision).datasets
        require_logs_available(new, ((name, each.counts) for name, (_, each) in datasets.items()))
    if new.reward != old.reward:
        for agent in agents:
            tx.agents.update(agent.id, out_of_range=0)
    if new.costs != old.costs:
        for agent in (each for each in agents if each.settings.limit):
            forget_demand(tx, agent)
    tx.problems.revise(row.id, new)


def problem_definition(context: Context, name: str) -> tuple[ProblemRow, ProblemSpec]:
    """Return a problem's identity and its declaration."""
    with context.storage.read() as tx:
        row = tx.problems.require(name)
        return row, context.catalog.problem(tx, row.id, row.revision)


def get_problem(context: Context, name: str) -> ProblemView:
    row, problem = problem_definition(context, name)
    return ProblemView.of(name, problem, row.created_at)


def list_problems(context: Context, page: PageRequest, only: str | None) -> Page[ProblemView]:
    """List the problems, or `only` the one that a restricted key may see."""
    with context.storage.read() as tx:

        def spec(row: ProblemRow) -> ProblemSpec:
            return context.catalog.problem(tx, row.id, row.revision)

        def size(row: ProblemRow) -> int:
            labels = spec(row).observations, spec(row).actions
            return sum(each.bytes + 4 * len(each) for each in labels)

        rows = tx.problems.listed(page.after, page.limit + 1, only)
        rows, cursor = page.of_rows(rows, lambda row: row.id, size)
        return Page([ProblemView.of(row.name, spec(row), row.created_at) for row in rows], cursor)


def delete_problem(context: Context, name: str) -> None:
    """Delete a problem with all its logs, agents and decisions."""

    def work(tx: Transaction) -> int:
        problem_id = tx.problems.require(name, lock=True).id
        tx.problems.delete(problem_id)
        return problem_id

    deleted = context.storage.write(work)
    context.catalog.forget(deleted)
    context.agents.drop(lambda key: key[0] == deleted)
