"""A launch's totals, which change in the transaction that settles an outcome, and so once."""

from collections.abc import Sequence

import sqlalchemy as sa

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.lift import Lift, lift_of
from ctpsrl.agent.launch.totals import FinishedEpisode, finished_episodes, note_traffic
from ctpsrl.app.agents.history import add_to_curve
from ctpsrl.app.context import Context
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import launches
from ctpsrl.storage.sql.agents import AgentRow


def count_returns(
    connection: sa.Connection, row: AgentRow, journal: Journal, changes: JournalChanges
) -> None:
    """The caller holds the agent's lock, has stored the outcomes, and will store the counters."""
    if journal.problem.horizon > 1:
        names = {each.episode for each in changes.settled} | {name for name, _ in changes.corrected}
        for step in decision_store.of_episodes(connection, row.id, names):
            journal.decisions.setdefault((step.episode, step.step), step)
    finished = list(finished_episodes(journal, changes))
    add_to_curve(connection, row, finished)
    if split := [each for each in finished if each.traffic is not None]:
        _add_to_lift(connection, row.id, journal, split)


def _add_to_lift(
    connection: sa.Connection, agent_id: int, journal: Journal, finished: Sequence[FinishedEpisode]
) -> None:
    keys = {each.unit for each in finished if each.unit is not None and each.traffic}
    totals, units = (
        launches.TOTALS.read(connection, agent_id),
        launches.units(connection, agent_id, keys),
    )
    totals.add(finished, units)
    if point := totals.new_point(journal.problem, journal.now):
        points = launches.POINTS.read(connection, agent_id)
        launches.POINTS.write(connection, agent_id, [*points, point])
    launches.TOTALS.write(connection, agent_id, totals)
    launches.save_units(connection, agent_id, units)
    may_halt = journal.settings.halt_on_harm and not journal.counters.halted
    if may_halt and totals.is_harmful(journal.problem):
        save_traffic(connection, agent_id, journal)


def save_traffic(connection: sa.Connection, agent_id: int, journal: Journal) -> None:
    """As `count_returns`, after a change of settings."""
    changes = launches.CHANGES.read(connection, agent_id)
    note_traffic(journal, launches.TOTALS.read(connection, agent_id), changes)
    launches.CHANGES.write(connection, agent_id, changes)


def get_lift(context: Context, problem: str, name: str) -> Lift:
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, name)
        definition = context.catalog.problem(connection, row.problem_id, row.problem_revision)
        return lift_of(definition, launches.without_units(connection, row.id))
