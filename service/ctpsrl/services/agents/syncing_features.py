"""An agent's model of its features in this process, kept level with the database."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from ctpsrl.agent.fitted import Fitted
from ctpsrl.agent.records import Decision
from ctpsrl.problem import Definition
from ctpsrl.store import models as model_store
from ctpsrl.store.agents import AgentRow

SAVED_EVERY = 5_000
"""Outcomes between two savings of the sums. A process that starts reads about so many at most."""


@dataclass
class ModelUpdate:
    """The outcomes that `fitted` lacks or, while that is None, that the `stored` sums lack."""

    row: AgentRow
    fitted: Fitted | None
    stored: dict[str, bytes] | None
    outcomes: Sequence[Decision]

    def apply(self, problem: Definition) -> Fitted:
        if self.fitted is None:
            progress = model_store.progress_of(self.row)
            stored = self.stored and Fitted.from_parts(self.stored, progress, problem)
            self.fitted = stored or Fitted.starting(problem)
        self.fitted.add(problem, self.outcomes, self.row.learned)
        return self.fitted


def read_model(connection: sa.Connection, row: AgentRow, held: Fitted | None) -> ModelUpdate:
    """`connection` is the snapshot in which `row` was read."""
    progress, outcomes = (
        model_store.progress_of(row),
        model_store.StoredOutcomes(connection, row.id),
    )
    if held is not None and held.fitted_as.version == progress.version:
        learned = held.learned
        lacking = range(learned + 1, row.learned + 1)
        if progress.learned - learned <= SAVED_EVERY:
            found = outcomes.among(lacking)
            # Retention may have removed some that the stored sums hold.
            if len(found) == len(lacking) or learned >= progress.learned:
                return ModelUpdate(row, held, None, found)
    stored = model_store.load(connection, row.id) if progress.version else None
    return ModelUpdate(
        row, None, stored, outcomes.among(range(progress.learned + 1, row.learned + 1))
    )
