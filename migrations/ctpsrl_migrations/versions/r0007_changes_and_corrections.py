"""Change detection, corrections, wider ranges, and the totals behind an agent's curve."""

import json
from itertools import groupby

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
# Whole episodes whose rewards are all learned, in 200 stretches of an agent's decisions.
_RETURNS = """
    SELECT agent_id, count(*), sum(earned), sum(earned * earned), max(ended_at) FROM (
        SELECT d.agent_id, max(d.number) * 200 / (max(a.decisions) + 1) AS stretch,
            sum(d.learned_reward) AS earned, max(d.learned_at) AS ended_at
        FROM decisions AS d
            JOIN agents AS a ON a.id = d.agent_id JOIN problems AS p ON p.id = a.problem_id
        GROUP BY d.agent_id, d.episode
        HAVING count(d.learned_reward) = max(d.step) + 1 AND max(CASE
            WHEN d.step = p.horizon - 1 OR d.learned_following = -1 OR d.truncated THEN 1 ELSE 0
        END) = 1
    ) AS whole GROUP BY agent_id, stretch ORDER BY agent_id, stretch
"""


def _partial_index(name: str, table: str, condition: str, *columns: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, ["agent_id", *columns], sqlite_where=where, postgresql_where=where)


def upgrade() -> None:
    op.add_column("problems", sa.Column("first_range", sa.JSON(), nullable=True))
    op.add_column("bounds", sa.Column("reward_range", sa.JSON(), nullable=True))
    for name in ("corrected", "out_of_range", "finished"):
        op.add_column(
            "agents", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        )
    for name in ("aged_at", "returned", "returned_squares"):
        op.add_column("agents", sa.Column(name, sa.Double(), nullable=False, server_default="0"))
    op.add_column("decisions", sa.Column("expected", sa.Double(), nullable=True))
    op.add_column("decisions", sa.Column("event", sa.Text(), nullable=True))
    op.add_column("decisions", sa.Column("corrections", sa.Text(), nullable=True))
    op.add_column("decisions", sa.Column("corrected_number", sa.BigInteger(), nullable=True))
    _partial_index(
        "ix_decisions_corrected", "decisions", "corrected_number IS NOT NULL", "corrected_number"
    )
    _partial_index("ix_decisions_unit", "decisions", "unit IS NOT NULL", "unit", "number")
    key = ("observation", "action", "pick")
    op.create_table(
        "watches",
        sa.Column("agent_id", _ID, nullable=False, autoincrement=False),
        *(sa.Column(name, sa.Integer(), nullable=False, autoincrement=False) for name in key),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("agent_id", *key, name="pk_watches"),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_watches_agent_id"),
    )
    op.create_index("ix_watches_agent_id_revision", "watches", ["agent_id", "revision"])
    _partial_index("ix_watches_changed", "watches", "changed_at IS NOT NULL", "changed_at")
    _keep_doubt_fixed()
    _total_returns()


def _keep_doubt_fixed() -> None:
    """Nothing tells whether an agent's `doubt` was stated, so each keeps its meaning."""
    agents, connection = (
        sa.table("agents", sa.column("id"), sa.column("settings", sa.JSON)),
        op.get_bind(),
    )
    for agent, settings in connection.execute(sa.select(agents)).all():
        fixed = {"adaptive_doubt": False, **settings}
        connection.execute(agents.update().where(agents.c.id == agent).values(settings=fixed))


def _total_returns() -> None:
    connection = op.get_bind()
    for agent, stretches in groupby(
        connection.execute(sa.text(_RETURNS)).all(), lambda row: row[0]
    ):
        marks, totals = [], {"finished": 0, "returned": 0.0, "returned_squares": 0.0}
        for _, *sums, at in stretches:
            totals = {name: totals[name] + more for name, more in zip(totals, sums, strict=True)}
            marks.append(totals | {"at": at})
        changes = ", ".join(f"{name} = :{name}" for name in totals)
        connection.execute(
            sa.text(f"UPDATE agents SET {changes} WHERE id = :id"), totals | {"id": agent}
        )
        insert = "INSERT INTO launches (agent_id, part, content) VALUES (:id, 'returns', :content)"
        connection.execute(sa.text(insert), {"id": agent, "content": json.dumps(marks)})
