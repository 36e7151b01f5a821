"""Problems in SQL."""

from dataclasses import astuple
from typing import Any

import sqlalchemy as sa

from ctpsrl.domain.problem import Feature, Labels, Metric, ProblemSpec, Reward
from ctpsrl.storage.problem_data import Problems
from ctpsrl.storage.records import ProblemRow
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import (
    agents,
    datasets,
    log_parts,
    problems,
    stored_policies,
    uploads,
)

_ROWS = sa.select(problems.c.id, problems.c.name, problems.c.revision, problems.c.created_at)


def _changeable_columns(problem: ProblemSpec) -> dict[str, Any]:
    names = "observations", "actions", "features", "returns", "available", "costs"
    uses = "known_beforehand", "removed_features"
    first = problem.first_reward and problem.first_reward.values
    ranges = {"reward_values": problem.reward.values, "first_range": first}
    metrics = {"metrics": list(map(astuple, problem.metrics))}
    return {name: getattr(problem, name) for name in (*names, *uses)} | ranges | metrics


class SqlProblems(SqlRepository, Problems):
    def find(self, name: str, *, lock: bool = False) -> ProblemRow | None:
        query = _ROWS.where(problems.c.name == name)
        query = query.with_for_update(key_share=True) if lock else query
        row = self._connection.execute(query).first()
        return ProblemRow(*row) if row else None

    def listed(self, after: int, limit: int, only: str | None) -> list[ProblemRow]:
        named = problems.c.name.is_not(None) if only is None else problems.c.name == only
        query = _ROWS.where(named, problems.c.id > after).order_by(problems.c.id).limit(limit)
        return [ProblemRow(*row) for row in self._connection.execute(query)]

    def spec(self, problem_id: int) -> ProblemSpec:
        row = self._connection.execute(sa.select(problems).filter_by(id=problem_id)).one()
        return ProblemSpec(
            Labels(row.observations),
            Labels(row.actions),
            row.horizon,
            Reward(tuple(row.reward_values), row.reward_is_range),
            row.goal,
            tuple(Feature(*each) for each in row.features or ()),
            (row.returns[0], row.returns[1]) if row.returns else None,
            tuple((observation, tuple(actions)) for observation, actions in row.available or ()),
            Reward(tuple(row.first_range), is_range=True) if row.first_range else None,
            tuple(row.known_beforehand or ()),
            tuple(row.removed_features or ()),
            tuple((action, cost) for action, cost in row.costs or ()),
            tuple(Metric(*each) for each in row.metrics or ()),
        )

    def create(self, name: str, problem: ProblemSpec) -> bool:
        insert = problems.insert().values(
            name=name,
            horizon=problem.horizon,
            reward_is_range=problem.reward.is_range,
            goal=problem.goal,
            **_changeable_columns(problem),
            revision=1,
            last_bounds_version=0,
            created_at=Now(),
        )
        try:
            with self._connection.begin_nested():
                self._connection.execute(insert)
        except sa.exc.IntegrityError:
            return False
        return True

    def _revise(self, problem_id: int, **columns: Any) -> None:
        update = problems.update().where(problems.c.id == problem_id)
        self._connection.execute(update.values(revision=problems.c.revision + 1, **columns))

    def revise(self, problem_id: int, problem: ProblemSpec | None = None) -> None:
        self._revise(problem_id, **_changeable_columns(problem) if problem else {})

    def delete(self, problem_id: int) -> None:
        """Hide the problem and all its data at once. `cleanup` frees the space later."""
        execute = self._connection.execute
        self._revise(problem_id, name=None)
        execute(agents.update().where(agents.c.problem_id == problem_id).values(name=None))
        own_uploads = uploads.update().where(uploads.c.problem_id == problem_id)
        execute(own_uploads.values(state="withdrawn", idempotency_key=None))
        own_datasets = sa.select(datasets.c.id).where(datasets.c.problem_id == problem_id)
        own_parts = log_parts.update().where(log_parts.c.dataset_id.in_(own_datasets))
        execute(own_parts.values(dataset_id=None))
        execute(stored_policies.delete().filter_by(problem_id=problem_id))
        execute(datasets.delete().where(datasets.c.problem_id == problem_id))
