"""Features of problems and decisions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("problems", sa.Column("features", sa.JSON(), nullable=True))
