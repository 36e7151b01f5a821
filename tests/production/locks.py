"""Makes a service's writes wait, as a slow database would."""

from contextlib import closing, contextmanager

from ctpsrl.storage.sql.connect import open_database
from tests.support.calls import execute

_ENDLESS_TRIGGER = """
CREATE TRIGGER endless BEFORE INSERT ON datasets BEGIN
    SELECT count(*) FROM (
        WITH RECURSIVE r(x) AS (SELECT 1 UNION ALL SELECT x FROM r) SELECT x FROM r
    );
END
"""


@contextmanager
def writes_held(database_url, lock="agents, uploads IN EXCLUSIVE MODE"):
    # On SQLite, this transaction has the lock on all tables from its start.
    with closing(open_database(database_url)) as database, database.migrating() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"LOCK {lock}")
        yield


@contextmanager
def new_datasets_held(database_url):
    """Stops an upload in its last transaction. Kill the service before leaving the block."""
    if database_url.startswith("postgresql"):
        with writes_held(database_url, "datasets IN SHARE MODE"):
            yield
        return
    execute(database_url, _ENDLESS_TRIGGER)
    try:
        yield
    finally:
        execute(database_url, "DROP TRIGGER endless")
