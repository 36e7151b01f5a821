"""An agent's feature model in this process, kept in step with the storage."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctpsrl.agent.feature_model import FitState, FittedModel
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow

SAVED_EVERY = 5_000
"""The model's sums are saved after this many outcomes, so a new process reads no more than that."""


@dataclass
class ModelUpdate:
    """The outcomes that `fitted` lacks. If it is None, those that the `stored` model lacks."""

    state: FitState
    learned: int
    fitted: FittedModel | None
    stored: dict[str, bytes] | None
    outcomes: Sequence[Decision]
    corrected: Sequence[Decision]
    weights: OutcomeWeights

    def apply(self, problem: ProblemSpec) -> FittedModel:
        """Return the model with these outcomes added. Applying an update twice is harmless."""
        if self.fitted is None:
            stored = self.stored and FittedModel.from_parts(self.stored, self.state, problem)
            self.fitted = stored or FittedModel.starting(problem)
        self.fitted.add(problem, self.outcomes, self.learned, self.weights)
        self.fitted.correct(problem, self.corrected, self.weights)
        return self.fitted


def read_weights(tx: Transaction, row: AgentRow) -> OutcomeWeights:
    return OutcomeWeights.of(row.settings, row, tx.experience.detected_changes(row.id))


def read_model(
    tx: Transaction, row: AgentRow, problem: ProblemSpec, cached: FittedModel | None
) -> ModelUpdate:
    """Read what the `cached` model lacks, or the stored model if the cached one is out of date."""
    state, stored = row.model, None
    if problem.horizon > 1:
        # This model changes only when it is fitted again.
        if not cached or cached.fitted_as.version != state.version:
            cached, stored = None, tx.models.load(row.id) if state.version else None
        unchanged = OutcomeWeights(aged_at=state.aged_at)
        return ModelUpdate(state, state.learned, cached, stored, (), (), unchanged)
    if (outcomes := _outcomes_after(tx, row, cached) if cached else None) is None:
        cached, stored = None, tx.models.load(row.id) if state.version else None
        outcomes = tx.models.outcomes(row.id, range(state.learned + 1, row.learned + 1))
    since = (cached or state).corrected
    corrected = tx.models.corrected_after(row.id, since) if row.corrected > since else []
    # A change in reward is only ever detected along with an outcome.
    is_current = cached is not None and not outcomes and not corrected
    weights = OutcomeWeights(aged_at=row.aged_at) if is_current else read_weights(tx, row)
    return ModelUpdate(state, row.learned, cached, stored, outcomes, corrected, weights)


def _outcomes_after(
    tx: Transaction, row: AgentRow, cached: FittedModel
) -> Sequence[Decision] | None:
    """Return the outcomes that bring `cached` up to date, or None if it must be loaded again.

    Retention may have removed outcomes, or corrections, that only the stored sums still hold.
    """
    state, learned = row.model, cached.learned
    is_same_fit = cached.fitted_as.version == state.version and cached.corrected >= state.corrected
    if not is_same_fit or state.learned - learned > SAVED_EVERY:
        return None
    lacking = range(learned + 1, row.learned + 1)
    found = tx.models.outcomes(row.id, lacking)
    return found if len(found) == len(lacking) or learned >= state.learned else None
