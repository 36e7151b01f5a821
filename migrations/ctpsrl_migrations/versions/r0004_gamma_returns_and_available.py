"""A dataset's limit on hidden bias, and a problem's range of returns and available actions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("gamma", sa.Double(), nullable=True))
    op.add_column("bounds", sa.Column("upper_cells", sa.LargeBinary(), nullable=True))
    op.add_column("problems", sa.Column("returns", sa.JSON(), nullable=True))
    op.add_column("problems", sa.Column("available", sa.JSON(), nullable=True))
