"""Let agents with features learn from states above horizon 1, in place of frozen segments."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("decisions", sa.Column("previous_action", sa.Integer()))
    op.add_column("decisions", sa.Column("previous_reward", sa.Double()))
    op.add_column("policies", sa.Column("design", sa.BigInteger()))
    op.drop_column("problems", "segments")
