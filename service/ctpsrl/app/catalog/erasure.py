"""Erasing customers and episodes.

Tombstones are stored first, so that nothing new about the customer can arrive. The rest is done in
short transactions, and repeating the request finishes an erasure that was interrupted.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.agent.erasure import Erased, new_name, scrubbed
from ctpsrl.agent.features import values_of
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.app.agents.ids import spellings
from ctpsrl.app.catalog.erased_categories import forget_own_categories
from ctpsrl.app.catalog.stored_rows import COUNTED, unpack_origins, unpack_states
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.live_requests import ErasureIn
from ctpsrl.domain.tombstones import EPISODE, UNIT, Tombstone, Tombstones, digest_of, scope_of_agent
from ctpsrl.ingest.parser.identities import identities
from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.stored.anonymise import (
    Anonymised,
    anonymised,
    erased_name,
    tombstones_for,
    tombstones_of_clusters,
    without_rows,
)
from ctpsrl.ingest.stored.text_index import Search, Shards, index_of
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow, StoredPart
from ctpsrl_client.identity import NO_UNIT, UUID, identity

_Address = tuple[int, int]
"""A chunk's part and position."""

_IDS_PER_TRANSACTION, _DECISIONS_PER_UNIT = 50, 100
# An id of this form means one episode everywhere, also in an upload of the agent's decisions.
_UNIQUE_ID = re.compile(f"[0-9a-f]{{32}}|{UUID}")


def erase(context: Context, problem: str, request: ErasureIn) -> Erased:
    """Remove the ids and features of these units and episodes from everything that is stored."""
    if nobody := [unit for unit in request.units if identity(unit) in NO_UNIT]:
        detail = (
            f"{nobody[0]!r} stands for any visitor who has no id. Erase their episodes instead."
        )
        raise Invalid("invalid_request", detail)
    erasure = _Erasure(context, problem, request)
    erasure.erase_logs(context.storage.write(erasure.bury))
    with context.storage.read() as tx:
        agents = tx.agents.of_problem(erasure.problem.id)
    for agent in agents:
        erasure.erase_decisions(agent)
    forget_own_categories(context, erasure.problem, erasure.categories, erasure.ids)
    context.storage.purge_overwritten()
    return erasure.found


class _Erasure:
    """One erasure. `categories` counts the erased rows and decisions that had each category."""

    def __init__(self, context: Context, problem: str, request: ErasureIn) -> None:
        self._storage, self._request = context.storage, request
        self.found, self.categories = Erased(), Counter[str]()
        self.ids = {
            each for text in (*request.units, *request.episodes) for each in spellings(text)
        }
        with self._storage.read() as tx:
            self.problem = tx.problems.require(problem)
            units = {each for unit in request.units for each in spellings(unit)}
            self._unique = {
                decision.episode
                for agent in tx.agents.of_problem(self.problem.id)
                for decision in tx.decisions.of_units(agent.id, units)
                if _UNIQUE_ID.fullmatch(decision.episode)
            }

    def _lock(self, tx: Transaction) -> None:
        tx.problems.lock(self.problem.name, self.problem.id)

    def bury(self, tx: Transaction) -> Tombstones:
        """Store the tombstones that apply everywhere, and return them."""
        self._lock(tx)
        salt = tx.erasures.ensure_salt(self.problem.id)
        items = tombstones_for(salt, UNIT, [*self._request.units, *self._unique])
        items += tombstones_for(salt, EPISODE, self._request.episodes)
        items += tombstones_of_clusters(salt, self._request.units)
        tx.erasures.add(self.problem.id, items)
        return Tombstones(salt, items)

    def _chunks_with(self, ids: Collection[str]) -> dict[_Address, bool]:
        search = Search(ids)
        with self._storage.read() as tx:
            return search.chunks(tx.erasures.index_entries(self.problem.id, search.shards))

    def erase_logs(self, erased: Tombstones) -> None:
        def find(address: _Address, data: bytes) -> Anonymised | None:
            new = anonymised(data, erased)
            if new and new.episodes and "unit" in chunks.column_names(data):
                self._erase_copies(address, new, erased.salt)
            return new

        for address, is_indexed in self._chunks_with([*self.ids, *self._unique]).items():
            self._erase_chunk(address, partial(find, address), is_indexed)

    def _erase_copies(self, address: _Address, found: Anonymised, salt: str) -> None:
        """Erase the same rows from other uploads of the log, in which they had no units."""

        def find(other: _Address, data: bytes) -> Anonymised | None:
            units, episodes = chunks.decode(data, only=("unit", "episode")).columns
            without_unit = identities(episodes.filter(units.is_null()).combine_chunks())
            if not pc.any(pc.is_in(without_unit, pa.array(found.episodes, pa.string()))).as_py():
                return None
            with self._storage.read() as tx:
                if not any(tx.uploads.origins(part_id) for part_id, _ in (address, other)):
                    return None
                own, others = _origins(tx, address), _origins(tx, other)
            is_stored = len(own) and len(others)
            return without_rows(data, salt, np.isin(others, own[found.rows])) if is_stored else None

        for other, is_indexed in self._chunks_with(found.episodes).items():
            if other[0] != address[0]:
                self._erase_chunk(other, partial(find, other), is_indexed)

    def _erase_chunk(
        self, address: _Address, find: Callable[[bytes], Anonymised | None], is_indexed: bool
    ) -> None:
        # The slow work is done with no lock, and again if another erasure got in between.
        while True:
            with self._storage.read() as tx:
                data = tx.erasures.chunk(*address)
            new = find(data) if data else None
            if data is None or (new is None and is_indexed):
                return
            shards = index_of(new.data if new else data)
            if part := self._storage.write(partial(self._rewrite, *address, data, new, shards)):
                self._count(part, address[1], new)
                return

    def _rewrite(
        self,
        part_id: int,
        position: int,
        old: bytes,
        new: Anonymised | None,
        shards: Shards,
        tx: Transaction,
    ) -> StoredPart | None:
        self._lock(tx)
        part = tx.erasures.lock_part(part_id)
        if part is None or tx.erasures.chunk(part_id, position) != old:
            return None
        tx.erasures.index_chunk(self.problem.id, part_id, position, shards)
        if new:
            tx.erasures.rewrite_chunk(part_id, position, new.data)
            unique = list(filter(_UNIQUE_ID.fullmatch, new.episodes))
            salt = tx.erasures.ensure_salt(self.problem.id)
            tx.erasures.add(self.problem.id, tombstones_for(salt, UNIT, unique))
        if upload := tx.uploads.find(self.problem.id, part.upload_id):
            tx.uploads.set_warnings(upload.id, scrubbed(upload.warnings, self.ids))
        if new and part.dataset_id and any(map(chunks.is_feature, chunks.column_names(old))):
            tx.datasets.mark_features_erased(part.dataset_id)
            tx.problems.revise(self.problem.id)
        return part

    def _count(self, part: StoredPart, position: int, new: Anonymised | None) -> None:
        """Count the erased rows of a chunk, without the copies that other uploads hide."""
        if new is None:
            return
        self.categories += new.categories
        rows = new.rows
        if part.states:
            with self._storage.read() as tx:
                earlier = (tx.erasures.chunk(part.id, k) for k in range(position))
                start = sum(map(chunks.row_count, filter(None, earlier)))
            rows = rows & (unpack_states(part.states)[start : start + len(rows)] == COUNTED)
        self.found.lines += int(rows.sum()) if part.dataset_id else 0

    def erase_decisions(self, agent: AgentRow) -> None:
        for scope, ids in ((UNIT, self._request.units), (EPISODE, self._request.episodes)):
            for start in range(0, len(ids), _IDS_PER_TRANSACTION):
                some = {
                    s for text in ids[start : start + _IDS_PER_TRANSACTION] for s in spellings(text)
                }
                while found := self._storage.write(partial(_erase_some, agent, scope, some)):
                    self.found.decisions += len(found)
                    self.categories.update(each for own in found for each in own)


