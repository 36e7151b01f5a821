"""The database schema. Only migrations create it, and a test checks that the two match.

Times are seconds since 1970 by the database's clock. Labels are stored as their indices. A problem
or an agent without a name has been deleted, and `cleanup` removes its rows later.
"""

from typing import Any

import sqlalchemy as sa

from ctpsrl.inference.audit.records import Audit
from ctpsrl_client import messages

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite generates ids only for the type INTEGER, which has 64 bits there.
Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


class MessageList(sa.TypeDecorator[list[str]]):
    """A JSON list of messages with their parts. Earlier releases stored only their text."""

    impl = sa.JSON
    cache_ok = True

    def process_bind_param(self, value: list[str] | None, dialect: sa.Dialect) -> Any:
        return value and [messages.to_json(message) for message in value]

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> list[str] | None:
        return None if value is None else [messages.from_json(stored) for stored in value]


class StoredAudit(sa.TypeDecorator[Audit]):
    """An `Audit` as JSON."""

    impl = sa.JSON
    cache_ok = True

    def process_bind_param(self, value: Audit | None, dialect: sa.Dialect) -> Any:
        return value and value.as_data()

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Audit | None:
        return None if value is None else Audit.of_data(value)


def _required(name: str, *kind: Any, key: bool = False) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=False, primary_key=key, autoincrement=False)


def _parent(name: str, table: str, key: bool = False) -> sa.Column[Any]:
    return _required(name, Id, sa.ForeignKey(f"{table}.id"), key=key)


def _numbered(name: str, *items: Any) -> sa.Table:
    # Ids are never used twice, so that a cache cannot mistake a new row for a deleted one.
    identity = sa.Column("id", Id, primary_key=True)
    return sa.Table(name, metadata, identity, *items, sqlite_autoincrement=True)


def _arm_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("arm", sa.Text, nullable=False, server_default="agent"),
        sa.Column("traffic", sa.Double),
        sa.Column("unit", sa.Text),
    ]


def _partial_index(name: str, condition: str, *columns: str) -> sa.Index:
    where = sa.text(condition)
    return sa.Index(name, *columns, sqlite_where=where, postgresql_where=where)


problems = _numbered(
    "problems",
    sa.Column("name", sa.Text, unique=True),
    _required("horizon", sa.Integer),
    _required("reward_values", sa.JSON),
    _required("reward_is_range", sa.Boolean),
    _required("observations", sa.JSON),
    _required("actions", sa.JSON),
    # Increases with every change to the labels, the datasets or their rows.
    _required("revision", sa.BigInteger),
    _required("last_bounds_version", sa.BigInteger),
    _required("created_at", sa.Double),
    sa.Column("goal", sa.Text, nullable=False, server_default="max"),
    # A list of [name, kind], or null for none.
    sa.Column("features", sa.JSON),
    # [min, max], or null where only the horizon limits an episode's return.
    sa.Column("returns", sa.JSON),
    # A list of [observation, [actions]] by index, or null where every action is always available.
    sa.Column("available", sa.JSON),
    # The original reward range, if it has been widened. All stored counts are scaled to it.
    sa.Column("first_range", sa.JSON),
    # The number of deleted agents by name, so that a new agent of that name assigns arms afresh.
    sa.Column("deleted_agents", sa.JSON),
    # Null until something is erased.
    sa.Column("erasure_salt", sa.Text),
    # Lists of the names of features, or null for none.
    sa.Column("known_beforehand", sa.JSON),
    sa.Column("removed_features", sa.JSON),
    # A list of [action, cost] by index, or null for none.
    sa.Column("costs", sa.JSON),
    # A list of [name, low, high, goal, default, declared_at], or null for none.
    sa.Column("metrics", sa.JSON),
)

# Both documents are JSON. See `reports.targeting.records` and `inference.targeting.policy`.
stored_policies = _numbered(
    "stored_policies",
    _parent("problem_id", "problems"),
    _required("name", sa.Text),
    _required("revision", sa.BigInteger),
    _required("description", sa.LargeBinary),
    _required("content", sa.LargeBinary),
    _required("created_at", sa.Double),
    sa.UniqueConstraint("problem_id", "name"),
)

