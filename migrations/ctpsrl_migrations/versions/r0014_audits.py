"""Features that are removed or were known beforehand, and the audit of each randomised log."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("problems", sa.Column("known_beforehand", sa.JSON(), nullable=True))
    op.add_column("problems", sa.Column("removed_features", sa.JSON(), nullable=True))
    op.add_column("datasets", sa.Column("audit", sa.JSON(), nullable=True))
    op.add_column("datasets", sa.Column("effective_cells", sa.LargeBinary(), nullable=True))
    # Only its rows show whether a stored log has ids or times, so the first audit must read them.
    op.execute("""UPDATE datasets SET audit = '{"has_ids_or_times": true}' WHERE rows > 0""")
