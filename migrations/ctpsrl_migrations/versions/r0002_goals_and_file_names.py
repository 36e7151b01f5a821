"""A problem's goal, and the name of an upload's file."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("problems", sa.Column("goal", sa.Text(), nullable=False, server_default="max"))
    op.add_column("uploads", sa.Column("file", sa.Text(), nullable=True))
