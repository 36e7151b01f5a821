"""Declaring, extending and deleting problems."""

import sqlalchemy as sa

from ctpsrl.app.context import Context
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import (
    ProblemChange,
    ProblemView,
    declared,
    extended,
    require_logs_available,
)
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.segments.episodes import EpisodeSegments
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql.problems import ProblemHead


def _view(head: ProblemHead, problem: ProblemSpec) -> ProblemView:
    return ProblemView.of(head.name, problem, head.created_at)


def put_problem(context: Context, name: str, change: ProblemChange) -> tuple[ProblemView, bool]:
    """The problem, and whether it is new."""

    def work(connection: sa.Connection) -> tuple[ProblemView, bool]:
        is_new = problem_store.find(connection, name, lock=True) is None
        is_new = is_new and problem_store.create(connection, name, declared(change))
        head = problem_store.require(connection, name, lock=True)
        stored = problem_store.definition(connection, head.id)
        problem = extended(stored, change)
        if problem != stored:
            for agent in (agents := agent_store.of_problem(connection, head.id)):
                AgentSettings(**agent.settings).require_suited(problem)
                if problem.reward != stored.reward:
                    agent_store.update(connection, agent.id, out_of_range=0)
            if problem.available != stored.available:
                held = context.catalog.contents(connection, head.id, name, head.revision).datasets
                require_logs_available(problem, ((n, d.counts) for n, (_, d) in held.items()))
            columns = problem_store.changeable(problem)
            if agents and problem.goes_by_segments and not stored.features:
                # What they have learned is by label.
                columns["segments"] = EpisodeSegments.none(problem).as_data()
            problem_store.revise(connection, head.id, **columns)
        return _view(head, problem), is_new

    return context.database.write(work)


def problem_definition(context: Context, name: str) -> tuple[ProblemHead, ProblemSpec]:
    with context.database.read() as connection:
        head = problem_store.require(connection, name)
        return head, context.catalog.problem(connection, head.id, head.revision)


def get_problem(context: Context, name: str) -> ProblemView:
    return _view(*problem_definition(context, name))


def list_problems(context: Context, page: PageRequest, only: str | None) -> Page[ProblemView]:
    with context.database.read() as connection:
        heads = problem_store.listed(connection, page.after, page.limit + 1, only)

        def bytes_of(head: ProblemHead) -> int:
            problem = context.catalog.problem(connection, head.id, head.revision)
            return sum(
                each.bytes + 4 * len(each) for each in (problem.observations, problem.actions)
            )

        heads, cursor = page.of_rows(heads, lambda head: head.id, bytes_of)
        views = [_view(h, context.catalog.problem(connection, h.id, h.revision)) for h in heads]
    return Page(views, cursor)


def delete_problem(context: Context, name: str) -> None:
    def work(connection: sa.Connection) -> int:
        problem_store.delete(
            connection, deleted := problem_store.require(connection, name, lock=True).id
        )
        return deleted

    deleted = context.database.write(work)
    context.catalog.forget(deleted)
    context.agents.drop(lambda key: key[0] == deleted)
