"""Erasure, in short transactions. The ids go last, so a repeat finishes one that was cut off."""

from collections.abc import Callable, Collection
from functools import cache, partial

import sqlalchemy as sa

from ctpsrl.agent.erasure import Erased, new_name, scrubbed
from ctpsrl.agent.launch.assignment import salt_of, unit_key
from ctpsrl.app.catalog.problems import problem_definition
from ctpsrl.app.context import Context
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.stored.chunks import without_episodes
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import episodes as episode_store
from ctpsrl.storage.sql import launches
from ctpsrl.storage.sql import models as model_store
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql import uploads as upload_store
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.problems import ProblemHead

_EPISODES_AT_ONCE = 200


def erase(
    context: Context, problem: str, units: Collection[str], episodes: Collection[str]
) -> Erased:
    database, (head, definition) = context.database, problem_definition(context, problem)
    with database.read() as connection:
        agents = agent_store.of_problem(connection, head.id)
        own = {a.id: decision_store.episodes_of_units(connection, a.id, units) for a in agents}
        datasets = [each.id for each in dataset_store.of_problem(connection, head.id).values()]
        places = upload_store.chunk_places(connection, datasets)
    # In a log, the customer's id often serves as the episode's.
    ids, erased = {*units, *episodes}.union(*own.values()), Erased()
    rename = cache(lambda _: new_name())
    for place in places:
        with database.read() as connection:
            data = upload_store.chunk(connection, *place[2:])
        if data is not None and without_episodes(data, ids, rename)[1]:
            erased.lines += database.write(partial(_in_chunk, head, definition, place, ids, rename))
    for agent in agents:
        names = sorted({*episodes, *own[agent.id]})
        for start in range(0, len(names), _EPISODES_AT_ONCE):
            some = names[start : start + _EPISODES_AT_ONCE]
            erased.decisions += database.write(partial(_in_trail, agent, some))
        keys = [unit_key(salt_of(problem, agent.name), unit) for unit in units]
        database.write(partial(launches.erase_units, agent_id=agent.id, keys=keys))
    database.drop_old_copies()
    return erased


def _in_chunk(
    head: ProblemHead,
    problem: ProblemSpec,
    place: tuple[int, str, int, int],
    ids: Collection[str],
    rename: Callable[[str], str],
    connection: sa.Connection,
) -> int:
    upload_id, dataset, *where = place
    problem_store.lock_same(connection, head.name, head.id)
    upload = upload_store.find(connection, head.id, id=upload_id)
    if upload is None or (stored := upload_store.chunk(connection, *where)) is None:
        return 0
    data, lines = without_episodes(stored, ids, rename)
    upload_store.replace_chunk(connection, where[0], where[1], data)
    upload_store.replace_warnings(connection, upload_id, scrubbed(upload.warnings, ids))
    if problem.features:
        dataset_store.note_rewritten(connection, head.id, dataset)
        problem_store.revise(connection, head.id)
    return lines


def _in_trail(agent: AgentRow, episodes: Collection[str], connection: sa.Connection) -> int:
    locked = agent_store.lock(connection, agent)
    episode_store.end(connection, agent.id, episodes)
    found = decision_store.erase(connection, agent.id, episodes)
    if found:
        # Some replicas have learned from the features that are now gone, and others never can.
        model_store.require_reload(connection, locked)
    return found
