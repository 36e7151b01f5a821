"""Update a launch's totals, in the same transactions that begin and finish its episodes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.guardrails import cause_to_halt, exceeded, halted_by, note_traffic
from ctpsrl.agent.launch.lift import Lift, lift_of
from ctpsrl.agent.launch.metric_totals import Start
from ctpsrl.agent.launch.remeasurements import remeasured_episodes, remeasurements, start_of
from ctpsrl.agent.launch.totals import FinishedEpisode, Launch, Totals, finished_episodes
from ctpsrl.app.agents.return_history import RECENT_DECISIONS, add_to_history
from ctpsrl.app.context import Context
from ctpsrl.inference.lift import UnitTotals
from ctpsrl.storage.agent_data import LIFT_POINTS, LIFT_TOTALS, TRAFFIC_EVENTS
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow


def enrol(tx: Transaction, agent_id: int, journal: Journal, changes: JournalChanges) -> None:
    """Count the episodes that have just begun as unfinished, and note the costs being charged."""
    if not (changes.enrolled or _charges_launch(changes)):
        return
    totals = tx.launches.read(agent_id, LIFT_TOTALS)
    totals.note_costs(journal.problem.costs)
    if changes.enrolled:
        # Every episode that begins in this batch has this number or a higher one.
        totals.follow(journal.problem, journal.counters.decisions - len(changes.decided) + 1)
    totals.enrol(changes.enrolled)
    if totals.metrics or journal.problem.features:
        _begin_episodes(tx, agent_id, journal, changes, totals)
    tx.launches.write(agent_id, LIFT_TOTALS, totals)


def _begin_episodes(
    tx: Transaction, agent_id: int, journal: Journal, changes: JournalChanges, totals: Totals
) -> None:
    """Count new episodes of the split traffic for the metrics, and give them their covariates."""
    decided = {each.number: each for each in changes.decided}
    has_use_for_units = totals.metrics or totals.knows_units
    begun = (each for each in changes.enrolled if each.sign > 0 and each.traffic)
    starts = [start_of(journal, decided[each.number], each) for each in begun]
    starts = [each for each in starts if has_use_for_units or each.unit is None]
    with _units_of(tx, agent_id, totals, starts) as units:
        for start in starts:
            prediction = changes.predicted.get(start.number)
            decided[start.number].covariate = totals.begin(start, prediction, units)


@contextmanager
def _units_of(
    tx: Transaction, agent_id: int, totals: Totals, episodes: Iterable[Start | FinishedEpisode]
) -> Iterator[dict[int, UnitTotals]]:
    """Read the totals of the episodes' units, and store them once they have been changed."""
    keys = {totals.place_of(each.unit)[0] for each in episodes if each.unit is not None}
    units = tx.launches.units(agent_id, keys)
    yield units
    tx.launches.save_units(agent_id, units)


def count_metrics(
    tx: Transaction, locked: AgentRow, journal: Journal, changes: JournalChanges
) -> None:
    """Apply to the lift whatever a batch has changed in the metrics of its episodes."""
    if not (names := remeasured_episodes(journal.problem, changes)):
        return
    if journal.problem.horizon > 1:
        tx.decisions.load_episodes(locked, journal, names)
    totals = tx.launches.read(locked.id, LIFT_TOTALS)
    defaults = tuple(each.default for each in totals.metrics)
    if changed := list(remeasurements(journal, changes, names, defaults)):
        with _units_of(tx, locked.id, totals, (each.start for each in changed)) as units:
            totals.remeasure(changed, units)
        tx.launches.write(locked.id, LIFT_TOTALS, totals)
        _halt_if_harmful(tx, locked.id, journal, totals)


def _charges_launch(changes: JournalChanges) -> bool:
    overridden = (each for each in changes.reported.values() if each.taken is not None)
    charged = chain(changes.decided, changes.fell_back.values(), overridden)
    return any(each.cost and each.traffic is not None for each in charged)


