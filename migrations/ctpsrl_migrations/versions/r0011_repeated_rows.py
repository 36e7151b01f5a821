"""Record which logged rows repeat others, and give an upload's details columns of their own."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_BATCH = 1_000
# Version 0.1.0 stored this warning, which outlived the upload that it named.
_STORED_WARNING = "This file is also stored as upload "


def upgrade() -> None:
    for table, column in (("log_states", "states"), ("log_origins", "origins")):
        op.create_table(
            table,
            sa.Column(
                "part_id",
                sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
                nullable=False,
                autoincrement=False,
            ),
            sa.Column(column, sa.LargeBinary(), nullable=False, autoincrement=False),
            sa.ForeignKeyConstraint(["part_id"], ["log_parts.id"], name=f"fk_{table}_part_id"),
            sa.PrimaryKeyConstraint("part_id", name=f"pk_{table}"),
        )
    op.add_column("datasets", sa.Column("learned_by", sa.Text()))
    columns: list[sa.Column[Any]] = [
        sa.Column("parts", sa.JSON(none_as_null=True)),
        sa.Column("summary", sa.JSON(none_as_null=True)),
        sa.Column("features", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("already_held", sa.BigInteger(), nullable=False, server_default="0"),
    ]
    uploads = sa.table(
        "uploads",
        sa.column("id"),
        sa.column("options", sa.JSON),
        sa.column("warnings", sa.JSON),
        *(sa.column(each.name, each.type) for each in columns),
    )
    for each in columns:
        op.add_column("uploads", each)
    connection, last = op.get_bind(), 0
    query = sa.select(uploads.c.id, uploads.c.options, uploads.c.warnings).order_by(uploads.c.id)
    update = uploads.update().where(uploads.c.id == sa.bindparam("upload"))
    while rows := connection.execute(query.where(uploads.c.id > last).limit(_BATCH)).all():
        connection.execute(update, [_split(*row) for row in rows])
        last = rows[-1].id


def _split(upload: int, options: dict[str, Any], warnings: list[Any]) -> dict[str, Any]:
    """Move out of `options` what version 0.2.0 kept there, and version 0.1.0 did not keep."""
    summary = options.pop("summary", None)
    options.pop("counts", None)
    return {
        "upload": upload,
        "parts": options.pop("parts", None) or None,
        "summary": summary and summary | {"warnings": []},
        "features": options.pop("features", []),
        "options": options,
        "warnings": [each for each in warnings if not str(each).startswith(_STORED_WARNING)],
    }
