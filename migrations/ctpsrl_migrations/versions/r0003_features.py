"""Features of problems and decisions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("problems", sa.Column("features", sa.JSON(), nullable=True))
    op.add_column("problems", sa.Column("segments", sa.JSON(), nullable=True))
    op.add_column("bounds", sa.Column("segments", sa.JSON(), nullable=True))
    op.add_column("agents", sa.Column("model", sa.JSON(), nullable=True))
    op.add_column("decisions", sa.Column("learned_number", sa.BigInteger(), nullable=True))
    op.add_column("decisions", sa.Column("features", sa.Text(), nullable=True))
    op.add_column("decisions", sa.Column("next_features", sa.Text(), nullable=True))
    numbered = sa.text("learned_number IS NOT NULL")
    op.create_index(
        "ix_decisions_learned",
        "decisions",
        ["agent_id", "learned_number"],
        sqlite_where=numbered,
        postgresql_where=numbered,
    )
    op.create_table(
        "feature_models",
        sa.Column(
            "agent_id",
            sa.BigInteger().with_variant(sa.Integer, "sqlite"),
            nullable=False,
            autoincrement=False,
        ),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("agent_id", "part", name="pk_feature_models"),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_feature_models_agent_id"),
    )
