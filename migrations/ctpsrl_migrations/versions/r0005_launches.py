"""Arms, units and overrides of decisions, and the totals of a launch."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for name in ("observed", "halted"):
        op.add_column(
            "agents", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        )
    for table in ("decisions", "episodes"):
        op.add_column(table, sa.Column("arm", sa.Text(), nullable=False, server_default="agent"))
        op.add_column(table, sa.Column("traffic", sa.Double(), nullable=True))
        op.add_column(table, sa.Column("unit", sa.Text(), nullable=True))
    for name in ("baseline", "recommended", "taken"):
        op.add_column("decisions", sa.Column(name, sa.Integer(), nullable=True))
    op.add_column("decisions", sa.Column("probability", sa.Double(), nullable=True))
    op.create_table(
        "launches",
        sa.Column("agent_id", _ID, nullable=False, autoincrement=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("agent_id", "part", name="pk_launches"),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_launches_agent_id"),
    )
    sums = ("assigned", "assigned_return", "spread", "spread_return")
    op.create_table(
        "unit_totals",
        sa.Column("agent_id", _ID, nullable=False, autoincrement=False),
        sa.Column("unit", sa.BigInteger(), nullable=False, autoincrement=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in sums),
        sa.PrimaryKeyConstraint("agent_id", "unit", name="pk_unit_totals"),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_unit_totals_agent_id"),
    )
