"""Train a copy of an agent without some logged rows, so that those rows can judge it fairly."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ctpsrl.agent.decision_maker import DecisionMaker, create_learner
from ctpsrl.agent.feature_fit import SAVED_LOGS, SavedLogs, fit
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.logged_cases import StoredRows
from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.app.agents import model_fits
from ctpsrl.app.agents.cache import learn
from ctpsrl.app.agents.model_cache import read_weights
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.correction import recount
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import Counts
from ctpsrl.inference.nuisance.remainder import LeftOut, Remainder
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.step_counter import StepCounter
from ctpsrl.learners.linear.cases import Log


def retrained(
    context: Context,
    problem: str,
    name: str,
    maker: DecisionMaker,
    left_out: Mapping[str, LeftOut],
) -> DecisionMaker:
    """Return the agent as it would be if its datasets had never had the rows that are `left_out`.

    `maker` is a copy of the agent. The result has its settings and all its live outcomes.
    """
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state = model_fits.state_of(context, tx, row)
        spec = state.problem
        changes = () if spec.features else tx.experience.since(row, spec, 0)
    if spec.features:
        maker.learner.load(context.offload(_fitted_model, context, problem, name, left_out))
        return maker
    datasets = context.offload(_counted, context, problem, name, left_out)
    evidence = weigh_evidence(spec.shape, datasets, row.settings.confidence)
    other = DecisionMaker(create_learner(spec, evidence, row.settings, ()), evidence, row.settings)
    other.configure(spec, row.settings)
    for change in changes:
        learn(other, change)
    other.learner.apply_guard()
    maker.learner = other.learner
    return maker


def _counted(
    context: Context, problem: str, name: str, left_out: Mapping[str, LeftOut]
) -> list[Dataset]:
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state = model_fits.state_of(context, tx, row)
    spec, found = state.problem, []
    for stored, dataset in state.chosen(state.datasets_for(row)):
        if own := left_out.get(stored.name):
            uploads = chunks_by_upload(context.storage, stored, summarised=not dataset.design)
            rest = Remainder(spec, StoredSteps(uploads, spec), own)
            counts = recount(spec, rest, dataset.design) if dataset.design else _count(spec, rest)
            dataset = replace(dataset, counts=counts, logged=None)
        found.append(dataset)
    return found


def _count(problem: ProblemSpec, batches: Iterable[RowBatch]) -> Counts:
    counter = StepCounter(problem.reward)
    for batch in batches:
        counter.add_batch(batch)
    return counter.counts()


def _fitted_model(
    context: Context, problem: str, name: str, left_out: Mapping[str, LeftOut]
) -> FittedModel:
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state, weights = model_fits.state_of(context, tx, row), read_weights(tx, row)
        stored = tx.models.load(row.id) or {}
    spec, datasets, logs = state.usable, model_fits.datasets_of(state, row), []
    for each in datasets:
        uploads, design = chunks_by_upload(context.storage, each), each.design
        rows = StoredRows(
            uploads, spec, design if each.is_trusted else None, left_out.get(each.name)
        )
        logs.append(Log(each.name, rows, not each.is_trusted))
    # The present model is needed for the live outcomes that are no longer stored.
    previous = FittedModel.starting(spec)
    if row.model.version:
        previous = FittedModel.from_parts(stored, row.model, spec)
    saved = SavedLogs.from_bytes(stored[SAVED_LOGS]) if SAVED_LOGS in stored else None
    remnant, states = model_fits.remnant_of(state, datasets, saved), model_fits.logs_of(state, row)
    outcomes = model_fits.StoredOutcomes(context.storage, row.id)
    return fit(spec, logs, states, remnant, outcomes, row.learned, previous, weights, row.settings)
