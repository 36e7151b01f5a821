"""Fitting an agent's model above horizon 1, where each target depends on the model itself.

So an outcome cannot simply be added to the sums. Instead, the sums are computed again from a sample
of the stored outcomes whenever there are enough new ones. When outcomes are removed, a matching
share of the last sample's sums moves to the model's `logged` sums, and keeps its targets there.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctpsrl.agent.feature_fit import converted, simulated
from ctpsrl.agent.feature_model import FitState, FittedModel, Logs, Outcomes
from ctpsrl.agent.live_transitions import SAMPLE_SIZE, live_transitions, sample_outcomes
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.jit import Floats
from ctpsrl.learners.linear.carry_over import Remnant
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.episode_design import EpisodeLog, fit_design, sample_logs
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.prior import Spreads, lay_out
from ctpsrl.learners.linear.reward_model import RewardModel
from ctpsrl.learners.linear.sums import Sums
from ctpsrl.learners.linear.transitions import Returns, Transitions
from ctpsrl.learners.linear.tuning import EPISODES, TUNING
from ctpsrl.learners.linear.value_iteration import Regression, targets_of


class NewDesign(NamedTuple):
    """What a fit needs to replace the design. `saved` is what remains of a loaded agent's logs."""

    logs: Sequence[EpisodeLog]
    states: Logs
    saved: Remnant | None


