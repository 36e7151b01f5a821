"""Feature models in SQL."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.records import Decision
from ctpsrl.storage.agent_data import Models
from ctpsrl.storage.sql.agents import SqlAgents
from ctpsrl.storage.sql.decisions import DECISIONS
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import agents, decisions, feature_models, problems

_NUMBER = decisions.c.learned_number
# The second condition is that of a partial index, which the planner would otherwise not use.
_NUMBERED = decisions.c.agent_id == sa.bindparam("agent"), _NUMBER.is_not(None)
_FIRST = sa.select(_NUMBER).where(*_NUMBERED).order_by(_NUMBER).limit(1)
_IN_RANGE = sa.bindparam("start") <= _NUMBER, sa.bindparam("stop") > _NUMBER
_OUTCOMES = DECISIONS.where(*_NUMBERED, *_IN_RANGE).order_by(_NUMBER)
_REVISIONS = (
    sa.select(agents.c.id, agents.c.revision + agents.c.episodes + problems.c.revision)
    .join_from(problems, agents)
    .where(sa.cast(problems.c.features, sa.Text).like("[[%"))
    .where(agents.c.name.is_not(None))
)


def model_revisions(connection: sa.Connection) -> dict[int, int]:
    """Return, for each agent with a model, a number that rises whenever a fit may become due."""
    return {agent: revision for agent, revision in connection.execute(_REVISIONS)}  # noqa: C416


class SqlModels(SqlRepository, Models):
    def load(self, agent_id: int) -> dict[str, bytes]:
        parts = sa.select(feature_models.c.part, feature_models.c.content)
        rows = self._connection.execute(parts.where(feature_models.c.agent_id == agent_id))
        return {row.part: row.content for row in rows}

    def save(self, agent_id: int, state: FitState, parts: Mapping[str, bytes]) -> None:
        replaced = feature_models.c.agent_id == agent_id, feature_models.c.part.in_(parts)
        self._connection.execute(feature_models.delete().where(*replaced))
        rows = [{"agent_id": agent_id, "part": name, "content": parts[name]} for name in parts]
        self._connection.execute(feature_models.insert(), rows)
        SqlAgents(self._connection).update(agent_id, model=state)

    def first_outcome(self, agent_id: int) -> int | None:
        number: int | None = self._connection.scalar(_FIRST, {"agent": agent_id})
        return number

    def outcomes(self, agent_id: int, numbers: range) -> Sequence[Decision]:
        if not numbers:
            return []
        wanted = {"agent": agent_id, "start": numbers.start, "stop": numbers.stop}
        return [Decision(*row) for row in self._connection.execute(_OUTCOMES, wanted)]

    def corrected_after(self, agent_id: int, serial: int) -> Sequence[Decision]:
        number = decisions.c.corrected_number
        own = decisions.c.agent_id == agent_id, number.is_not(None), number > serial
        query = DECISIONS.where(*own).order_by(number)
        return [Decision(*row) for row in self._connection.execute(query)]
