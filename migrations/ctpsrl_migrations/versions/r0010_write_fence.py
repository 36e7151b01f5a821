"""Refuse writes from replicas of 0.2.0 and earlier, which go on running after a migration.

Later releases check the schema's revision in every transaction, and say so with a setting. So only
the tables that 0.2.0 knows need a trigger. SQLite needs none, since it is never migrated while a
service runs on it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_TABLES_OF_0_2_0 = (
    "agents",
    "api_keys",
    "bounds",
    "datasets",
    "decisions",
    "episodes",
    "feature_models",
    "launches",
    "live_counts",
    "log_chunks",
    "log_counts",
    "log_parts",
    "masks",
    "policies",
    "problems",
    "releases",
    "sessions",
    "unit_totals",
    "uploads",
    "watches",
)

# Those releases take this class of error for an outage, and respond with status 503.
_FUNCTION = """
CREATE FUNCTION refuse_earlier_release() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'a later release of ctpsrl has migrated this database',
        HINT = 'Replace this replica. To write by hand, first SET ctpsrl.checks_schema = on.';
END $$
"""


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name != "postgresql":
        return
    op.execute(_FUNCTION)
    for table in filter(sa.inspect(connection).has_table, _TABLES_OF_0_2_0):
        op.execute(
            f"CREATE TRIGGER write_fence BEFORE INSERT OR UPDATE OR DELETE ON {table}"
            " WHEN (current_setting('ctpsrl.checks_schema', true) IS DISTINCT FROM 'on')"
            " EXECUTE FUNCTION refuse_earlier_release()"
        )
