"""Fill an empty `MemoryStorage` from a saved agent."""

from dataclasses import asdict, replace

from ctpsrl.agent.snapshot import Snapshot
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.storage.agent_data import LIFT_POINTS, LIFT_TOTALS, SPENDING, TRAFFIC_EVENTS
from ctpsrl.storage.memory import MemoryStorage
from ctpsrl.storage.memory.decisions import reindex
from ctpsrl.storage.records import AgentRow, Experience
from ctpsrl_client.identity import identity


def restore(storage: MemoryStorage, saved: Snapshot) -> AgentRow:
    """Create the saved agent's problem, its datasets and the agent, without a feature model."""
    problem_id = _restore_problem(storage, saved)
    storage.agents.create(problem_id, saved.name, saved.settings, saved.salt)
    row = storage.agents.require(saved.problem_name, saved.name)
    fields = {"created_at": saved.created_at, "bounds_version": saved.bounds_version, "revision": 1}
    ids = (text for each in saved.decisions for text in (each.episode, each.unit, each.event))
    # The totals of units show only hashes.
    row.has_raw_ids = bool(saved.launch.units) or any(t and t != identity(t) for t in ids)
    storage.agents.update(row.id, **asdict(saved.counters), **fields)

    entry = storage.tables.agents[row.id]
    journal, learned = entry.journal, entry.learned
    journal.decisions = {(each.episode, each.step): each for each in saved.decisions}
    journal.episodes = saved.episodes
    if saved.problem.horizon > 1:
        journal.begun = {each.episode for each in saved.decisions} | saved.episodes.keys()
    reindex(entry)

    learned.detectors.by_key = saved.detectors
    learned.append(row.revision, Experience({}, added=saved.live))
    storage.experience.add_masks(row, saved.masks)
    storage.experience.add_releases(row, saved.bounds_version, saved.released)

    storage.launches.write(row.id, LIFT_TOTALS, saved.launch.totals)
    storage.launches.write(row.id, LIFT_POINTS, saved.launch.points)
    storage.launches.write(row.id, TRAFFIC_EVENTS, saved.launch.changes)
    storage.launches.write(row.id, SPENDING, saved.launch.spending)
    storage.launches.save_units(row.id, saved.launch.units)
    return row


def _restore_problem(storage: MemoryStorage, saved: Snapshot) -> int:
    storage.problems.create(saved.problem_name, saved.problem)
    problem_id = storage.problems.require(saved.problem_name).id
    storage.tables.problems[problem_id].last_bounds_version = saved.bounds_version - 1
    storage.tables.problems[problem_id].erasure_salt = saved.erased.salt or None
    storage.erasures.add(problem_id, saved.erased.items)
    for dataset in saved.datasets:
        row = storage.datasets.create(problem_id, dataset.name)
        rows = round(lines_per_pair(saved.problem.shape, dataset.counts, Table.REWARDS).sum())
        row = replace(row, confounded=dataset.confounded, gamma=dataset.gamma, rows=rows)
        row = replace(row, audit=saved.audits.get(dataset.name))
        storage.tables.datasets[row.id] = replace(row, restored=dataset.counts if rows else None)
    return problem_id
