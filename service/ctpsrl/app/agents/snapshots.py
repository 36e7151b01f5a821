"""Save an agent to a file, and restore one into the library's in-memory storage."""

import sys
from dataclasses import replace
from pathlib import Path

from ctpsrl.agent.feature_fit import SAVED_LOGS, SavedLogs
from ctpsrl.agent.snapshot import Snapshot, write_snapshot
from ctpsrl.app.agents.cache import CachedAgent
from ctpsrl.app.agents.launch import read_launch
from ctpsrl.app.agents.model_fits import assumptions_of, catch_up, datasets_of, logs_of
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Conflict
from ctpsrl.storage.memory import MemoryStorage
from ctpsrl.storage.memory.restore import restore


def export_snapshot(context: Context, problem: str, name: str, scratch: Path) -> Path:
    """Write the agent to a file in `scratch`.

    The library saves every decision, because it has no other copy. A service saves only those that
    the agent may still need: the steps of open episodes, and those that wait for an outcome.
    """
    # The file holds no logged rows, so whatever its model lacks would be lost.
    catch_up(context, problem, name)
    # The posterior that is serving may know more than this transaction sees, so use a new one.
    cached = CachedAgent(context.storage, context.catalog)
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        update = cached.read_update(tx, row)
        decisions, episodes = tx.decisions.unfinished(row)
        if context.is_embedded:
            decisions = tx.decisions.in_order(row.id, range(1, sys.maxsize), sys.maxsize)
        launch = replace(read_launch(tx, row.id), units=tx.launches.units(row.id))
        launch.spending = update.spending or launch.spending
        erased = tx.erasures.since(row.problem_id, for_logs=False)
    spec = update.configuration.state.problem
    if update.model is not None and not (row.model.is_for(spec) and row.model.is_on_scale(spec)):
        detail = "The problem's declaration changed while the agent was being saved. Try again."
        raise Conflict("still_fitting", detail)
    loaded, [experience] = cached.apply(update), update.changes
    assert experience.totals is not None
    maker, state = loaded.maker, update.configuration.state
    own = [dataset for dataset, _ in state.chosen(update.configuration.datasets)]
    # The file has the effective counts in place of the logged ones, so it needs no design. It keeps
    # the suspects of datasets that it leaves out as removed features.
    audits = {
        d.name: replace(d.audit, design=None, revision=0) for d in own if d.audit and d.audit.digest
    }
    elsewhere = {spec.features[each.feature].name for each in state.suspects}
    elsewhere -= {spec.features[each.feature].name for d in own for each in d.suspects(spec)}
    saved = loaded.problem
    if elsewhere and spec.features:
        saved = replace(saved, removed_features=(*spec.removed_features, *sorted(elsewhere)))
    snapshot = Snapshot(
        name,
        problem,
        row.created_at,
        saved,
        maker.evidence.datasets,
        replace(row.settings, datasets=row.settings.datasets and update.configuration.datasets),
        maker.bounds_version,
        replace(row, pending=sum(decision.learned_at is None for decision in decisions)),
        experience.totals,
        list(experience.masks),
        frozenset((experience.releases or {}).get(maker.bounds_version, ())),
        decisions,
        episodes,
        maker.learner.save(),
        launch,
        dict(experience.detectors),
        row.salt,
        erased,
        audits,
    )
    return write_snapshot(snapshot, scratch / "agent.ctpsrl")


def load_snapshot(context: Context, storage: MemoryStorage, snapshot: Snapshot) -> None:
    """Fill the context's empty storage with a saved agent and its problem."""
    row = restore(storage, snapshot)
    state = context.catalog.state_named(snapshot.problem_name)
    if (fitted := snapshot.fitted) is not None:
        logs, datasets = logs_of(state, row), datasets_of(state, row)
        progress = replace(
            fitted.progress, logs=logs.fingerprint, datasets=logs.states, audited=logs.audited
        )
        parts = fitted.parts()
        if datasets:
            randomised = tuple(each.name for each in datasets if each.is_trusted)
            # Above horizon 1, these too have models of their own.
            randomised *= snapshot.problem.horizon == 1
            scale = progress.labelled, tuple(map(float, progress.ends))
            saved = SavedLogs(fitted.learner.model, assumptions_of(datasets), randomised, *scale)
            parts[SAVED_LOGS] = saved.to_bytes()
        storage.models.save(row.id, progress, parts)
    # Computing the agent's bounds first gives them the version number that they were saved with.
    context.catalog.evidence(state, row.settings.datasets, row.settings.confidence, served=True)
