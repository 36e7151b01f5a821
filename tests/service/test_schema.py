import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.storage.sql import keys, tables
from ctpsrl.storage.sql.connect import is_migrated, migrate, open_database, open_migrated
from tests.production.schemas import record
from tests.production.test_upgrades import load
from tests.support import Server
from tests.support.calls import execute, ok, refused, select

AS_A_LATER_RELEASE = "UPDATE alembic_version SET version_num='z'"


def test_the_migrations_build_the_schema_that_the_queries_expect(database_url):
    with closing(open_migrated(database_url)) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_database_of_a_later_release_is_left_alone(database_url):
    with closing(open_migrated(database_url)) as database:
        execute(database_url, AS_A_LATER_RELEASE)
        assert not is_migrated(database)
        with pytest.raises(Conflict, match="later ctpsrl"):
            migrate(database)


def test_a_replica_that_a_later_release_has_overtaken_is_alive_but_not_ready(database_url):
    with Server(database_url) as server, server.client() as http:
        ok(http.get("/readyz"))
        execute(database_url, AS_A_LATER_RELEASE)
        refused(http.get("/readyz"), 503, "not_migrated")
        ok(http.get("/healthz"))


def test_a_migration_that_fails_leaves_nothing_half_made(database_url):
    execute(database_url, "CREATE TABLE policies (theirs INTEGER)")
    with closing(open_database(database_url)) as database:
        with pytest.raises(Exception, match="policies"):
            migrate(database)
        with database.read() as connection:
            assert sa.inspect(connection).get_table_names() == ["policies"]


def test_a_write_that_fails_spares_those_committed_with_it(database_url):
    crowd = threading.Barrier(8)

    def write(index):
        def work(connection):
            keys.create(connection, f"digest{index}", "read", None, "")
            if index % 3 == 0:
                raise Invalid("on_purpose", "")

        crowd.wait()
        try:
            database.write(work)
        except Invalid:
            return None
        return f"digest{index}"

    with closing(open_migrated(database_url)) as database, ThreadPoolExecutor(8) as pool:
        acknowledged = set(pool.map(write, range(96))) - {None}
        with database.read() as connection:
            assert {key.digest for key in keys.listed(connection)} == acknowledged
    assert len(acknowledged) == 64


def test_a_password_with_a_percent_sign_works_and_is_never_shown(postgres):
    url = postgres.new_database().replace("ctpsrl@", "ctpsrl:se%25cret@")
    with closing(open_migrated(url)) as database:
        assert is_migrated(database)
    with pytest.raises(Invalid) as refusal:
        open_database(url.replace("postgresql", "mysql"))
    assert "cret" not in str(refusal.value)


def test_idempotency_keys_that_were_stored_in_quotes_lose_them(database_url):
    engine = database_url.partition(":")[0]
    load(database_url, (record.FOLDER / f"0001-{engine}.sql").read_text("utf-8"))
    quoting = """UPDATE uploads SET idempotency_key = '"a\\"b"' WHERE idempotency_key = 'first'"""
    execute(database_url, quoting)
    open_migrated(database_url).close()
    assert ('a"b',) in select(database_url, sa.select(tables.uploads.c.idempotency_key))
