"""Declaring, extending and deleting problems."""

from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from ctpsrl.errors import Conflict, Invalid
from ctpsrl.problem import Definition, Goal, Labels, Reward
from ctpsrl.services.agents.settings import AgentSettings
from ctpsrl.services.context import Context
from ctpsrl.services.paging import Page, PageRequest, moment
from ctpsrl.store import agents as agent_store
from ctpsrl.store import problems as problem_store
from ctpsrl.store.problems import ProblemHead


@dataclass(frozen=True)
class ProblemChange:
    """None leaves a field as it is, or at its default."""

    observations: list[str] | None = None
    actions: list[str] | None = None
    horizon: int | None = None
    reward: Reward | None = None
    goal: Goal | None = None


@dataclass(frozen=True)
class RewardValues:
    values: list[float]


@dataclass(frozen=True)
class RewardRange:
    min: float
    max: float


@dataclass(frozen=True)
class ProblemView:
    name: str
    observations: list[str]
    actions: list[str]
    horizon: int
    reward: RewardValues | RewardRange
    goal: Goal
    created_at: datetime


def _view(head: ProblemHead, problem: Definition) -> ProblemView:
    reward = problem.reward
    return ProblemView(
        head.name,
        list(problem.observations),
        list(problem.actions),
        problem.horizon,
        RewardRange(reward.low, reward.high) if reward.is_range else RewardValues([*reward.values]),
        problem.goal,
        moment(head.created_at),
    )


def put_problem(context: Context, name: str, change: ProblemChange) -> tuple[ProblemView, bool]:
    """The problem, and whether it is new."""

    def work(connection: sa.Connection) -> tuple[ProblemView, bool]:
        is_new = problem_store.find(connection, name, lock=True) is None
        is_new = is_new and problem_store.create(connection, name, _declared(change))
        head = problem_store.require(connection, name, lock=True)
        stored = problem_store.definition(connection, head.id)
        problem = _extended(stored, change)
        if problem != stored:
            for agent in agent_store.of_problem(connection, head.id):
                AgentSettings(**agent.settings).require_affordable(problem.shape)
            labels = {"observations": problem.observations, "actions": problem.actions}
            problem_store.revise(connection, head.id, **labels)
        return _view(head, problem), is_new

    return context.database.write(work)


def _declared(change: ProblemChange) -> Definition:
    if change.actions is None or change.reward is None:
        raise Invalid("invalid_request", "A new problem needs `actions` and `reward`.")
    observations = Labels(change.observations or ["all"])
    problem = Definition(
        observations,
        Labels(change.actions),
        change.horizon or 1,
        change.reward,
        change.goal or "max",
    )
    problem.shape.require_within_limits()
    return problem


def _extended(problem: Definition, change: ProblemChange) -> Definition:
    remedy = "What was learned rests on it: declare another problem, or delete this one."
    if change.horizon not in (None, problem.horizon):
        raise Conflict("problem_conflict", f"The horizon is {problem.horizon}. {remedy}")
    if change.reward not in (None, problem.reward):
        raise Conflict("problem_conflict", f"The reward is {problem.reward}. {remedy}")
    if change.goal not in (None, problem.goal):
        raise Conflict("problem_conflict", f"The goal is {problem.goal!r}. {remedy}")
    extended = replace(
        problem,
        observations=problem.observations.extended(change.observations or ()),
        actions=problem.actions.extended(change.actions or ()),
    )
    extended.shape.require_within_limits()
    return extended


def problem_definition(context: Context, name: str) -> tuple[ProblemHead, Definition]:
    with context.database.read() as connection:
        head = problem_store.require(connection, name)
        return head, context.library.problem(connection, head.id, head.revision)


def get_problem(context: Context, name: str) -> ProblemView:
    return _view(*problem_definition(context, name))


def list_problems(context: Context, page: PageRequest, only: str | None) -> Page[ProblemView]:
    with context.database.read() as connection:
        heads = problem_store.listed(connection, page.after, page.limit + 1, only)
        heads, cursor = page.of_rows(heads, lambda head: head.id)
        views = [_view(h, context.library.problem(connection, h.id, h.revision)) for h in heads]
    return Page(views, cursor)


def delete_problem(context: Context, name: str) -> None:
    def work(connection: sa.Connection) -> None:
        problem_store.delete(connection, problem_store.require(connection, name, lock=True).id)

    context.database.write(work)
