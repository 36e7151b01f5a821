"""Queries on problems."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ctpsrl.domain.errors import NotFound
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import agents, datasets, log_parts, problems, uploads


@dataclass(frozen=True)
class ProblemHead:
    """A problem without its labels, which may be long and are cached by revision."""

    id: int
    name: str
    revision: int
    created_at: float


_HEADS = sa.select(problems.c.id, problems.c.name, problems.c.revision, problems.c.created_at)


def find(connection: sa.Connection, name: str, *, lock: bool = False) -> ProblemHead | None:
    query = _HEADS.where(problems.c.name == name)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    return ProblemHead(*row) if row else None


def require(connection: sa.Connection, name: str, *, lock: bool = False) -> ProblemHead:
    if head := find(connection, name, lock=lock):
        return head
    raise _missing(name)


def lock_same(connection: sa.Connection, name: str, problem_id: int) -> None:
    """Locks a problem that was read earlier, unless it has been deleted since."""
    if require(connection, name, lock=True).id != problem_id:
        raise _missing(name)


def _missing(name: str) -> NotFound:
    detail = f"There is no problem {name!r}. Create it with PUT /v1/problems/{name}."
    return NotFound("problem_not_found", detail)


def listed(
    connection: sa.Connection, after: int, limit: int, only: str | None
) -> list[ProblemHead]:
    named = problems.c.name.is_not(None) if only is None else problems.c.name == only
    query = _HEADS.where(named, problems.c.id > after).order_by(problems.c.id).limit(limit)
    return [ProblemHead(*row) for row in connection.execute(query)]


def definition(connection: sa.Connection, problem_id: int) -> ProblemSpec:
    row = connection.execute(sa.select(problems).where(problems.c.id == problem_id)).one()
    reward = Reward(tuple(row.reward_values), row.reward_is_range)
    features = tuple(Feature(*each) for each in row.features or ())
    return ProblemSpec(
        Labels(row.observations),
        Labels(row.actions),
        row.horizon,
        reward,
        row.goal,
        features,
        (row.returns[0], row.returns[1]) if row.returns else None,
        tuple((observation, tuple(actions)) for observation, actions in row.available or ()),
        Reward(tuple(row.first_range), is_range=True) if row.first_range else None,
    )


def changeable(problem: ProblemSpec) -> dict[str, Any]:
    """The columns that a later declaration may change."""
    names = "observations", "actions", "features", "returns", "available"
    first = problem.first_reward and problem.first_reward.values
    ends = {"reward_values": problem.reward.values, "first_range": first}
    return {name: getattr(problem, name) for name in names} | ends


def segments(connection: sa.Connection, problem_id: int) -> object:
    """The frozen ones as data, or None."""
    return connection.scalar(sa.select(problems.c.segments).where(problems.c.id == problem_id))


def create(connection: sa.Connection, name: str, problem: ProblemSpec) -> bool:
    """False if another replica has just created one of this name."""
    insert = problems.insert().values(
        name=name,
        horizon=problem.horizon,
        reward_is_range=problem.reward.is_range,
        goal=problem.goal,
        **changeable(problem),
        revision=1,
        last_bounds_version=0,
        created_at=Now(),
    )
    try:
        with connection.begin_nested():
            connection.execute(insert)
    except sa.exc.IntegrityError:
        return False
    return True


def revise(connection: sa.Connection, problem_id: int, **changes: Any) -> None:
    """Tells every replica that its cache of this problem is out of date."""
    update = problems.update().where(problems.c.id == problem_id)
    connection.execute(update.values(revision=problems.c.revision + 1, **changes))


def delete(connection: sa.Connection, problem_id: int) -> None:
    """Hides the problem and all that it holds. `sweeping` frees the space."""
    revise(connection, problem_id, name=None)
    connection.execute(agents.update().where(agents.c.problem_id == problem_id).values(name=None))
    own_uploads = uploads.update().where(uploads.c.problem_id == problem_id)
    connection.execute(own_uploads.values(state="withdrawn", idempotency_key=None))
    own_datasets = sa.select(datasets.c.id).where(datasets.c.problem_id == problem_id)
    own_parts = log_parts.update().where(log_parts.c.dataset_id.in_(own_datasets))
    connection.execute(own_parts.values(dataset_id=None))
    connection.execute(datasets.delete().where(datasets.c.problem_id == problem_id))
