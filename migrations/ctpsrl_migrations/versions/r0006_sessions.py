"""Sessions of the dashboard, and idempotency keys without the quotes that they came in."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text(), nullable=False, autoincrement=False),
        sa.Column("key_id", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("expires_at", sa.Double(), nullable=False, autoincrement=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
    )
    connection = op.get_bind()
    quoted = sa.text("""SELECT id, idempotency_key FROM uploads WHERE idempotency_key LIKE '"%"'""")
    # If the bare key is taken as well, a repeat finds that upload, and still counts no second time.
    rename = sa.text(
        "UPDATE uploads SET idempotency_key = :key WHERE id = :id AND NOT EXISTS (SELECT 1 FROM"
        " uploads AS u WHERE u.problem_id = uploads.problem_id AND u.idempotency_key = :key)"
    )
    for upload, key in connection.execute(quoted).all():
        if re.fullmatch(r'"(?:[^"\\]|\\["\\])+"', key):
            connection.execute(rename, {"id": upload, "key": re.sub(r"\\(.)", r"\1", key[1:-1])})
