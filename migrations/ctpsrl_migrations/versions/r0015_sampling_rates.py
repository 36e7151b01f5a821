"""Record the rate at which the whole rows of an upload, and of a dataset, were sampled."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("log_parts", sa.Column("sampling_rate", sa.Double()))
    column = sa.Column[float]("sampling_rate", sa.Double(), nullable=False, server_default="1")
    op.add_column("datasets", column)