def pool_units(tx: Transaction, agent_id: int) -> None:
    """Stop keeping totals for each unit, so that they do not outlast the unit's decisions."""
    totals = tx.launches.read(agent_id, LIFT_TOTALS)
    if not totals.is_pooled:
        pools = totals.pool(tx.launches.units(agent_id))
        tx.launches.erase_units(agent_id, None)
        tx.launches.save_units(agent_id, pools)
        tx.launches.write(agent_id, LIFT_TOTALS, totals)


def count_returns(
    tx: Transaction,
    locked: AgentRow,
    journal: Journal,
    changes: JournalChanges,
    keeps_history: bool,
) -> None:
    """Add the episodes that have just finished to the lift, and to the history of returns."""
    revised = changes.corrected.keys() | changes.recharged.keys()
    if journal.problem.horizon > 1:
        names = {each.episode for each in changes.settled} | {name for name, _ in revised}
        tx.decisions.load_episodes(locked, journal, names)
    elif not (keeps_history or revised) and all(d.traffic is None for d in changes.settled):
        return
    finished = list(finished_episodes(journal, changes))
    if keeps_history:
        add_to_history(tx, locked, finished)
    if randomised := [each for each in finished if each.traffic is not None]:
        _add_to_lift(tx, locked.id, journal, randomised)


def _add_to_lift(
    tx: Transaction, agent_id: int, journal: Journal, finished: Sequence[FinishedEpisode]
) -> None:
    launches = tx.launches
    totals = launches.read(agent_id, LIFT_TOTALS)
    with _units_of(tx, agent_id, totals, finished) as units:
        totals.add(finished, units)
    if point := totals.new_point(journal.problem, journal.now):
        launches.write(agent_id, LIFT_POINTS, [*launches.read(agent_id, LIFT_POINTS), point])
    launches.write(agent_id, LIFT_TOTALS, totals)
    _halt_if_harmful(tx, agent_id, journal, totals)


def _halt_if_harmful(tx: Transaction, agent_id: int, journal: Journal, totals: Totals) -> None:
    may_halt = journal.settings.halt_on_harm and not journal.counters.halted
    if may_halt and cause_to_halt(journal.problem, journal.settings, totals):
        update_traffic(tx, agent_id, journal)


def update_traffic(tx: Transaction, agent_id: int, journal: Journal) -> None:
    """Halt or resume the agent as its settings and its lift require, and record its traffic."""
    events = tx.launches.read(agent_id, TRAFFIC_EVENTS)
    note_traffic(journal, tx.launches.read(agent_id, LIFT_TOTALS), events)
    tx.launches.write(agent_id, TRAFFIC_EVENTS, events)


def read_launch(tx: Transaction, agent_id: int) -> Launch:
    """Return the agent's launch, without the totals of each unit."""
    read = tx.launches.read
    return Launch(
        read(agent_id, LIFT_TOTALS), read(agent_id, LIFT_POINTS), read(agent_id, TRAFFIC_EVENTS)
    )


def guardrail_states(
    context: Context, problem: str, name: str
) -> tuple[str | None, dict[str, bool]]:
    """Return what has halted the agent, and by metric whether its guardrail is exceeded."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        spec = context.catalog.problem(tx, row.problem_id, row.problem_revision)
        found = exceeded(spec, row.settings, tx.launches.read(row.id, LIFT_TOTALS))
    states = {spec.metrics[k].name: k in found for k in row.settings.tolerated_harms(spec)}
    return halted_by(spec, row.halted), states


def get_lift(context: Context, problem: str, name: str) -> Lift:
    """Return the agent's gain over the baseline."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        spec = context.catalog.problem(tx, row.problem_id, row.problem_revision)
        recent = partial(
            tx.decisions.in_order, row.id, range(row.decisions, 0, -1), RECENT_DECISIONS
        )
        return lift_of(spec, row.settings, read_launch(tx, row.id), recent)
