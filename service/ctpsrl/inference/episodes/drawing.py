"""Draw a random sample of whole episodes, by a hash of their ids."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import END
from ctpsrl.inference.episodes.sample import Episodes, folds_of
from ctpsrl.inference.nuisance.sample import absent_from, equal_share
from ctpsrl.inference.rows import RowBatch, RowsByDataset
from ctpsrl.inference.segments.sample import Keys, cluster_hashes, mix_bits, to_uniform
from ctpsrl.inference.segments.steps import episode_draws
from ctpsrl.jit import Flags, Floats, Integers


class _Part(NamedTuple):
    """Sampled rows without ids. `units` and `episodes` are hashes, and a unit of 0 is none."""

    rows: RowBatch
    continues: Flags
    draws: Floats
    units: Keys
    episodes: Keys


def draw_episodes(
    problem: ProblemSpec, datasets: Sequence[Dataset], logged: RowsByDataset, limit: int
) -> Episodes | None:
    """Sample about `limit` rows, or return None if no row has a place in an episode."""
    quota = equal_share([each.sample_size for each in datasets if each.name in logged], limit)
    rates = np.array([min(quota / max(each.sample_size, 1), 1.0) for each in datasets])
    logs = [
        _sampled(logged.get(dataset.name, ()), problem.horizon, rate)
        for dataset, rate in zip(datasets, rates, strict=True)
    ]
    if not (parts := [part for log in logs for part in log]):
        return None
    rows = RowBatch.join([part.rows for part in parts])
    continues, draws, units, own_keys = map(np.concatenate, list(zip(*parts, strict=True))[1:])
    owners = np.repeat(np.arange(len(logs)), [sum(len(part.rows) for part in log) for log in logs])
    keys, runs = np.where(units > 0, units, own_keys), np.cumsum(np.append(True, ~continues[:-1]))
    steps = np.array(rows.steps, np.int64)
    is_late = np.zeros(len(rows), bool)
    for own in (owners == k for k in np.unique(owners) if rows.given_steps is not None):
        given = np.asarray(rows.given_steps)[own]
        if _count_steps(given, steps[own], problem.horizon):
            # An episode whose first number is above the others' began before the log did.
            counted = np.maximum(given - given.min(), steps[own])
            is_late[own], steps[own] = (steps[own] == 0) & (counted > 0), counted
    order = np.lexsort((runs, own_keys, folds_of(keys), owners))
    order = order[steps[order] < problem.horizon]
    # Ids of episodes may be used again in another upload, so only units link two runs.
    clusters = np.where(units > 0, units, runs.astype(np.uint64))[order]
    return Episodes(
        names=[each.name for each in datasets],
        rows=replace(rows, steps=None, given_steps=None, following=None)[order],
        datasets=owners[order],
        steps=steps[order],
        continues=(continues & (steps < problem.horizon - 1))[order],
        has_ended=((rows.following == END) | (steps == problem.horizon - 1))[order],
        keys=keys[order],
        clusters=np.unique(clusters, return_inverse=True)[1],
        draws=draws[order],
        expansions=1 / (rates * [each.sampling_rate for each in datasets]),
        late_starts=np.bincount(owners[is_late], minlength=len(logs)),
        absent=[set().union(*(absent_from(part.rows) for part in log)) for log in logs],
    )


def _count_steps(given: NDArray[Any], positions: Integers, horizon: int) -> bool:
    """Return whether a log's step numbers count from each episode's start, as dates would not.

    They do if they all fit within one horizon, or if most episodes begin at the lowest.
    """
    firsts = given[positions == 0]
    return bool(np.ptp(given) < horizon or 2 * (firsts == given.min()).sum() > len(firsts))


def _sampled(batches: Iterable[RowBatch], horizon: int, rate: float) -> list[_Part]:
    """Sample one log. It gives nothing if some of its rows stand for several decisions.

    Those rows belong to no episode, and the others may not be typical.
    """
    parts, seen = [], 0
    for batch in _with_ids(batches, horizon):
        if (batch.weights != 1).any() or batch.reward_sums is not None:
            return []
        if batch.steps is None:
            continue
        continues, draws = batch.continues & (batch.steps < horizon - 1), episode_draws(batch)
        is_first = np.append(True, ~continues[:-1])
        numbers = np.arange(seen, seen := seen + len(batch), dtype=np.uint64)
        keys = mix_bits(np.where(draws < 1, draws.view(np.uint64), numbers))
        if not (kept := (batch.steps < horizon) & (to_uniform(keys) < rate)).any():
            continue
        rows = replace(batch, episodes=None)
        units = cluster_hashes(rows[is_first & kept])[np.cumsum(is_first[kept]) - 1]
        rows = replace(rows, units=None, cluster_codes=None)[kept]
        parts.append(_Part(rows, continues[kept], draws[kept], units, keys[kept]))
    return parts


def _with_ids(batches: Iterable[RowBatch], horizon: int) -> Iterator[RowBatch]:
    """Number the episodes that only flags delimited, which are stored in order but without ids.

    Rows that are independent of each other are told apart because some do not follow on.
    """
    held, count = list[RowBatch](), 0

    def numbered(batch: RowBatch) -> RowBatch:
        nonlocal count
        steps = np.asarray(batch.steps)
        ids = count + np.cumsum(steps == 0)
        named, count = replace(batch, episodes=pa.array(ids).cast(pa.string())), int(ids[-1])
        is_linked = np.append(False, named.continues[:-1]) | (steps == 0) | (steps >= horizon)
        return named if is_linked.all() else batch

    for batch in batches:
        if batch.episodes is not None or batch.steps is None:
            yield batch
            continue
        # The last episode may go on in the next batch.
        joined = RowBatch.join([*held, batch])
        is_last = np.arange(len(joined)) >= np.flatnonzero(joined.steps == 0).max(initial=0)
        held = [joined[is_last]]
        if not is_last.all():
            yield numbered(joined[~is_last])
    yield from map(numbered, held)