def fit_episodes(
    problem: ProblemSpec,
    new: NewDesign | None,
    outcomes: Outcomes,
    counters: Counters,
    previous: FittedModel,
    memory: OutcomeWeights,
    settings: AgentSettings,
) -> FittedModel:
    """Fit the values to the outcomes so far, under a `new` design or the previous one."""
    before, model, returns = previous.progress, previous.learner.model, Returns.of(problem.shape)
    learned = counters.learned
    sample = sample_outcomes(outcomes, learned)
    start = before.start if before.version else learned - sample.stored
    removed = max(learned - start - sample.stored, before.removed)
    kept = _kept_products(previous, removed, memory)
    live = live_transitions(problem, sample.outcomes, memory, settings.retired_actions(problem))
    changed_at = max(memory.forgotten.values(), default=start)
    wait = np.clip(EPISODES.growth * (learned - changed_at), EPISODES.first_fit, SAMPLE_SIZE // 2)
    progress = replace(
        before,
        version=before.version + 1,
        start=start,
        learned=learned,
        removed=removed,
        episodes=counters.episodes,
        next_tuning=learned + memory.corrected + int(wait),
        aged_at=memory.aged_at,
        corrected=memory.corrected,
    )
    design, spreads, values = model.design, model.spreads, None
    if new:
        design, progress = _new_design(problem, new, live, previous, progress, settings)
        kept = _under(design, kept, previous, problem)
        spreads = Spreads(lay_out(design).medians, 0)
    regression, weights = Regression(design, live, returns), previous.learner.weights()
    if kept.any() and not before.has_costs_of(problem):
        kept = _with_new_costs(kept, regression, problem, before, spreads.values)
    if not new:
        values = regression.regressors.values(weights)
    elif (
        previous.learner.sums.counts.any()
        and before.is_for(problem)
        and before.is_on_scale(problem)
    ):
        values = model.design.regressors(live.states, design.actions).values(weights)
    elif design.logs:
        values = regression.prior_values()
    tunes = learned - start >= TUNING.tuning_growth * spreads.outcomes
    found = regression.iterate(values, spreads.values, EPISODES.sweeps, tunes, kept)
    spreads = Spreads(found.spreads, learned - start if tunes else spreads.outcomes)
    rewards = (_reward_model(regression, returns, found.spreads),)
    model = FeatureModel(
        design, Sums(design.digest, kept), spreads, len(live), 0, rewards, regression.credits
    )
    return FittedModel(
        LinearLearner(model, design.actions, Sums(design.digest, found.products)),
        progress,
        previous.safe,
    )


def _kept_products(previous: FittedModel, removed: int, memory: OutcomeWeights) -> Floats:
    """Return the sums of the `removed` outcomes, which never outweigh a full sample."""
    before, learner = previous.progress, previous.learner
    stored = before.learned - before.start - before.removed
    leaving = min(removed - before.removed, SAMPLE_SIZE)
    share = leaving / max(min(stored, SAMPLE_SIZE), leaving, 1)
    staying = min((SAMPLE_SIZE - leaving) / min(max(before.removed, 1), SAMPLE_SIZE), 1)
    kept = learner.model.logged.scaled(staying) + learner.sums.scaled(share)
    return previous.aged(kept, memory).products


def _with_new_costs(
    products: Floats, regression: Regression, problem: ProblemSpec, old: FitState, spreads: Floats
) -> Floats:
    """Move the targets of removed outcomes by what a change of costs does to their later steps.

    Those steps are gone. So the change is measured on the stored episodes, and is predicted from
    the regressors z as z w. Adding that to every target is a linear map of the products.
    """
    live, earlier = regression.transitions, replace(problem.shape, costs=tuple(old.costs))
    now, then = (targets_of(live, Returns.of(each)) for each in (problem.shape, earlier))
    change = np.tile(np.eye(products.shape[-1]), (len(products), 1, 1))
    change[:, -1, :-1] = regression.regress(now - then, spreads)
    return np.asarray(change @ products @ change.transpose(0, 2, 1))


def _under(design: Design, products: Floats, previous: FittedModel, problem: ProblemSpec) -> Floats:
    if not products.any():
        return Sums.zero(design, design.actions).products
    before, remnant = previous.progress, Remnant(previous.learner.model.design, products)
    return converted(remnant, before.labelled, before.ends, problem).sums_under(design).products


def _new_design(
    problem: ProblemSpec,
    new: NewDesign,
    live: Transitions,
    previous: FittedModel,
    progress: FitState,
    settings: AgentSettings,
) -> tuple[Design, FitState]:
    before, old = previous.progress, previous.learner.model.design
    states, saved = new.states, new.saved
    has_lost_rows = bool(saved or (progress.removed and not before.is_blank))
    stand_ins = simulated(problem, previous, progress.removed) if has_lost_rows else None
    same_problem = before.is_for(problem) and before.is_on_scale(problem)
    same_problem = same_problem and before.has_costs_of(problem)
    same_logs = [*map(tuple, before.datasets or ())] == [*states.states] and not saved
    is_same = same_problem and same_logs and before.audited == states.audited
    unchanged = Remnant(old, np.empty((0, 0, 0)), old.logs) if is_same else None
    is_anonymous = has_lost_rows or before.must_be_anonymous(settings)
    logs = sample_logs(new.logs, len(problem.features))
    design = fit_design(
        len(problem.actions),
        Returns.of(problem.shape),
        logs,
        live,
        stand_ins,
        saved,
        unchanged,
        is_anonymous,
    )
    # Outcomes from before a feature or a label was declared say nothing of it.
    since = progress.learned if before.version else progress.start
    since = before.since if before.is_for(problem) else since
    logged = sum(len(log.transitions) for log in logs)
    wait = max(
        2 * (progress.learned - since), EPISODES.first_fit, logged // EPISODES.logged_per_live
    )
    return design, replace(
        progress,
        design=progress.version,
        observations=len(problem.observations),
        actions=len(problem.actions),
        features=len(problem.features),
        since=since,
        next_fit=since + wait,
        is_blank=design.encoder.width == 0,
        ends=(problem.reward.low, problem.reward.high),
        datasets=states.states,
        basis_rows=int(is_anonymous),
        audited=states.audited,
        costs=problem.costs,
    )


def _reward_model(regression: Regression, returns: Returns, spreads: Floats) -> RewardModel:
    live = regression.transitions
    weights = regression.regress(live.gains, spreads)
    errors = live.gains - regression.regressors.values(weights)[np.arange(len(live)), live.actions]
    rows, totals = np.zeros((2, len(returns.least) - 1, len(weights)))
    np.add.at(rows, (live.steps, live.actions), live.weights)
    np.add.at(totals, (live.steps, live.actions), live.weights * errors)
    return RewardModel(weights * returns.unit, totals / np.maximum(rows, 1) * returns.unit, rows)