def _origins(tx: Transaction, address: _Address) -> NDArray[np.uint64]:
    """Return where each row of a chunk was first stored. The copies of a row agree in this."""
    part_id, position = address
    stored = takewhile(bool, (tx.erasures.chunk(part_id, k) for k in count()))
    sizes = list(map(chunks.row_count, filter(None, stored)))
    origins = unpack_origins(part_id, tx.uploads.origins(part_id) if sizes else None, sum(sizes))
    return origins[sum(sizes[:position]) : sum(sizes[: position + 1])]


def _erase_some(
    agent: AgentRow, scope: str, ids: Collection[str], tx: Transaction
) -> list[set[str]]:
    """Erase some of the decisions with these ids, and return the categories of each."""
    locked, found = tx.agents.lock(agent), tx.decisions.of_episodes(agent.id, ids)
    if scope == UNIT:
        found = [each for each in found if each.unit is None]
        found += tx.decisions.of_units(agent.id, ids, _DECISIONS_PER_UNIT)
        tx.launches.erase_units(agent.id, [unit_key(agent.salt, unit) for unit in ids])
    if not (episodes := {each.episode for each in found}):
        return []
    steps = tx.decisions.of_episodes(agent.id, episodes)
    values = (
        [*values_of(s.features).values(), *values_of(s.next_features).values()] for s in steps
    )
    categories = [{value for value in own if isinstance(value, str)} for own in values]
    salt, own_scope = locked.erasure_salt or "", scope_of_agent(agent.salt)
    tx.erasures.add(agent.problem_id, [Tombstone(digest_of(salt, own_scope, e)) for e in episodes])
    locked.pending -= sum(step.learned_at is None for step in steps)
    # A later export then agrees with an uploaded one. A name is taken only if its id was reused.
    names = {each: erased_name(salt, each) for each in episodes}
    taken = {each.episode for each in tx.decisions.of_episodes(agent.id, names.values())}
    tx.decisions.erase(
        locked, {old: new_name() if new in taken else new for old, new in names.items()}
    )
    # A new revision tells the background loop that a fit may be due.
    locked.revision += 1
    tx.agents.save_counters(locked)
    # Some replicas have learned from the erased features and others never can. A new version makes
    # all of them rebuild the model from what is stored.
    version = locked.model.version and locked.model.version + 1
    tx.agents.update(agent.id, model=replace(locked.model, version=version, has_erased=True))
    return categories
