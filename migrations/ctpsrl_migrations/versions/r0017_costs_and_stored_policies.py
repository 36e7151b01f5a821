"""Add the costs of actions, and the policies that are fitted to a problem's logs."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("problems", sa.Column("costs", sa.JSON()))
    op.add_column("decisions", sa.Column("cost", sa.Double()))
    op.create_table(
        "stored_policies",
        sa.Column("id", _ID, nullable=False),
        sa.Column("problem_id", _ID, nullable=False, autoincrement=False),
        sa.Column("name", sa.Text(), nullable=False, autoincrement=False),
        sa.Column("revision", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("description", sa.LargeBinary(), nullable=False, autoincrement=False),
        sa.Column("content", sa.LargeBinary(), nullable=False, autoincrement=False),
        sa.Column("created_at", sa.Double(), nullable=False, autoincrement=False),
        sa.ForeignKeyConstraint(
            ["problem_id"], ["problems.id"], name="fk_stored_policies_problem_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_stored_policies"),
        sa.UniqueConstraint("problem_id", "name", name="uq_stored_policies_problem_id_name"),
        sqlite_autoincrement=True,
    )
