"""An agent's stored model of its features, and the outcomes from which its sums are made."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.records import Decision
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.tables import agents, decisions, feature_models, problems

_NUMBER = decisions.c.learned_number
# The second repeats the condition of the partial index, as the planners need.
_NUMBERED = decisions.c.agent_id == sa.bindparam("agent"), _NUMBER.is_not(None)
_FIRST = sa.select(_NUMBER).where(*_NUMBERED).order_by(_NUMBER).limit(1)
_AMONG = (
    sa.select(*decisions.c[1:])
    .where(*_NUMBERED, sa.bindparam("start") <= _NUMBER, sa.bindparam("stop") > _NUMBER)
    .order_by(_NUMBER)
)
_STAMPS = (
    sa.select(agents.c.id, agents.c.revision + problems.c.revision)
    .join_from(problems, agents)
    .where(problems.c.horizon == 1, sa.cast(problems.c.features, sa.Text).like("[[%"))
    .where(agents.c.name.is_not(None))
)


@dataclass(frozen=True)
class StoredOutcomes:
    connection: sa.Connection
    agent_id: int

    def first(self) -> int | None:
        number: int | None = self.connection.scalar(_FIRST, {"agent": self.agent_id})
        return number

    def among(self, numbers: range) -> Sequence[Decision]:
        if not numbers:
            return []
        asked = {"agent": self.agent_id, "start": numbers.start, "stop": numbers.stop}
        return [Decision(*row) for row in self.connection.execute(_AMONG, asked)]

    def corrected_after(self, serial: int) -> Sequence[Decision]:
        number = decisions.c.corrected_number
        own = decisions.c.agent_id == self.agent_id, number.is_not(None), number > serial
        query = sa.select(*decisions.c[1:]).where(*own).order_by(number)
        return [Decision(*row) for row in self.connection.execute(query)]


def progress_of(agent: AgentRow) -> FitState:
    return FitState(**agent.model or {})


def stamps(connection: sa.Connection) -> dict[int, int]:
    """For each agent with a model, a number that rises with all that could make work due on it."""
    return {agent: stamp for agent, stamp in connection.execute(_STAMPS)}  # noqa: C416 (rows)


def load(connection: sa.Connection, agent_id: int) -> dict[str, bytes]:
    parts = sa.select(feature_models.c.part, feature_models.c.content)
    rows = connection.execute(parts.where(feature_models.c.agent_id == agent_id))
    return {row.part: row.content for row in rows}


def require_reload(connection: sa.Connection, locked: AgentRow) -> None:
    """Every process then begins again from the stored sums and the outcomes since."""
    if locked.model:
        model = {**locked.model, "version": locked.model["version"] + 1}
        agent_store.update(connection, locked.id, model=model)


def save(
    connection: sa.Connection, locked: AgentRow, progress: FitState, parts: Mapping[str, bytes]
) -> None:
    """Parts that are left out stay as they are."""
    own = feature_models.c.agent_id == locked.id
    connection.execute(feature_models.delete().where(own, feature_models.c.part.in_(parts)))
    rows = [{"agent_id": locked.id, "part": part, "content": data} for part, data in parts.items()]
    connection.execute(feature_models.insert(), rows)
    agent_store.update(connection, locked.id, model=asdict(progress))
