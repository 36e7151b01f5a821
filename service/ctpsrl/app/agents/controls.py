"""The controls of a launch, for people who act on a page that may be out of date.

Every change but `stop` names the version of the controls that its author saw, and is refused if
the agent has changed since.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ctpsrl.agent.launch.arms import usual_action
from ctpsrl.app.agents.lifecycle import put_agent
from ctpsrl.app.context import Context
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.storage.agent_data import TRAFFIC_EVENTS
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow
from ctpsrl_client.messages import Message, Option, give

State = Literal["halted", "stopped", "shadow", "safe", "learning"]

_REQUESTS_CHECKED = 100
_OBSERVATIONS_LISTED = 5


@dataclass(frozen=True)
class Controls:
    """An agent's settings and state at one `version`.

    `share` is the traffic that is really served. Of the latest `requests`, `without_baseline` had
    no baseline. `once_stopped` has the action that such a request would get from the stopped agent,
    at the observations with the most logged rows.
    """

    settings: AgentSettings
    version: str
    state: State
    share: float
    requests: int
    without_baseline: int
    once_stopped: dict[str, str]


def state_of(tx: Transaction, row: AgentRow) -> State:
    """Return what the agent is doing. A traffic of 0 is shadow mode until it has served anyone."""
    if row.halted:
        return "halted"
    if row.settings.traffic:
        return "safe" if row.settings.mode == "safe" else "learning"
    has_served = any(each.traffic for each in tx.launches.read(row.id, TRAFFIC_EVENTS))
    return "stopped" if has_served or row.learned else "shadow"


def _version(tx: Transaction, row: AgentRow) -> str:
    # The last change of traffic tells a later stop from an earlier one.
    facts = row.id, row.settings, row.halted, tx.launches.read(row.id, TRAFFIC_EVENTS)[-1:]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _lack_baseline(tx: Transaction, row: AgentRow) -> list[bool]:
    latest = tx.decisions.in_order(row.id, range(row.decisions, 0, -1), _REQUESTS_CHECKED)
    return [each.baseline is None for each in latest if not each.step]


def _once_stopped(context: Context, tx: Transaction, row: AgentRow) -> dict[str, str]:
    state = context.catalog.state(tx, row.problem_id, row.problem_name, row.problem_revision)
    problem, settings, served = state.problem, row.settings, {}
    default = settings.default_action and problem.actions.find(settings.default_action)
    for index in (-state.rows.sum(axis=1)).argsort(kind="stable")[:_OBSERVATIONS_LISTED].tolist():
        offered = problem.offered(index, None) or frozenset(range(len(problem.actions)))
        offered = offered - settings.retired_actions(problem) or offered
        action = usual_action(state.rows, index, offered & {default} or offered)
        served[problem.observations[index]] = problem.actions[action]
    return served


def get_controls(context: Context, problem: str, name: str) -> Controls:
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        lacking = _lack_baseline(tx, row)
        return Controls(
            row.settings,
            _version(tx, row),
            state_of(tx, row),
            row.settings.traffic_served(row.halted > 0),
            len(lacking),
            sum(lacking),
            _once_stopped(context, tx, row),
        )


def stop(context: Context, problem: str, name: str) -> None:
    """Serve the baseline to everyone, whatever has happened to the agent meanwhile."""
    put_agent(context, problem, name, {"traffic": 0.0}, exists=True)


def change(
    context: Context, problem: str, name: str, changes: Mapping[str, Any], version: str
) -> None:
    """Change settings, unless that would undo a later change, do nothing, or refuse customers."""

    def check(tx: Transaction, row: AgentRow) -> None:
        if version != _version(tx, row):
            raise Conflict(
                "stale_form",
                "Nothing was saved, because the agent has changed since this form was loaded.",
            )
        new = row.settings.changed(changes)
        if not changes.get("traffic"):
            return
        if row.halted and new.halt_on_harm:
            template = (
                "The agent is halted, so it would get no traffic. To resume it although its lift "
                "shows harm, turn off {option} too."
            )
            if new.guardrails:
                template += " If a guardrail halted it, you can raise that guardrail instead."
            raise Conflict("halted", Message(template, option=Option("halt_on_harm")))
        if new.traffic < 1 and new.default_action is None and any(_lack_baseline(tx, row)):
            template = (
                "Recent requests had no baseline, and would be refused while the traffic is split. "
                "{fix} for them."
            )
            raise Invalid("baseline_required", Message(template, fix=give("default_action")))

    put_agent(context, problem, name, changes, exists=True, check=check)


def set_retired(
    context: Context, problem: str, name: str, action: str, is_retired: bool, version: str
) -> None:
    """Retire one action, or restore it."""
    with context.storage.read() as tx:
        others = [a for a in tx.agents.require(problem, name).settings.retired if a != action]
    change(context, problem, name, {"retired": others + [action] * is_retired}, version)
