"""An agent as a file that the library loads."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ctpsrl.agent.snapshot import Snapshot, write_snapshot
from ctpsrl.app.agents.cache import CachedAgent
from ctpsrl.app.agents.model_fits import is_of_present_logs
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Conflict
from ctpsrl.inference.counts import CELL
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import episodes as episode_store
from ctpsrl.storage.sql import launches


def export_snapshot(context: Context, problem: str, name: str, scratch: Path) -> Path:
    """Of the decisions, it has those that may still be needed: the steps of open episodes, and
    those that await an outcome. One with a deadline stays here, where its deadline will pass."""
    # Not the serving one, which may know more than this transaction sees.
    own = CachedAgent(context.database, context.catalog)
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, name)
        update = own.read_update(connection, row)
        rows = [e for e in episode_store.still_open(connection, row) if e.reward_window is None]
        policies = {
            i: episode_store.load_policy(connection, i) for i in {e.policy_id for e in rows}
        }
        steps = decision_store.of_episodes(connection, row.id, [each.episode for each in rows])
        steps += decision_store.awaiting_outcome(connection, row)
        launch = launches.without_units(connection, row.id)
        launch.units = launches.units(connection, row.id)
        if update.model is not None and not is_of_present_logs(update.contents, row):
            detail = "The agent is still fitting its logs. Try again when `fitting` is false."
            raise Conflict("still_fitting", detail)
    numbered = {decision.number: decision for decision in steps if decision.deadline is None}
    decisions = [decision for _, decision in sorted(numbered.items())]
    with own.current(update) as agent:
        snapshot = Snapshot(
            name,
            problem,
            row.created_at,
            update.problem,
            agent.evidence.datasets,
            update.settings,
            agent.bounds_version,
            replace(row, pending=sum(decision.learned_at is None for decision in decisions)),
            np.empty(0, CELL) if update.counts is None else update.counts,
            update.masks,
            frozenset(update.releases.get(agent.bounds_version, ())),
            decisions,
            {e.episode: e.opened(policies[e.policy_id]) for e in rows},
            agent.fitted,
            launch,
            update.watches,
        )
    return write_snapshot(snapshot, scratch / "agent.ctpsrl")
