"""Mark the agents that stored ids as they were sent, and not in canonical form."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    column = sa.Column[bool]("has_raw_ids", sa.Boolean(), nullable=False, server_default=sa.false())
    op.add_column("agents", column)
    op.execute("UPDATE agents SET has_raw_ids = TRUE WHERE decisions > 0")
