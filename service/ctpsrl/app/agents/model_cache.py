"""An agent's model of its features in this process, kept level with the database."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Decision
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.storage.sql import models as model_store
from ctpsrl.storage.sql import watches as watch_store
from ctpsrl.storage.sql.agents import AgentRow

SAVED_EVERY = 5_000
"""Outcomes between two savings of the sums. A process that starts reads about so many at most."""


@dataclass
class ModelUpdate:
    """The outcomes that `fitted` lacks or, while that is None, that the `stored` sums lack."""

    row: AgentRow
    fitted: FittedModel | None
    stored: dict[str, bytes] | None
    outcomes: Sequence[Decision]
    corrected: Sequence[Decision]
    memory: OutcomeWeights

    def apply(self, problem: ProblemSpec) -> FittedModel:
        if self.fitted is None:
            progress = model_store.progress_of(self.row)
            stored = self.stored and FittedModel.from_parts(self.stored, progress, problem)
            self.fitted = stored or FittedModel.starting(problem)
        self.fitted.add(problem, self.outcomes, self.row.learned, self.memory)
        self.fitted.correct(problem, self.corrected, self.memory)
        return self.fitted


def read_memory(connection: sa.Connection, row: AgentRow) -> OutcomeWeights:
    return OutcomeWeights.of(
        AgentSettings(**row.settings), row, watch_store.changes(connection, row.id)
    )


def read_model(connection: sa.Connection, row: AgentRow, held: FittedModel | None) -> ModelUpdate:
    """`connection` is the snapshot in which `row` was read."""
    progress, outcomes = (
        model_store.progress_of(row),
        model_store.StoredOutcomes(connection, row.id),
    )

    def update(
        fitted: FittedModel | None, stored: dict[str, bytes] | None, found: Sequence[Decision]
    ) -> ModelUpdate:
        since = (fitted or progress).corrected
        corrected = outcomes.corrected_after(since) if row.corrected > since else []
        # A change is only ever noticed along with an outcome.
        is_level = fitted is not None and not found and not corrected
        memory = OutcomeWeights(aged_at=row.aged_at) if is_level else read_memory(connection, row)
        return ModelUpdate(row, fitted, stored, found, corrected, memory)

    # Retention may have removed corrected outcomes that the stored sums hold.
    if held and held.fitted_as.version == progress.version and held.corrected >= progress.corrected:
        learned = held.learned
        lacking = range(learned + 1, row.learned + 1)
        if progress.learned - learned <= SAVED_EVERY:
            found = outcomes.among(lacking)
            # Retention may have removed some that the stored sums hold.
            if len(found) == len(lacking) or learned >= progress.learned:
                return update(held, None, found)
    stored = model_store.load(connection, row.id) if progress.version else None
    return update(None, stored, outcomes.among(range(progress.learned + 1, row.learned + 1)))
