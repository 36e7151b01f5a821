"""Create, change, inspect and delete agents."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ctpsrl.agent.action_probabilities import (
    ObservationPolicy,
    PolicyPage,
    PolicyQuery,
    case_odds,
    estimate_policy,
)
from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.feature_learner import unknown_categories
from ctpsrl.agent.feature_model import FittedModel, warm_up
from ctpsrl.agent.launch.assignment import new_salt
from ctpsrl.agent.status import AgentView, about_unknown_categories, view_of
from ctpsrl.app.agents.cache import LoadedAgent, Update
from ctpsrl.app.agents.launch import update_traffic
from ctpsrl.app.agents.model_fits import fit_if_due, work_due
from ctpsrl.app.agents.spending import restart_if_changed
from ctpsrl.app.catalog.audits import audit_after_change
from ctpsrl.app.context import Context
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.errors import Conflict, Invalid, NotFound
from ctpsrl.domain.live_requests import OddsIn
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.queries import AgentPolicyQuery
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow

# The numbers of recent decisions in which unknown categories are counted.
_MIN_RECENT, _MAX_RECENT = 20, 200

NEEDS_SERVICE: dict[str, Any] = {
    "reward_window": None,
    "default_reward": None,
    "retention": None,
    "max_staleness": 0,
}
"""The settings that need work between calls, each with the value that turns it off."""


def settings_needing_service(settings: AgentSettings) -> list[str]:
    return [name for name, off in NEEDS_SERVICE.items() if getattr(settings, name) != off]


@contextmanager
def _current(
    context: Context, problem: str, name: str, *, to_serve: bool = False
) -> Iterator[tuple[LoadedAgent, Update, bool]]:
    """Lock the agent's up-to-date posterior. Yield it, what was read, and if a fit is due."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        if context.is_embedded:
            fit_if_due(context, tx, row)
        cached = context.agent(row)
        update = cached.read_update(tx, row, may_lag=not to_serve)
        is_fitting = work_due(tx, update.configuration.state, row) is not None
    # The library has no other callers to hold up, so it compiles only what it comes to need.
    if to_serve and update.model is not None and not context.is_embedded:
        warm_up()
    with cached.lock:
        yield cached.apply(update, to_serve=to_serve), update, is_fitting


def get_agent(context: Context, problem: str, name: str, *, to_serve: bool = False) -> AgentView:
    """Describe an agent. With `to_serve`, also make it switch to the current bounds now."""
    with _current(context, problem, name, to_serve=to_serve) as (loaded, update, is_fitting):
        spec, model, row = loaded.problem, loaded.maker.learner.save(), update.row
        view = view_of(
            name, spec, loaded.maker, row, row.created_at, row.now, is_fitting, update.spending
        )
        view.warnings.extend(_about_logs(loaded))
    if isinstance(model, FittedModel) and row.decisions >= _MIN_RECENT:
        with context.storage.read() as tx:
            recent = tx.decisions.in_order(row.id, range(row.decisions, 0, -1), _MAX_RECENT)
        if len(recent) >= _MIN_RECENT:
            view.warnings.extend(about_unknown_categories(unknown_categories(spec, model, recent)))
    return view


def _about_logs(loaded: LoadedAgent) -> list[str]:
    """Return the audits' warnings about the features, and about the agent's own datasets."""
    state = loaded.configuration.state
    chosen = state.chosen(loaded.configuration.datasets)
    found = [each.text for each in state.suspects]
    return found + [text for row, _ in chosen for text in row.applied_audit.warnings]


def get_odds(context: Context, problem: str, name: str, case: OddsIn) -> ObservationPolicy:
    """Return the probability and the value of each action for one context."""
    return case_odds(*copy_of_agent(context, problem, name), case)


def copy_of_agent(context: Context, problem: str, name: str) -> tuple[ProblemSpec, DecisionMaker]:
    """Return the agent's problem and a copy of the agent, so that decisions can go on meanwhile."""
    with _current(context, problem, name) as (loaded, *_):
        return loaded.problem, loaded.maker.copy()


def get_policy(
    context: Context,
    problem: str,
    name: str,
    query: AgentPolicyQuery,
    page: PageRequest,
    seconds: float = PolicyQuery.seconds,
) -> PolicyPage:
    """Estimate how likely a new episode is to take each action, in about this many seconds."""
    spec, copy = copy_of_agent(context, problem, name)
    wanted = PolicyQuery(
        query.step, query.observations or (), query.draws, seconds, baseline=query.baseline
    )
    return estimate_policy(spec, copy, wanted, page)


def put_agent(
    context: Context,
    problem: str,
    name: str,
    changes: Mapping[str, Any],
    *,
    exists: bool | None = None,
    check: Callable[[Transaction, AgentRow], None] | None = None,
) -> tuple[AgentView, bool]:
    """Create an agent or change some of its settings. Return it, and whether it is new.

    If `exists` is True, the agent must already exist. If it is False, the agent must be new.
    `check` sees an existing agent under its lock, and may refuse the change.
    """

    def work(tx: Transaction) -> bool:
        owner = tx.problems.require(problem, lock=True)
        old = (tx.agents.require if exists else tx.agents.find)(problem, name, lock=True)
        if old and exists is False:
            detail = f"There is already an agent {name!r}. Choose another name."
            raise Conflict("agent_exists", detail)
        if old and check:
            check(tx, old)
        settings = (old.settings if old else AgentSettings()).changed(changes)
        if context.is_embedded and (refused := ", ".join(settings_needing_service(settings))):
            detail = f"Only a running service can apply {refused}. Start one with `ctpsrl serve`."
            raise Invalid("needs_service", detail)
        spec = context.catalog.problem(tx, owner.id, owner.revision)
        # The problem may have outgrown another setting, which must not prevent a stop.
        if not old or changes != {"traffic": 0}:
            settings.require_fit(spec)
            require_datasets(tx.datasets.of_problem(owner.id), settings.named_datasets)
        salt = new_salt(problem, name, settings.seed, tx.agents.count_deleted(owner.id, name))
        if old:
            restart_if_changed(tx, old, settings.limit)
            # A seed that is set before the first decision makes the arms repeatable too.
            tx.agents.update(old.id, settings=settings, salt=old.salt if old.decisions else salt)
        else:
            tx.agents.create(owner.id, name, settings, salt)
        row = tx.agents.require(problem, name)
        update_traffic(tx, row.id, tx.decisions.journal(row, spec))
        row.revision += 1
        tx.agents.save_counters(row)
        return old is None

    is_new = context.storage.write(work)
    if is_new:
        audit_after_change(context, problem)
    return get_agent(context, problem, name, to_serve=True), is_new


def list_agents(context: Context, problem: str, page: PageRequest) -> Page[AgentView]:
    with context.storage.read() as tx:
        rows = tx.agents.of_problem(tx.problems.require(problem).id, page.after, page.limit + 1)
    rows, cursor = page.of_rows(rows, lambda row: row.id)
    views = []
    for row in rows:
        with suppress(NotFound):
            views.append(get_agent(context, problem, row.name))
    return Page(views, cursor)


def delete_agent(context: Context, problem: str, name: str) -> None:
    """Delete an agent with its decisions and everything that it learned."""

    def work(tx: Transaction) -> tuple[int, int]:
        problem_id = tx.problems.require(problem, lock=True).id
        row = tx.agents.require(problem, name, lock=True)
        tx.agents.delete(row)
        return problem_id, row.id

    deleted = context.storage.write(work)
    context.agents.drop(lambda key: key == deleted)
