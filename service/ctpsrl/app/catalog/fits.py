"""Fit the models that comparisons use, once for each state of the logs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.agent.segments import steps_of
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.jobs import finishing
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.episodes.fitting import fit_episodes
from ctpsrl.inference.episodes.placing import PlacedEpisodes, place_episodes
from ctpsrl.inference.episodes.sample import Episodes
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.nuisance.fitting import fit_logs, needs_rows, sample_limit
from ctpsrl.inference.rows import RowBatch, is_missing
from ctpsrl.inference.segments.partition import Partition

T = TypeVar("T")


@dataclass(frozen=True)
class _UsableRows:
    """A log's rows at some `labels`, or at all, and optionally without those that were erased."""

    batches: Iterable[RowBatch]
    labels: tuple[int, ...]
    without_erased: bool

    def __iter__(self) -> Iterator[RowBatch]:
        for batch in self.batches:
            is_kept = np.isin(batch.observations, self.labels) | (not self.labels)
            if self.without_erased:
                is_erased = np.all([is_missing(each) for each in batch.features], axis=0)
                is_kept &= ~(is_erased & (batch.units is None or np.asarray(batch.units.is_null())))
            if is_kept.any():
                yield batch if is_kept.all() else batch[is_kept]


def fits_of(
    context: Context,
    state: ProblemState,
    names: Sequence[str] | None,
    is_required: bool = False,
    observations: Sequence[str] = (),
) -> list[Fit]:
    """Return the fits of the named datasets, or none if comparisons should use their counts.

    Unless a fit `is_required`, that is so wherever the rows tell no more than the counts. If the
    question is about some `observations` of a log that is too large to fit whole, the sample is
    drawn from those alone.
    """
    problem, chosen = state.problem.for_fitting, state.chosen(names)
    if problem.horizon > 1 or any(row.restored is not None for row, _ in chosen):
        return []
    feature_sets, datasets = _feature_sets(state), [dataset for _, dataset in chosen]
    found = {problem.observations.find(text) for text in observations}
    is_sampled = sum(each.sample_size for each in datasets) > sample_limit(problem, datasets)
    labels = (
        tuple(sorted(k for k in found if k is not None)) if is_sampled and None not in found else ()
    )
    key = *_key(state, names), labels

    def make(is_required: bool) -> list[Fit]:
        stored = {row.name: chunks_by_upload(context.storage, row) for row, _ in chosen}
        steps = steps_of(problem, stored)
        if not (is_required or _may_tell_more(problem, datasets, steps)):
            return []
        rows = _usable(state, steps, labels)
        return context.offload(fit_logs, problem, datasets, rows, feature_sets, is_required)

    def cached(is_required: bool) -> list[Fit]:
        return _cached(context, state, (key, is_required), lambda: make(is_required))

    return cached(False) or (cached(True) if is_required else [])


def episodes_of(
    context: Context, state: ProblemState, names: Sequence[str] | None, partition: Partition
) -> PlacedEpisodes | None:
    """Return the named datasets' episodes, with the test of the Markov assumption on `partition`.

    There are none at horizon 1, or if no stored row has a place in an episode.
    """
    problem, chosen, key = state.problem.for_fitting, state.chosen(names), _key(state, names)
    if problem.horizon == 1:
        return None
    partition = partition.gross or partition

    def fit() -> list[Episodes]:
        with_rows = (row for row, _ in chosen if row.restored is None)
        stored = {row.name: chunks_by_upload(context.storage, row) for row in with_rows}
        datasets, steps = [d for _, d in chosen], _usable(state, steps_of(problem, stored))
        found = context.offload(fit_episodes, problem, datasets, steps, _feature_sets(state))
        return [found] if found else []

    def place(episodes: Episodes) -> PlacedEpisodes:
        # The models stay in this process, so that all partitions share one copy of them.
        placed = context.offload(place_episodes, replace(episodes, models=()), partition)
        return replace(placed, sample=episodes)

    for episodes in _cached(context, state, key, fit):
        return _cached(context, state, (key, partition), partial(place, episodes))
    return None


def _usable(
    state: ProblemState, steps: Mapping[str, StoredSteps], labels: tuple[int, ...] = ()
) -> dict[str, _UsableRows]:
    # Without its features, a row of a confounded log cannot be compared with its like.
    rows = (row for row, _ in state.datasets.values() if state.problem.features)
    erased = {row.name for row in rows if row.confounded and row.erased_revision}
    return {name: _UsableRows(own, labels, name in erased) for name, own in steps.items()}


def _feature_sets(state: ProblemState) -> tuple[tuple[int, ...], ...]:
    # A suspect may be a stratum that had shares of its own, unless the audit is certain.
    certain = {each.feature for each in state.suspects if each.is_certain}
    possible = tuple(k for k in state.problem.features_in_use if k not in certain)
    return tuple(dict.fromkeys((state.usable.features_in_use, possible)))


def _key(state: ProblemState, names: Sequence[str] | None) -> tuple[object, ...]:
    """Return all that a fit depends on. One fit serves any gamma and any costs."""
    rows = (row for row, _ in state.chosen(names))
    logs = tuple((row.id, row.revision, row.erased_revision, row.confounded) for row in rows)
    return state.problem_id, state.problem.for_fitting, logs, _feature_sets(state)


def _cached(
    context: Context, state: ProblemState, key: tuple[object, ...], make: Callable[[], T]
) -> T:
    if (found := context.fits.get(key)) is None:
        with finishing(context.fitting[state.problem_id]):
            found = context.fits.get_or_make(key, make)
    return cast(T, found)


def _may_tell_more(
    problem: ProblemSpec, datasets: Sequence[Dataset], rows: Mapping[str, StoredSteps]
) -> bool:
    if problem.features or needs_rows(datasets):
        return True
    return any(each.has_ids_or_times() for each in rows.values())
