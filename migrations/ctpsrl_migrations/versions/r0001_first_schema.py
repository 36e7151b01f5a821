"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_api_keys"),
        sa.UniqueConstraint("digest", name="uq_api_keys_digest"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "decisions",
        sa.Column("agent_id", ID, nullable=False),
        sa.Column("episode", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("observation", sa.Integer(), nullable=False),
        sa.Column("allowed", sa.Text(), nullable=True),
        sa.Column("action", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("bounds_version", sa.BigInteger(), nullable=False),
        sa.Column("decided_at", sa.Double(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("default_reward", sa.Double(), nullable=True),
        sa.Column("reward", sa.Double(), nullable=True),
        sa.Column("following", sa.Integer(), nullable=True),
        sa.Column("truncated", sa.Boolean(), nullable=False),
        sa.Column("reward_late", sa.Boolean(), nullable=False),
        sa.Column("following_late", sa.Boolean(), nullable=False),
        sa.Column("rewarded_at", sa.Double(), nullable=True),
        sa.Column("learned_at", sa.Double(), nullable=True),
        sa.Column("learned_reward", sa.Double(), nullable=True),
        sa.Column("learned_following", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("agent_id", "episode", "step", name="pk_decisions"),
    )
    op.create_index(
        "ix_decisions_due",
        "decisions",
        ["agent_id", "deadline"],
        sqlite_where=sa.text("deadline IS NOT NULL AND learned_at IS NULL"),
        postgresql_where=sa.text("deadline IS NOT NULL AND learned_at IS NULL"),
    )
    op.create_index(
        "ix_decisions_order",
        "decisions",
        ["agent_id", "number"],
        sqlite_where=sa.text("number > 0"),
        postgresql_where=sa.text("number > 0"),
    )
    op.create_table(
        "problems",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("horizon", sa.Integer(), nullable=False),
        sa.Column("reward_values", sa.JSON(), nullable=False),
        sa.Column("reward_is_range", sa.Boolean(), nullable=False),
        sa.Column("observations", sa.JSON(), nullable=False),
        sa.Column("actions", sa.JSON(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("last_bounds_version", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_problems"),
        sa.UniqueConstraint("name", name="uq_problems_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "agents",
        sa.Column("id", ID, nullable=False),
        sa.Column("problem_id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("bounds_version", sa.BigInteger(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("draws", sa.BigInteger(), nullable=False),
        sa.Column("episodes", sa.BigInteger(), nullable=False),
        sa.Column("decisions", sa.BigInteger(), nullable=False),
        sa.Column("learned", sa.BigInteger(), nullable=False),
        sa.Column("pending", sa.BigInteger(), nullable=False),
        sa.Column("late", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["problem_id"], ["problems.id"], name="fk_agents_problem_id"),
        sa.PrimaryKeyConstraint("id", name="pk_agents"),
        sa.UniqueConstraint("problem_id", "name", name="uq_agents_problem_id_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bounds",
        sa.Column("problem_id", ID, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("dataset_names", sa.JSON(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("conflict_count", sa.Integer(), nullable=False),
        sa.Column("served", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("lower_cells", sa.LargeBinary(), nullable=False),
        sa.Column("conflict_cells", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["problem_id"], ["problems.id"], name="fk_bounds_problem_id"),
        sa.PrimaryKeyConstraint("problem_id", "version", name="pk_bounds"),
        sa.UniqueConstraint("problem_id", "fingerprint", name="uq_bounds_problem_id_fingerprint"),
    )
    op.create_table(
        "datasets",
        sa.Column("id", ID, nullable=False),
        sa.Column("problem_id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("confounded", sa.Boolean(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("uploads", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("shrunk_revision", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["problem_id"], ["problems.id"], name="fk_datasets_problem_id"),
        sa.PrimaryKeyConstraint("id", name="pk_datasets"),
        sa.UniqueConstraint("problem_id", "name", name="uq_datasets_problem_id_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "uploads",
        sa.Column("id", ID, nullable=False),
        sa.Column("problem_id", ID, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("dataset_names", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["problem_id"], ["problems.id"], name="fk_uploads_problem_id"),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
        sa.UniqueConstraint(
            "problem_id", "idempotency_key", name="uq_uploads_problem_id_idempotency_key"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_uploads_digest", "uploads", ["digest"])
    op.create_index(
        "ix_uploads_unfinished",
        "uploads",
        ["created_at"],
        sqlite_where=sa.text("state <> 'stored'"),
        postgresql_where=sa.text("state <> 'stored'"),
    )
    op.create_table(
        "live_counts",
        sa.Column("agent_id", ID, nullable=False),
        sa.Column("kind", sa.Integer(), nullable=False),
        sa.Column("observation", sa.Integer(), nullable=False),
        sa.Column("action", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Integer(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_live_counts_agent_id"),
        sa.PrimaryKeyConstraint(
            "agent_id", "kind", "observation", "action", "outcome", name="pk_live_counts"
        ),
    )
    op.create_index("ix_live_counts_agent_id_revision", "live_counts", ["agent_id", "revision"])
    op.create_table(
        "log_parts",
        sa.Column("id", ID, nullable=False),
        sa.Column("upload_id", ID, nullable=False),
        sa.Column("dataset_id", ID, nullable=True),
        sa.Column("dataset_revision", sa.BigInteger(), nullable=True),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["dataset_id"], ["datasets.id"], name="fk_log_parts_dataset_id"),
        sa.ForeignKeyConstraint(["upload_id"], ["uploads.id"], name="fk_log_parts_upload_id"),
        sa.PrimaryKeyConstraint("id", name="pk_log_parts"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_log_parts_dataset_id_dataset_revision", "log_parts", ["dataset_id", "dataset_revision"]
    )
    op.create_index("ix_log_parts_upload_id", "log_parts", ["upload_id"])
    op.create_table(
        "masks",
        sa.Column("agent_id", ID, nullable=False),
        sa.Column("observation", sa.Integer(), nullable=False),
        sa.Column("slot", sa.Integer(), nullable=False),
        sa.Column("allowed", sa.Text(), nullable=True),
        sa.Column("seen", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_masks_agent_id"),
        sa.PrimaryKeyConstraint("agent_id", "observation", "slot", name="pk_masks"),
    )
    op.create_index("ix_masks_agent_id_revision", "masks", ["agent_id", "revision"])
    op.create_table(
        "policies",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("agent_id", ID, nullable=False),
        sa.Column("observations", sa.Integer(), nullable=False),
        sa.Column("actions", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("bounds_version", sa.BigInteger(), nullable=False),
        sa.Column("ranking", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_policies_agent_id"),
        sa.PrimaryKeyConstraint("id", name="pk_policies"),
    )
    op.create_index("ix_policies_agent_id", "policies", ["agent_id"])
    op.create_table(
        "releases",
        sa.Column("agent_id", ID, nullable=False),
        sa.Column("bounds_version", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Integer(), nullable=False),
        sa.Column("observation", sa.Integer(), nullable=False),
        sa.Column("action", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_releases_agent_id"),
        sa.PrimaryKeyConstraint(
            "agent_id", "bounds_version", "kind", "observation", "action", name="pk_releases"
        ),
    )
    op.create_table(
        "episodes",
        sa.Column("agent_id", ID, nullable=False),
        sa.Column("episode", sa.Text(), nullable=False),
        sa.Column("policy_id", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("reward_window", sa.Double(), nullable=True),
        sa.Column("default_reward", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_episodes_agent_id"),
        sa.ForeignKeyConstraint(["policy_id"], ["policies.id"], name="fk_episodes_policy_id"),
        sa.PrimaryKeyConstraint("agent_id", "episode", name="pk_episodes"),
    )
    op.create_index("ix_episodes_expires_at", "episodes", ["expires_at"])
    op.create_index("ix_episodes_policy_id", "episodes", ["policy_id"])
    op.create_table(
        "log_chunks",
        sa.Column("part_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("parquet", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["part_id"], ["log_parts.id"], name="fk_log_chunks_part_id"),
        sa.PrimaryKeyConstraint("part_id", "position", name="pk_log_chunks"),
    )
    op.create_table(
        "log_counts",
        sa.Column("part_id", ID, autoincrement=False, nullable=False),
        sa.Column("cells", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["part_id"], ["log_parts.id"], name="fk_log_counts_part_id"),
        sa.PrimaryKeyConstraint("part_id", name="pk_log_counts"),
    )
