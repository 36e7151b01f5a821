"""Creating, changing, showing and deleting agents."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from ctpsrl.agent.action_probabilities import (
    ObservationPolicy,
    PolicyPage,
    PolicyQuery,
    estimate_policy,
)
from ctpsrl.agent.case_probabilities import Explanation, case_odds, explain
from ctpsrl.agent.feature_model import warm_up
from ctpsrl.agent.journal import Journal
from ctpsrl.agent.launch.assignment import salt_of
from ctpsrl.agent.status import AgentView, view_of
from ctpsrl.app.agents.cache import CachedAgent, Update
from ctpsrl.app.agents.launch import save_traffic
from ctpsrl.app.agents.model_fits import work_due
from ctpsrl.app.catalog.segments import freeze_segments
from ctpsrl.app.context import Context
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.errors import Conflict, NotFound
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.requests import OddsIn
from ctpsrl.learners.linear.feature_importance import MOST_CASES
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import problems as problem_store


def _read(context: Context, problem: str, name: str) -> tuple[CachedAgent, Update]:
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, name)
        cached = context.agent(row)
        return cached, cached.read_update(connection, row)


def get_agent(context: Context, problem: str, name: str, *, adopts: bool = False) -> AgentView:
    """With `adopts`, the agent takes up the present bounds at once, and not at its next draw."""
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, name)
        cached = context.agent(row)
        update = cached.read_update(connection, row, may_lag=not adopts)
        fitting = work_due(connection, update.contents, row) is not None
    if adopts and update.model is not None:
        warm_up()
    with cached.current(update, adopts=adopts) as agent:
        return view_of(name, update.problem, agent, row, row.created_at, row.now, fitting)


def get_odds(context: Context, problem: str, name: str, case: OddsIn) -> ObservationPolicy:
    cached, update = _read(context, problem, name)
    with cached.current(update) as agent:
        if not update.problem.goes_by_segments:
            return case_odds(update.problem, agent, case, case.step)
        copy = agent.copy()
    return case_odds(update.problem, copy, case, case.step)


def explain_agent(context: Context, problem: str, name: str) -> Explanation:
    """For a problem with features."""
    cached, update = _read(context, problem, name)
    with context.database.read() as connection:
        newest_first = range(update.row.decisions, 0, -1)
        recent = decision_store.in_order(connection, update.row.id, newest_first, MOST_CASES)
    with cached.current(update) as agent:
        assert agent.fitted is not None
        copy = agent.fitted.copy()
    return explain(update.contents.problem, copy, recent)


def get_policy(
    context: Context, problem: str, name: str, query: PolicyQuery, page: PageRequest
) -> PolicyPage:
    cached, update = _read(context, problem, name)
    with cached.current(update) as agent:
        copy = agent.copy()
    return estimate_policy(update.problem, copy, query, page)


def put_agent(
    context: Context,
    problem: str,
    name: str,
    changes: Mapping[str, Any],
    *,
    exists: bool | None = None,
) -> tuple[AgentView, bool]:
    """The agent, and whether it is new. Settings that `changes` leaves out keep their values.
    A page, which may be out of date, says whether it takes it that the agent `exists`."""

    def work(connection: sa.Connection) -> bool:
        head = problem_store.require(connection, problem, lock=True)
        find = agent_store.require if exists else agent_store.find
        if (stored := find(connection, problem, name, lock=True)) and exists is False:
            raise Conflict(
                "agent_exists", f"There is an agent {name!r} already. Choose another name."
            )
        settings = AgentSettings(**stored.settings if stored else {}).changed(changes)
        definition = context.catalog.problem(connection, head.id, head.revision)
        settings.require_fit(definition)
        require_datasets(dataset_store.of_problem(connection, head.id), settings.named_datasets)
        if stored:
            agent_store.update(connection, stored.id, settings=asdict(settings))
        else:
            agent_store.create(connection, head.id, name, asdict(settings))
        row = agent_store.require(connection, problem, name)
        journal = Journal(definition, settings, row, row.now, salt_of(problem, name))
        save_traffic(connection, row.id, journal)
        row.revision += 1
        agent_store.save_counters(connection, row)
        return stored is None

    is_new = context.database.write(work)
    freeze_segments(context, problem, even_undivided=False)
    return get_agent(context, problem, name, adopts=True), is_new


def list_agents(context: Context, problem: str, page: PageRequest) -> Page[AgentView]:
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        rows = agent_store.of_problem(connection, head.id, page.after, page.limit + 1)
    rows, cursor = page.of_rows(rows, lambda row: row.id)
    views = []
    for row in rows:
        with suppress(NotFound):
            views.append(get_agent(context, problem, row.name))
    return Page(views, cursor)


def delete_agent(context: Context, problem: str, name: str) -> None:
    def work(connection: sa.Connection) -> int:
        head = problem_store.require(connection, problem, lock=True)
        agent = agent_store.require(connection, problem, name, lock=True)
        agent_store.update(connection, agent.id, name=None)
        was_last = not agent_store.of_problem(connection, head.id, limit=1)
        if was_last and problem_store.segments(connection, head.id) is not None:
            problem_store.revise(connection, head.id, segments=None)
        return agent.id

    deleted = context.database.write(work)
    context.agents.drop(lambda key: key[1] == deleted)
