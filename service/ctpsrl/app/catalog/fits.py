"""Fit the models that comparisons use, once for each state of the logs."""

from collections.abc import Mapping, Sequence

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.agent.segments import steps_of
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.jobs import finishing
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.nuisance.fit import Fit, fit_logs, needs_rows


def fits_of(
    context: Context, state: ProblemState, names: Sequence[str] | None, is_required: bool = False
) -> list[Fit]:
    """Return the fits of the named datasets, or none if comparisons should use their counts.

    Unless a fit `is_required`, that is so wherever the rows tell no more than the counts.
    """
    problem, chosen = state.problem, state.chosen(names)
    if problem.horizon > 1 or any(row.restored is not None for row, _ in chosen):
        return []
    # A declared gamma is left out, since one fit serves all of them.
    logs = tuple((row.id, row.revision, row.erased_revision, row.confounded) for row, _ in chosen)
    # A suspect may be a stratum that had shares of its own, unless the audit is certain.
    certain = {each.feature for each in state.suspects if each.is_certain}
    possible = tuple(k for k in problem.features_in_use if k not in certain)
    feature_sets = tuple(dict.fromkeys((state.usable.features_in_use, possible)))
    key = state.problem_id, problem, logs, feature_sets

    def make(is_required: bool) -> list[Fit]:
        stored = {row.name: chunks_by_upload(context.storage, row) for row, _ in chosen}
        datasets = [dataset for _, dataset in chosen]
        rows = steps_of(problem, stored)
        if is_required or _may_tell_more(problem, datasets, rows):
            return context.offload(fit_logs, problem, datasets, rows, feature_sets, is_required)
        return []

    def cached(is_required: bool) -> list[Fit]:
        if (found := context.fits.get((key, is_required))) is not None:
            return found
        with finishing(context.fitting[state.problem_id]):
            return context.fits.get_or_make((key, is_required), lambda: make(is_required))

    return cached(False) or (cached(True) if is_required else [])


def _may_tell_more(
    problem: ProblemSpec, datasets: Sequence[Dataset], rows: Mapping[str, StoredSteps]
) -> bool:
    if problem.features or needs_rows(datasets):
        return True
    return any(each.has_ids_or_times() for each in rows.values())
