"""Each agent's own salt, and the unfinished episodes of its launch."""

import json

import sqlalchemy as sa
from alembic import op

from ctpsrl_migrations.launch_totals import Step, with_unfinished

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("problems", sa.Column("deleted_agents", sa.JSON(), nullable=True))
    op.add_column("agents", sa.Column("salt", sa.Text(), nullable=False, server_default=""))
    op.add_column(
        "unit_totals", sa.Column("shadowed", sa.Double(), nullable=False, server_default="0")
    )
    execute = op.get_bind().execute
    agents = (
        "SELECT a.id, p.name || '/' || a.name, p.horizon FROM agents a "
        "JOIN problems p ON p.id = a.problem_id WHERE a.name IS NOT NULL"
    )
    for agent, salt, horizon in execute(sa.text(agents)).all():
        execute(
            sa.text("UPDATE agents SET salt = :salt WHERE id = :id"), {"id": agent, "salt": salt}
        )
        _convert_totals(agent, horizon)


def _convert_totals(agent: int, horizon: int) -> None:
    execute, own = op.get_bind().execute, {"id": agent}
    where = "FROM launches WHERE agent_id = :id AND part = 'totals'"
    stored = execute(sa.text(f"SELECT content {where}"), own).scalar()
    # At horizon 1, a decision that has been learned is a finished episode.
    waiting = "AND learned_at IS NULL" * (horizon == 1)
    query = sa.text(
        f"SELECT {', '.join(Step._fields)} FROM decisions "
        f"WHERE agent_id = :id AND traffic IS NOT NULL {waiting} ORDER BY episode, step"
    )
    with execute(query.execution_options(yield_per=10_000), own) as rows:
        totals = with_unfinished(json.loads(stored or "{}"), map(Step._make, rows), horizon)
    execute(sa.text(f"DELETE {where}"), own)
    insert = "INSERT INTO launches (agent_id, part, content) VALUES (:id, 'totals', :content)"
    execute(sa.text(insert), own | {"content": json.dumps(totals)})
