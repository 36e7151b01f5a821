"""Tombstones of what was erased, and an index of the ids in logs."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("problems", sa.Column("erasure_salt", sa.Text(), nullable=True))
    op.add_column(
        "datasets",
        sa.Column("erased_revision", sa.BigInteger(), nullable=False, server_default="0"),
    )
    op.create_table(
        "tombstones",
        sa.Column("id", _ID, nullable=False),
        sa.Column("problem_id", _ID, nullable=False, autoincrement=False),
        sa.Column("digest", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("hint", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_tombstones"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tombstones_problem_id_digest", "tombstones", ["problem_id", "digest"])
    op.create_index("ix_tombstones_problem_id_id", "tombstones", ["problem_id", "id"])
    op.create_table(
        "log_index",
        sa.Column("part_id", _ID, nullable=False, autoincrement=False),
        sa.Column("position", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("shard", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("problem_id", _ID, nullable=False, autoincrement=False),
        sa.Column("fingerprints", sa.LargeBinary(), nullable=False, autoincrement=False),
        sa.ForeignKeyConstraint(["part_id"], ["log_parts.id"], name="fk_log_index_part_id"),
        sa.PrimaryKeyConstraint("part_id", "position", "shard", name="pk_log_index"),
    )
    op.create_index("ix_log_index_problem_id_shard", "log_index", ["problem_id", "shard"])
    # Shard 0 marks a chunk that is not indexed yet. The first erasure reads it, and indexes it.
    unindexed = sa.text(
        "INSERT INTO log_index (part_id, position, shard, problem_id, fingerprints) "
        "SELECT c.part_id, c.position, 0, u.problem_id, :empty FROM log_chunks c "
        "JOIN log_parts p ON p.id = c.part_id JOIN uploads u ON u.id = p.upload_id"
    )
    op.get_bind().execute(unindexed.bindparams(sa.bindparam("empty", b"", sa.LargeBinary())))
