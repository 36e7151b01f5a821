"""Bounds stored as their difference from an earlier version, and when agents left them."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("bounds", sa.Column("base_version", sa.BigInteger(), nullable=True))
    op.add_column("bounds", sa.Column("replaced", sa.JSON(), nullable=True))
    op.add_column("bounds", sa.Column("left_at", sa.Double(), nullable=True))
