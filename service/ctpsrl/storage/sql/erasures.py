"""Tombstones and the index of the texts in logs, in SQL."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import orjson
import sqlalchemy as sa

from ctpsrl.domain.tombstones import Tombstone, Tombstones, new_salt
from ctpsrl.ingest.stored.text_index import IndexEntry, Shards
from ctpsrl.storage.erasure_data import Erasures
from ctpsrl.storage.records import StoredPart
from ctpsrl.storage.sql import tables as t
from ctpsrl.storage.sql.decisions import IN_ORDER
from ctpsrl.storage.sql.repository import SqlRepository

_VALUES_PER_QUERY = 5_000
_HAS_HINT = t.tombstones.c.hint.is_not(None)
_AMONG = sa.select(t.tombstones.c.digest).where(
    t.tombstones.c.problem_id == sa.bindparam("problem"),
    t.tombstones.c.digest.in_(sa.bindparam("digests", expanding=True)),
)


def _batches(values: Sequence[int]) -> Iterator[Sequence[int]]:
    return (values[k : k + _VALUES_PER_QUERY] for k in range(0, len(values), _VALUES_PER_QUERY))


class SqlErasures(SqlRepository, Erasures):
    def _salt(self, problem_id: int) -> str | None:
        query = sa.select(t.problems.c.erasure_salt).filter_by(id=problem_id)
        salt: str | None = self._connection.scalar(query)
        return salt

    def ensure_salt(self, problem_id: int) -> str:
        if stored := self._salt(problem_id):
            return stored
        update, salt = t.problems.update().filter_by(id=problem_id), new_salt()
        self._connection.execute(update.values(erasure_salt=salt))
        return salt

    def add(self, problem_id: int, tombstones: Iterable[Tombstone]) -> None:
        given = list(tombstones)
        known = self.among(problem_id, [each.digest for each in given if each.hint is None])
        if rows := [each._asdict() for each in given if each.digest not in known]:
            self._connection.execute(t.tombstones.insert().values(problem_id=problem_id), rows)

    def among(self, problem_id: int, digests: Collection[int]) -> set[int]:
        queries = ({"problem": problem_id, "digests": some} for some in _batches(list(digests)))
        return {digest for each in queries for digest in self._connection.scalars(_AMONG, each)}

    def last(self, problem_id: int) -> int:
        query = sa.select(sa.func.max(t.tombstones.c.id)).filter_by(problem_id=problem_id)
        return self._connection.scalar(query.where(_HAS_HINT)) or 0

    def since(self, problem_id: int, last: int = 0, *, for_logs: bool = True) -> Tombstones:
        own = t.tombstones.c
        query = sa.select(own.id, own.digest, own.hint).filter_by(problem_id=problem_id)
        query = query.where(own.id > last, *[_HAS_HINT] * for_logs).order_by(own.id)
        if not (rows := self._connection.execute(query).all()):
            return Tombstones(last=last)
        items = [Tombstone(digest, hint) for _, digest, hint in rows]
        return Tombstones(self._salt(problem_id) or "", items, rows[-1].id)

    def index_chunk(self, problem_id: int, part_id: int, position: int, shards: Shards) -> None:
        chunk = {"part_id": part_id, "position": position}
        self._connection.execute(t.log_index.delete().filter_by(**chunk))
        if rows := [{"shard": number, "fingerprints": own} for number, own in shards.items()]:
            self._connection.execute(
                t.log_index.insert().values(problem_id=problem_id, **chunk), rows
            )

    def index_entries(
        self, problem_id: int, shards: Sequence[int], limit: int | None = None
    ) -> list[IndexEntry]:
        columns = (t.log_index.c[name] for name in IndexEntry._fields)
        query = sa.select(*columns).where(t.log_index.c.problem_id == problem_id).limit(limit)
        queries = (query.where(t.log_index.c.shard.in_(some)) for some in _batches(shards))
        return [IndexEntry(*row) for each in queries for row in self._connection.execute(each)]

    def lock_part(self, part_id: int) -> StoredPart | None:
        own = t.log_parts.c
        query = sa.select(own.id, own.upload_id, own.dataset_id, t.log_states.c.states)
        query = query.select_from(t.log_parts.outerjoin(t.log_states)).where(own.id == part_id)
        row = self._connection.execute(query.with_for_update(of=t.log_parts)).first()
        return StoredPart(*row) if row else None

    def chunk(self, part_id: int, position: int) -> bytes | None:
        query = sa.select(t.log_chunks.c.parquet).filter_by(part_id=part_id, position=position)
        parquet: bytes | None = self._connection.scalar(query)
        return parquet

    def rewrite_chunk(self, part_id: int, position: int, parquet: bytes) -> None:
        update = t.log_chunks.update().filter_by(part_id=part_id, position=position)
        self._connection.execute(update.values(parquet=parquet))

    def has_category(self, agent_id: int, category: str, after: int) -> bool:
        own, quoted = t.decisions.c, ":" + orjson.dumps(category).decode()
        # SQLite's LIKE would ignore letter case.
        has_it = sa.func.replace(own.features, quoted, "") != own.features
        exists = sa.exists().where(own.agent_id == agent_id, IN_ORDER, own.number > after, has_it)
        return bool(self._connection.scalar(sa.select(exists)))

    def rewrite_segments(self, problem_id: int, change: Callable[[object], object]) -> None:
        query = sa.select(t.bounds.c.version, t.bounds.c.segments).filter_by(problem_id=problem_id)
        for version, old in self._connection.execute(query).all():
            if (new := change(old)) != old:
                update = t.bounds.update().filter_by(problem_id=problem_id, version=version)
                self._connection.execute(update.values(segments=new))
