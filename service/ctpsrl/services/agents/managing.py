"""Creating, changing, showing and deleting agents."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.counts import Table
from ctpsrl.declaration import require_datasets
from ctpsrl.errors import NotFound
from ctpsrl.paging import Page, PageRequest, moment
from ctpsrl.services.agents.syncing import Belief, News
from ctpsrl.services.context import Context
from ctpsrl.store import agents as agent_store
from ctpsrl.store import datasets as dataset_store
from ctpsrl.store import problems as problem_store

_MANY_PENDING = 100


@dataclass(frozen=True)
class AgentCounts:
    """`learned` decisions are in the posterior, `pending` ones not yet; `late` ones got an
    outcome after their deadline."""

    episodes: int
    decisions: int
    learned: int
    pending: int
    late: int


@dataclass(frozen=True)
class ReleasedRow:
    """A row whose live outcomes contradict the logs, so that the agent now ignores those."""

    observation: str
    action: str
    table: Literal["reward", "transitions"]


@dataclass(frozen=True, kw_only=True)
class AgentView(AgentSettings):
    name: str
    counts: AgentCounts
    released: list[ReleasedRow]
    bounds_version: int
    warnings: list[str]
    created_at: datetime


def current_belief(context: Context, problem: str, name: str) -> tuple[News, Belief]:
    with context.database.read() as connection:
        agent = agent_store.require(connection, problem, name)
        mind = context.mind(agent)
        news = mind.read_news(connection, agent)
    return news, mind.absorb(news)


def get_agent(context: Context, problem: str, name: str) -> AgentView:
    news, belief = current_belief(context, problem, name)
    agent, definition = news.agent, news.contents.problem
    counts = AgentCounts(agent.episodes, agent.decisions, agent.learned, agent.pending, agent.late)
    released = [
        ReleasedRow(
            definition.observations[observation],
            definition.actions[action],
            "reward" if table == Table.REWARDS else "transitions",
        )
        for table, observation, action in sorted(belief.stored_releases)
    ]
    return AgentView(
        **vars(news.settings),
        name=agent.name,
        counts=counts,
        released=released,
        bounds_version=belief.bounds.version,
        warnings=_warnings(news.settings, counts, released),
        created_at=moment(agent.created_at),
    )


def _warnings(
    settings: AgentSettings, counts: AgentCounts, released: list[ReleasedRow]
) -> list[str]:
    warnings = []
    if settings.mode == "safe" and released:
        warnings.append(
            "Safe mode goes by the logs alone, and live outcomes have refuted some of them: see "
            "the released rows. Withdraw the stale logs, or go back to learning."
        )
    # Not `pending`, which forgets the decisions that retention has removed unlearned.
    silent = counts.decisions - counts.learned
    if settings.reward_window is None and silent >= max(_MANY_PENDING, counts.decisions / 5):
        warnings.append(
            f"{silent:,} of {counts.decisions:,} decisions have no outcome. If only successes are "
            "reported, the agent learns that everything succeeds: report zeros too, or set "
            "`reward_window` and `default_reward`."
        )
    if counts.late >= max(_MANY_PENDING, counts.learned / 20):
        warnings.append(
            f"{counts.late:,} outcomes came after their deadline and were not learned. "
            "A longer `reward_window` would take them in."
        )
    return warnings


def put_agent(
    context: Context, problem: str, name: str, changes: Mapping[str, Any]
) -> tuple[AgentView, bool]:
    """The agent, and whether it is new. Settings that `changes` leaves out keep their values."""

    def work(connection: sa.Connection) -> bool:
        head = problem_store.require(connection, problem, lock=True)
        stored = agent_store.find(connection, problem, name, lock=True)
        settings = replace(AgentSettings(**stored.settings if stored else {}), **changes)
        settings.require_fit(context.catalog.problem(connection, head.id, head.revision))
        require_datasets(dataset_store.of_problem(connection, head.id), settings.datasets or ())
        if stored:
            agent_store.update(connection, stored.id, settings=asdict(settings))
        else:
            agent_store.create(connection, head.id, name, asdict(settings))
        return stored is None

    is_new = context.database.write(work)
    return get_agent(context, problem, name), is_new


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
    def work(connection: sa.Connection) -> None:
        agent = agent_store.require(connection, problem, name, lock=True)
        agent_store.update(connection, agent.id, name=None)

    context.database.write(work)
