"""Fitting an agent's model again, without losing what it learned from rows that no longer exist.

Stored rows are added afresh. The previous model's sums, less those of the outcomes that are still
stored, are the sums of the removed outcomes. They are carried over to the new model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctpsrl.agent.feature_model import FitState, FittedModel, Logs, Outcomes
from ctpsrl.agent.features import live_rows, without_removed
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.learners.linear.archive import pack, unpack
from ctpsrl.learners.linear.carry_over import Remnant
from ctpsrl.learners.linear.cases import Contexts, Log, TrainingRows
from ctpsrl.learners.linear.fit import MAX_LOG_MODELS, Earlier, fit_model
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.synthetic import simulated_rows
from ctpsrl.learners.linear.tuning import TUNING

SAVED_LOGS = "saved_logs"
"""The name under which a loaded agent stores its `SavedLogs`, beside the parts of its model."""

_READ_AT_ONCE = 2_000


@dataclass(frozen=True)
class SavedLogs:
    """The model that an agent was loaded with, which is all that remains of its logs' rows.

    `assumptions` describes each dataset as it was then, and `randomised` names those that were.
    """

    model: FeatureModel
    assumptions: tuple[str, ...]
    randomised: tuple[str, ...]
    labelled: bool
    ends: tuple[float, ...]

    def to_bytes(self) -> bytes:
        return pack(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return unpack(cls, content)

    def select(
        self, problem: ProblemSpec, is_confounded: Mapping[str, bool]
    ) -> tuple[Remnant | None, set[str]]:
        """Return what remains of these datasets, and the names of those that it covers.

        Datasets that were modelled together cannot be separated, so they stay or go together.
        """
        logs = [
            log
            for log in self.model.design.logs
            if all(is_confounded.get(name) is log.is_confounded for name in log.names)
        ]
        covered = {name for log in logs for name in log.names}
        largest = sorted(logs, key=lambda log: -log.forest.leaves)[:MAX_LOG_MODELS]
        has_sums = all(is_confounded.get(name) is False for name in self.randomised)
        covered.update(self.randomised * has_sums)
        if not covered:
            return None, covered
        products = self.model.logged.products * has_sums
        remnant = Remnant(self.model.design, products, tuple(largest), self.model.logged_lines)
        return converted(remnant, self.labelled, self.ends, problem), covered


def converted(
    remnant: Remnant, labelled: bool, ends: Sequence[float], problem: ProblemSpec
) -> Remnant:
    """Adapt to a problem that may have gained a second observation or a wider reward range."""
    if not labelled and len(problem.observations) > 1:
        remnant = remnant.with_leading_category()
    low, high = problem.reward.position(np.array(ends)).tolist()
    if problem.horizon > 1:
        return remnant.rescaled(0, (high - low) or 1)
    return remnant.rescaled(low if problem.goal == "max" else 1 - high, high - low)


def _pages(after: int, up_to: int) -> list[range]:
    starts = range(after + 1, up_to + 1, _READ_AT_ONCE)
    return [range(start, min(start + _READ_AT_ONCE, up_to + 1)) for start in starts]


def fit(
    problem: ProblemSpec,
    logs: Sequence[Log],
    states: Logs,
    saved: Remnant | None,
    outcomes: Outcomes,
    learned: int,
    previous: FittedModel,
    memory: OutcomeWeights,
    settings: AgentSettings,
) -> FittedModel:
    """Fit a model to the logs, the outcomes and the `previous` model. It has no safe policy yet.

    The model's encoder never sees a removed feature, and so ignores it in every later context.
    """
    before, first = previous.progress, min((outcomes.first() or learned + 1) - 1, learned)
    start = before.start if before.version else first
    actions, labelled = len(problem.actions), len(problem.observations) > 1
    latest, removed = [live_rows(problem, [], labelled, memory.corrected)], first - start
    for numbers in _pages(max(first, learned - TUNING.last_fit), learned):
        found = outcomes.among(numbers)
        removed += len(numbers) - len(found)
        latest.append(live_rows(problem, memory.kept(found, first), labelled, memory.corrected))

    declared_at = [*(before.declared_at or [0] * before.features)]
    declared_at += [learned if before.version else 0] * (len(problem.features) - before.features)
    rows, earlier = learned - start + sum(size for *_, size in states.states), None
    if saved or (removed and not before.is_blank):
        stand_ins = simulated(problem, previous, removed + (saved.rows if saved else 0))
        # Each change of basis loses a little, so the basis stays until there is much more data.
        stays = rows < 2 * before.basis_rows and not before.is_outgrown(learned)
        stays = stays and before.audited == states.audited
        kept = previous.learner.model.design if stays and labelled == before.labelled else None
        shares = 1 - np.array(declared_at) / max(learned, 1)
        is_number = np.array([kind == "number" for _, kind in problem.features])
        shares = np.concatenate([shares[is_number], [1] * labelled, shares[~is_number]])
        earlier = Earlier(stand_ins, kept, saved, shares)
    is_anonymous = earlier is not None or before.must_be_anonymous(settings)
    live = TrainingRows.join(latest)
    live = replace(live, contexts=without_removed(problem, live.contexts, labelled))
    model = fit_model(actions, logs, live, earlier, is_anonymous)

    # Outcomes from before a feature or a label was declared say nothing of it.
    since = before.since if before.is_for(problem) else learned if before.version else start
    wait = replace(model, live_lines=learned - since).next_fit
    next_fit, basis_rows = None if wait is None else since + wait, rows if is_anonymous else 0
    if model.design.basis is previous.learner.model.design.basis:
        basis_rows = before.basis_rows
        next_fit = before.next_fit if since == before.since else next_fit
    progress = FitState(
        version=before.version + 1,
        observations=len(problem.observations),
        actions=actions,
        features=len(problem.features),
        since=since,
        start=start,
        learned=first,
        next_fit=next_fit,
        next_tuning=start + model.next_tuning,
        is_blank=model.design.encoder.width == 0,
        ends=(problem.reward.low, problem.reward.high),
        aged_at=memory.aged_at,
        corrected=memory.corrected,
        datasets=states.states,
        basis_rows=basis_rows,
        has_erased=before.has_erased,
        declared_at=declared_at,
        audited=states.audited,
    )
    fitted = FittedModel(LinearLearner(model, actions), progress)
    has_carried = _add_outcomes(fitted, problem, outcomes, learned, previous, memory)
    return fitted.tuned() if has_carried or learned >= progress.next_tuning else fitted


def simulated(problem: ProblemSpec, previous: FittedModel, outcomes: int) -> TrainingRows:
    """Simulate rows from the previous model, which stand in for this many that no longer exist."""
    rows, labelled = simulated_rows(previous.learner, outcomes), len(problem.observations) > 1
    contexts = rows.contexts
    if labelled != previous.fitted_as.labelled:
        categories = np.hstack([np.full((len(rows), 1), None), contexts.categories])
        contexts = Contexts(contexts.numbers, categories)
    return replace(rows, contexts=without_removed(problem, contexts, labelled))


def _add_outcomes(
    fitted: FittedModel,
    problem: ProblemSpec,
    outcomes: Outcomes,
    learned: int,
    previous: FittedModel,
    memory: OutcomeWeights,
) -> bool:
    """Add every outcome to the new model, and return whether any had to be carried over.

    Retention may remove outcomes meanwhile. One pass decides for each how it is counted.
    """
    before = previous.progress
    as_before = replace(problem, reward=Reward(tuple(before.ends), is_range=True))
    sums, removed = previous.learner.sums, before.learned - before.start
    for numbers in _pages(fitted.learned, learned):
        found = outcomes.among(numbers)
        fitted.add(problem, found, numbers[-1], memory)
        if held := [d for d in found if before.start < (d.learned_number or 0) <= before.learned]:
            sums += previous.sums_of(as_before, held, memory).scaled(-1)
            removed -= len(held)
    # Without any stored outcome, this still drops the logs of actions that have changed.
    fitted.add(problem, [], learned, memory)
    if not removed:
        return False
    design = previous.learner.model.design
    remnant = Remnant(design, previous.aged(sums, memory).products)
    remnant = converted(remnant, before.labelled, before.ends, problem)
    fitted.learner.add_sums(remnant.sums_under(fitted.learner.model.design))
    return True
