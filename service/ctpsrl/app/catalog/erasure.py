"""Erasing customers and episodes.

The work is done in short transactions. The decisions that link a customer to episodes are erased
last, so repeating the request finishes an erasure that was interrupted.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

from ctpsrl.agent.erasure import Erased, new_name, scrubbed
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.app.agents.ids import spellings
from ctpsrl.app.catalog.problems import problem_definition
from ctpsrl.app.context import Context
from ctpsrl.domain.requests import ErasureIn
from ctpsrl.ingest.stored.chunks import without_episodes
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow, ChunkAddress

_EPISODES_PER_TRANSACTION = 200


def erase(context: Context, problem: str, request: ErasureIn) -> Erased:
    """Remove the ids and features of these units and episodes from all logs and decisions."""
    storage, erased = context.storage, Erased()
    units, named = (
        {each for text in given for each in spellings(text)}
        for given in (request.units, request.episodes)
    )
    with storage.read() as tx:
        problem_id = tx.problems.require(problem).id
        agents = tx.agents.of_problem(problem_id)
        own = {
            agent.id: {each.episode for each in tx.decisions.of_units(agent.id, units)}
            for agent in agents
        }
    # In a log, the customer's id often serves as the episode's.
    ids = units.union(named, *own.values())
    erased.lines = _erase_from_logs(context, problem, ids)
    for agent in agents:
        episodes = sorted({*named, *own[agent.id]})
        for start in range(0, len(episodes), _EPISODES_PER_TRANSACTION):
            some = episodes[start : start + _EPISODES_PER_TRANSACTION]
            erased.decisions += storage.write(partial(_erase_decisions, agent, some))
        storage.write(partial(_erase_unit_totals, agent, units))
    storage.purge_overwritten()
    return erased


def _erase_from_logs(context: Context, problem: str, ids: Collection[str]) -> int:
    """Anonymise these episodes in the stored logs, and return the number of their rows."""
    row, spec = problem_definition(context, problem)
    rename, rows = cache(lambda _: new_name()), 0

    def rewrite(address: ChunkAddress, tx: Transaction) -> int:
        tx.problems.lock(problem, row.id)
        upload = tx.uploads.find(row.id, address.upload_id)
        if upload is None or (stored := tx.uploads.chunk(address)) is None:
            return 0
        data, found = without_episodes(stored, ids, rename)
        tx.uploads.rewrite(address, data, scrubbed(upload.warnings, ids))
        if spec.features:
            tx.datasets.mark_rewritten(row.id, address.dataset)
            tx.problems.revise(row.id)
        return found

    with context.storage.read() as tx:
        datasets = [dataset.id for dataset in tx.datasets.of_problem(row.id).values()]
        addresses = tx.uploads.chunk_addresses(datasets)
    for address in addresses:
        with context.storage.read() as tx:
            data = tx.uploads.chunk(address)
        if data is not None and without_episodes(data, ids, rename)[1]:
            rows += context.storage.write(partial(rewrite, address))
    return rows


def _erase_decisions(agent: AgentRow, episodes: Collection[str], tx: Transaction) -> int:
    locked = tx.agents.lock(agent)
    found = tx.decisions.erase(agent.id, episodes)
    if found:
        # Some replicas have learned from the erased features and others never can. A new version
        # makes all of them rebuild the model from what is stored.
        version = locked.model.version and locked.model.version + 1
        model = replace(locked.model, version=version, has_erased=True)
        # A new revision tells the background loop that a fit may be due.
        tx.agents.update(agent.id, model=model, revision=locked.revision + 1)
    return found


def _erase_unit_totals(agent: AgentRow, units: Collection[str], tx: Transaction) -> None:
    tx.launches.erase_units(agent.id, [unit_key(agent.salt, unit) for unit in units])
