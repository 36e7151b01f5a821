"""Add the metrics of problems and of decisions, and the reports of a decision's events."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("problems", sa.Column("metrics", sa.JSON()))
    op.add_column("decisions", sa.Column("metrics", sa.Text()))
    op.add_column("decisions", sa.Column("covariate", sa.Double()))
    op.add_column("unit_totals", sa.Column("details", sa.Text()))
    op.add_column("decisions", sa.Column("reports", sa.Text()))