datasets = _numbered(
    "datasets",
    _parent("problem_id", "problems"),
    _required("name", sa.Text),
    _required("confounded", sa.Boolean),
    _required("rows", sa.BigInteger),
    _required("uploads", sa.BigInteger),
    _required("revision", sa.BigInteger),
    # The last revision that removed rows. Counts that were cached before it must be summed again.
    _required("shrunk_revision", sa.BigInteger),
    _required("created_at", sa.Double),
    # Null for no limit on the hidden bias.
    sa.Column("gamma", sa.Double),
    sa.Column("learned_by", sa.Text),
    # The last revision that erased the features of some rows.
    sa.Column("erased_revision", sa.BigInteger, nullable=False, server_default="0"),
    # The latest audit, and the counts that replace the logged ones if it corrected them.
    sa.Column("audit", StoredAudit),
    sa.Column("effective_cells", sa.LargeBinary),
    # The lowest sampling rate of its parts.
    sa.Column("sampling_rate", sa.Double, nullable=False, server_default="1"),
    sa.UniqueConstraint("problem_id", "name"),
)

uploads = _numbered(
    "uploads",
    _parent("problem_id", "problems"),
    _required("state", sa.Text),
    sa.Column("idempotency_key", sa.Text),
    # A hash of the log's bytes. `options` holds the options that they were read with.
    _required("digest", sa.Text),
    _required("options", sa.JSON),
    _required("format", sa.Text),
    _required("rows", sa.BigInteger),
    _required("warnings", MessageList),
    _required("dataset_names", sa.JSON),
    _required("created_at", sa.Double),
    # The user's name for the file or folder, if it was given.
    sa.Column("file", sa.Text),
    # The digest of each file, if there were several.
    sa.Column("parts", sa.JSON(none_as_null=True)),
    sa.Column("summary", sa.JSON(none_as_null=True)),
    sa.Column("features", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("already_held", sa.BigInteger, nullable=False, server_default="0"),
    sa.UniqueConstraint("problem_id", "idempotency_key"),
    sa.Index(None, "digest"),
    _partial_index("ix_uploads_unfinished", "state <> 'stored'", "created_at"),
)

# The rows that one upload added to one dataset. A part counts only while it has a dataset_id.
log_parts = _numbered(
    "log_parts",
    _parent("upload_id", "uploads"),
    sa.Column("dataset_id", Id, sa.ForeignKey("datasets.id")),
    sa.Column("dataset_revision", sa.BigInteger),
    _required("rows", sa.BigInteger),
    # The lowest sampling rate of its rows, or null if the log had no sample.
    sa.Column("sampling_rate", sa.Double),
    sa.Index(None, "upload_id"),
    sa.Index(None, "dataset_id", "dataset_revision"),
)

# This is separate from log_parts, because SQLite rewrites a whole row to change one column.
log_counts = sa.Table(
    "log_counts",
    metadata,
    _parent("part_id", "log_parts", key=True),
    _required("cells", sa.LargeBinary),
)

# Which of a part's rows count, if not all do.
log_states = sa.Table(
    "log_states",
    metadata,
    _parent("part_id", "log_parts", key=True),
    _required("states", sa.LargeBinary),
)

# The part and the position at which each row was first stored, if any row repeats another.
log_origins = sa.Table(
    "log_origins",
    metadata,
    _parent("part_id", "log_parts", key=True),
    _required("origins", sa.LargeBinary),
)

log_chunks = sa.Table(
    "log_chunks",
    metadata,
    _parent("part_id", "log_parts", key=True),
    _required("position", sa.Integer, key=True),
    _required("parquet", sa.LargeBinary),
)

# Which chunks may have an id or a category. See `ingest.stored.text_index`.
log_index = sa.Table(
    "log_index",
    metadata,
    _parent("part_id", "log_parts", key=True),
    _required("position", sa.Integer, key=True),
    _required("shard", sa.Integer, key=True),
    _required("problem_id", Id),
    _required("fingerprints", sa.LargeBinary),
    sa.Index(None, "problem_id", "shard"),
)

# No foreign key, which would make a decision that adds a row wait for the problem's lock.
tombstones = _numbered(
    "tombstones",
    _required("problem_id", Id),
    _required("digest", sa.BigInteger),
    sa.Column("hint", sa.Integer),
    sa.Index(None, "problem_id", "digest"),
    sa.Index(None, "problem_id", "id"),
)

bounds = sa.Table(
    "bounds",
    metadata,
    _parent("problem_id", "problems", key=True),
    _required("version", sa.BigInteger, key=True),
    _required("fingerprint", sa.Text),
    _required("dataset_names", sa.JSON),
    _required("confidence", sa.Double),
    _required("conflict_count", sa.Integer),
    # Whether an agent has used this version. It is then kept while the decision log may refer to
    # it.
    _required("served", sa.Boolean),
    _required("created_at", sa.Double),
    _required("lower_cells", sa.LargeBinary),
    _required("conflict_cells", sa.LargeBinary),
    sa.Column("upper_cells", sa.LargeBinary),
    # The `EpisodeSegments`, if the bounds are by segment.
    sa.Column("segments", sa.JSON),
    # The reward range, if it differs from the problem's original one.
    sa.Column("reward_range", sa.JSON),
    # If set, this row has only the cells of the `replaced` observations. The base has the rest.
    sa.Column("base_version", sa.BigInteger),
    sa.Column("replaced", sa.JSON),
    # The time at which this version was first found to be unused by any agent.
    sa.Column("left_at", sa.Double),
    sa.UniqueConstraint("problem_id", "fingerprint"),
)

# Every write to an agent's tables first locks its row here, so revisions commit in order.
agents = _numbered(
    "agents",
    _parent("problem_id", "problems"),
    sa.Column("name", sa.Text),
    _required("settings", sa.JSON),
    sa.Column("bounds_version", sa.BigInteger),
    # Increases with every change to the settings, live_counts, masks, releases or watches.
    _required("revision", sa.BigInteger),
    _required("draws", sa.BigInteger),
    _required("episodes", sa.BigInteger),
    _required("decisions", sa.BigInteger),
    _required("learned", sa.BigInteger),
    _required("pending", sa.BigInteger),
    _required("late", sa.BigInteger),
    _required("created_at", sa.Double),
    # The `FitState` of the agent's feature model, whose parts are in feature_models.
    sa.Column("model", sa.JSON),
    sa.Column("observed", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("halted", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("corrected", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("out_of_range", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("aged_at", sa.Double, nullable=False, server_default="0"),
    # The episodes whose return is final, and the sums of those returns and of their squares.
    sa.Column("finished", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("returned", sa.Double, nullable=False, server_default="0"),
    sa.Column("returned_squares", sa.Double, nullable=False, server_default="0"),
    # This is hashed with a unit's id to choose its arm.
    sa.Column("salt", sa.Text, nullable=False, server_default=""),
    sa.Column("has_raw_ids", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.UniqueConstraint("problem_id", "name"),
)

policies = sa.Table(
    "policies",
    metadata,
    _required("id", sa.BigInteger, key=True),
    _parent("agent_id", "agents"),
    _required("observations", sa.Integer),
    _required("actions", sa.Integer),
    _required("source", sa.Text),
    _required("bounds_version", sa.BigInteger),
    _required("ranking", sa.LargeBinary),
    # If this is set, the policy is a `Draw`, and `ranking` holds its weights.
    sa.Column("design", sa.BigInteger),
    sa.Index(None, "agent_id"),
)

episodes = sa.Table(
    "episodes",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("episode", sa.Text, key=True),
    _required("policy_id", sa.BigInteger, sa.ForeignKey("policies.id")),
    _required("expires_at", sa.Double),
    sa.Column("reward_window", sa.Double),
    sa.Column("default_reward", sa.Double),
    *_arm_columns(),
    sa.Index(None, "policy_id"),
    sa.Index(None, "expires_at"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    # There is no foreign key, because locking the agent checks that it exists once per batch.
    _required("agent_id", Id, key=True),
    _required("episode", sa.Text, key=True),
    _required("step", sa.Integer, key=True),
    _required("number", sa.BigInteger),
    _required("observation", sa.Integer),
    sa.Column("allowed", sa.Text),
    _required("action", sa.Integer),
    _required("source", sa.Text),
    _required("bounds_version", sa.BigInteger),
    _required("decided_at", sa.Double),
    sa.Column("deadline", sa.Double),
    sa.Column("default_reward", sa.Double),
    # The outcome that the caller reported, even if it was late.
    sa.Column("reward", sa.Double),
    sa.Column("following", sa.Integer),
    _required("truncated", sa.Boolean),
    _required("reward_late", sa.Boolean),
    _required("following_late", sa.Boolean),
    sa.Column("rewarded_at", sa.Double),
    # The outcome that was added to live_counts.
    sa.Column("learned_at", sa.Double),
    sa.Column("learned_reward", sa.Double),
    sa.Column("learned_following", sa.Integer),
    # These are set only if the problem has features.
    sa.Column("learned_number", sa.BigInteger),
    sa.Column("features", sa.Text),
    sa.Column("next_features", sa.Text),
    *_arm_columns(),
    sa.Column("baseline", sa.Integer),
    sa.Column("recommended", sa.Integer),
    sa.Column("taken", sa.Integer),
    sa.Column("probability", sa.Double),
    sa.Column("expected", sa.Double),
    sa.Column("event", sa.Text),
    sa.Column("corrections", sa.Text),
    sa.Column("corrected_number", sa.BigInteger),
    sa.Column("previous_action", sa.Integer),
    sa.Column("previous_reward", sa.Double),
    sa.Column("cost", sa.Double),
    sa.Column("metrics", sa.Text),
    sa.Column("covariate", sa.Double),
    sa.Column("reports", sa.Text),
    _partial_index(
        "ix_decisions_corrected", "corrected_number IS NOT NULL", "agent_id", "corrected_number"
    ),
    _partial_index("ix_decisions_unit", "unit IS NOT NULL", "agent_id", "unit", "number"),
    _partial_index(
        "ix_decisions_learned", "learned_number IS NOT NULL", "agent_id", "learned_number"
    ),
    # Every number is positive. The condition keeps a planner that has no statistics yet from
    # scanning a whole agent through this index to find one episode.
    _partial_index("ix_decisions_order", "number > 0", "agent_id", "number"),
    _partial_index(
        "ix_decisions_due", "deadline IS NOT NULL AND learned_at IS NULL", "agent_id", "deadline"
    ),
)

# The parts of a `FittedModel`. Its sums are saved more often than the other parts.
feature_models = sa.Table(
    "feature_models",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("part", sa.Text, key=True),
    _required("content", sa.LargeBinary),
)

# The parts of a `Launch`, as JSON.
launches = sa.Table(
    "launches",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("part", sa.Text, key=True),
    _required("content", sa.Text),
)

# Units are identified only by a hash. A negative `unit` is a pool of many units.
unit_totals = sa.Table(
    "unit_totals",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("unit", sa.BigInteger, key=True),
    _required("assigned", sa.Double),
    _required("assigned_return", sa.Double),
    _required("spread", sa.Double),
    _required("spread_return", sa.Double),
    sa.Column("shadowed", sa.Double, nullable=False, server_default="0"),
    # The other fields of `UnitTotals` as JSON, or null if the problem has no features or metrics.
    sa.Column("details", sa.Text),
)

live_counts = sa.Table(
    "live_counts",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("kind", sa.Integer, key=True),
    _required("observation", sa.Integer, key=True),
    _required("action", sa.Integer, key=True),
    _required("outcome", sa.Integer, key=True),
    _required("weight", sa.Double),
    _required("revision", sa.BigInteger),
    sa.Index(None, "agent_id", "revision"),
)

masks = sa.Table(
    "masks",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("observation", sa.Integer, key=True),
    _required("slot", sa.Integer, key=True),
    sa.Column("allowed", sa.Text),
    _required("seen", sa.BigInteger),
    _required("revision", sa.BigInteger),
    sa.Index(None, "agent_id", "revision"),
)

# Each row holds one `ChangeDetector` as JSON. `pick` is the baseline action.
watches = sa.Table(
    "watches",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("observation", sa.Integer, key=True),
    _required("action", sa.Integer, key=True),
    _required("pick", sa.Integer, key=True),
    _required("state", sa.Text),
    sa.Column("changed_at", sa.Double),
    _required("revision", sa.BigInteger),
    sa.Index(None, "agent_id", "revision"),
    _partial_index("ix_watches_changed", "changed_at IS NOT NULL", "agent_id", "changed_at"),
)

releases = sa.Table(
    "releases",
    metadata,
    _parent("agent_id", "agents", key=True),
    _required("bounds_version", sa.BigInteger, key=True),
    _required("kind", sa.Integer, key=True),
    _required("observation", sa.Integer, key=True),
    _required("action", sa.Integer, key=True),
    _required("revision", sa.BigInteger),
)

api_keys = _numbered(
    "api_keys",
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    _required("role", sa.Text),
    sa.Column("problem", sa.Text),
    _required("label", sa.Text),
    _required("created_at", sa.Double),
    sa.Column("revoked_at", sa.Double),
)

sessions = sa.Table(
    "sessions",
    metadata,
    _required("digest", sa.Text, key=True),
    _required("key_id", sa.BigInteger),
    _required("expires_at", sa.Double),
)
