"""Remove erased customers from a chunk of rows, whether it is stored or is being uploaded.

A row keeps its place, its labels and its picks, and loses its unit, its cluster and its features.
Its episode gets a name that is the same each time, so that an upload that repeats the row is still
recognised.

A cluster's code is too short to prove whose rows it marks. The rows with an erased customer's code
therefore only get another code, which keeps them together but no longer follows from the id.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.domain.tombstones import CLUSTER, EPISODE, UNIT, Tombstone, Tombstones, digest_of
from ctpsrl.ingest.parser.identities import CLUSTER_BITS, cluster_codes, identities
from ctpsrl.ingest.parser.keys import combined, keys_of
from ctpsrl.ingest.stored import chunks

ERASED_PREFIX = "erased-"
_HINT_BITS = 24


class Anonymised(NamedTuple):
    """A chunk without some customers, a mask of their rows, and what those rows had."""

    data: bytes
    rows: NDArray[np.bool_]
    categories: Counter[str]
    episodes: set[str]


def _hints(salt: str, ids: pa.StringArray) -> NDArray[np.uint64]:
    salts = np.full(len(ids), digest_of(salt, "hint", ""), np.uint64)
    return combined(keys_of(ids), salts) >> np.uint64(64 - _HINT_BITS)


def tombstones_for(salt: str, scope: str, texts: Collection[str]) -> list[Tombstone]:
    """Return tombstones that also apply to logs."""
    hints = _hints(salt, identities(pa.array(texts, pa.string()))).tolist()
    return [Tombstone(digest_of(salt, scope, t), h) for t, h in zip(texts, hints, strict=True)]


def tombstones_of_clusters(salt: str, units: Collection[str]) -> list[Tombstone]:
    """Return tombstones for the codes that these customers have if their id is a log's cluster."""
    codes = cluster_codes(identities(pa.array(units, pa.string())))
    return tombstones_for(salt, CLUSTER, list(map(str, codes.tolist())))


def _with_new_codes(data: bytes, erased: Tombstones) -> bytes | None:
    if "cluster" not in chunks.column_names(data):
        return None
    codes = chunks.decode(data, only=("cluster",))["cluster"].combine_chunks()
    distinct = pc.unique(codes).drop_null()
    old = distinct.filter(_covered(distinct.cast(pa.string()), erased, CLUSTER)[0])
    if not len(old):
        return None
    new = [digest_of(erased.salt, "code", str(each)) % 2**CLUSTER_BITS for each in old.to_pylist()]
    codes = pc.coalesce(pa.array(new, pa.int32()).take(pc.index_in(codes, old)), codes)
    stored = chunks.as_stored(data)
    return chunks.as_parquet(
        stored.set_column(stored.column_names.index("cluster"), "cluster", codes)
    )


def _covered(ids: pa.StringArray, erased: Tombstones, *scopes: str) -> list[NDArray[np.bool_]]:
    """Return a mask of the erased ids in each scope. Hints spare most ids the slow hash."""
    hints = pa.array([each.hint for each in erased.items], pa.uint64())
    suspects = pc.unique(ids.filter(pc.is_in(_hints(erased.salt, ids), hints))).drop_null()
    found = ([t for t in suspects.to_pylist() if erased.covers(scope, t)] for scope in scopes)
    return [np.asarray(pc.is_in(ids, pa.array(own, pa.string()))) for own in found]


def anonymised(data: bytes, erased: Tombstones) -> Anonymised | None:
    """Return a chunk without the erased customers, or None if it has none of them."""
    ids = chunks.decode(data, only=("unit", "episode"))
    units, episodes = (identities(column.combine_chunks()) for column in ids.columns)
    [by_unit] = _covered(units, erased, UNIT)
    by_episode, as_unit = _covered(episodes, erased, EPISODE, UNIT)
    as_unit = as_unit & np.asarray(units.is_null())
    if as_unit.any() and "unit" in chunks.column_names(data):
        # Beside a column of units, a number is a visit's own, and equals a customer's id by chance.
        as_unit &= ~np.asarray(pc.ascii_is_decimal(episodes).fill_null(False))
    found, recoded = by_unit | by_episode | as_unit, _with_new_codes(data, erased)
    if recoded and not found.any():
        return Anonymised(recoded, found, Counter(), set())
    return without_rows(recoded or data, erased.salt, found)


def has_erased_episodes(data: bytes) -> bool:
    episodes = chunks.decode(data, only=("episode",))["episode"]
    return bool(pc.any(pc.starts_with(episodes, ERASED_PREFIX)).as_py())


def without_rows(data: bytes, salt: str, found: NDArray[np.bool_]) -> Anonymised | None:
    """Return a chunk in which these rows are anonymised, or None if there are none."""
    if not found.any():
        return None
    episodes: list[str | None] = []
    stored, mask, categories = chunks.as_stored(data), pa.array(found), Counter[str]()
    columns = {name: stored[name] for name in stored.column_names}
    for name, column in columns.items():
        is_feature = chunks.is_feature(name)
        if is_feature and column.type == pa.string():
            categories.update(column.filter(mask).drop_null().to_pylist())
        if is_feature or name in ("unit", "cluster"):
            columns[name] = pc.if_else(mask, None, column)
        elif name == "episode":
            episodes = identities(column.filter(mask).combine_chunks()).to_pylist()
            names = [each and erased_name(salt, each) for each in episodes]
            columns[name] = pc.replace_with_mask(
                column.combine_chunks(), mask, pa.array(names, pa.string())
            )
    return Anonymised(
        chunks.as_parquet(pa.table(columns)), found, categories, {*filter(None, episodes)}
    )


def erased_name(salt: str, episode: str) -> str:
    """Return the name that an episode gets when it is erased, in logs and in decisions alike."""
    return f"{ERASED_PREFIX}{digest_of(salt, 'name', episode):016x}"
