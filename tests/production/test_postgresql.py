"""PostgreSQL as it is hosted: behind a pooler, with several hosts, and with other defaults."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from ctpsrl.domain.errors import Unavailable
from ctpsrl.storage.sql import keys
from ctpsrl.storage.sql.connect import is_migrated, open_database, open_migrated
from ctpsrl_client import Client
from tests.production.crowd import HORIZON, Crowd
from tests.support import Server, free_port
from tests.support.calls import ProblemCalls, execute, ok
from tests.support.pgbouncer import through_pgbouncer

CHANGED_SETTINGS = """
SELECT name FROM pg_settings
WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
UNION ALL SELECT name FROM pg_prepared_statements
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_two_replicas_work_through_pgbouncer(postgres, mode):
    direct = postgres.new_database()
    # In transaction mode, so few sessions make every replica's transactions share all of them.
    size = {"default_pool_size": 3} if mode == "transaction" else {}
    with (
        through_pgbouncer(postgres, direct, pool_mode=mode, **size) as url,
        Server(url).launch() as first,
        Server(url).launch() as second,
    ):
        urls = [replica.wait_until_ready().url for replica in (first, second)]
        with first.client() as http:
            problem = ProblemCalls.declare(http, "p", horizon=HORIZON)
            with Crowd(problem, problem.agent(), urls, callers=24) as crowd:
                crowd.go_on(3)
            assert crowd.failures == []
            crowd.assert_nothing_lost(direct)
            assert problem.get("/logs").text.count("gift") == len(crowd.uploads)
        with psycopg.connect(url, prepare_threshold=None) as other_program:
            assert other_program.execute(CHANGED_SETTINGS).fetchall() == []


@pytest.mark.slow
def test_a_connection_that_a_pooler_queues_fails_alone(postgres):
    def slow_write(connection):
        queued = threads.submit(is_migrated, database)
        while not queued.done():
            connection.exec_driver_sql("SELECT 1")
            time.sleep(0.05)
        assert isinstance(queued.exception(), Unavailable)
        return keys.create(connection, "digest", "read", None, "")

    open_migrated(direct := postgres.new_database()).close()
    with (
        through_pgbouncer(postgres, direct, pool_mode="session", default_pool_size=1) as url,
        closing(open_database(url, seconds=2)) as database,
        ThreadPoolExecutor(1) as threads,
    ):
        stored = database.write(slow_write)
        with database.read() as connection:
            assert keys.listed(connection) == [stored]


def test_the_pool_has_the_size_that_is_set_and_prepares_statements(postgres):
    url = postgres.new_database()
    with Server(url, CTPSRL_DATABASE_CONNECTIONS="2") as server, server.client() as http:
        agents = [ProblemCalls.declare(http, f"p{n}").agent() for n in range(8)]
        with ThreadPoolExecutor(8) as threads:
            assert all(threads.map(lambda agent: agent.act_many("abc"), agents))
        with psycopg.connect(url) as connection:
            ours = "application_name = 'ctpsrl' AND datname = current_database()"
            assert connection.execute(f"SELECT FROM pg_stat_activity WHERE {ours}").rowcount <= 2
    with closing(open_database(url)) as database, database.read() as connection:
        assert connection.connection.driver_connection.prepare_threshold is not None


@pytest.mark.parametrize(
    "hosts", ["127.0.0.1:{closed},127.0.0.1:{open}", "127.0.0.1:{open},127.0.0.1:{closed}"]
)
def test_a_url_may_list_several_hosts(postgres, hosts):
    listed = hosts.format(closed=free_port(), open=postgres.port)
    url = postgres.new_database().replace(f"@127.0.0.1:{postgres.port}", f":a,b@{listed}")
    with closing(open_migrated(f"{url}?sslmode=disable")) as database:
        assert is_migrated(database)


def test_the_databases_defaults_change_no_number_and_no_text(postgres):
    url = postgres.new_database()
    for default in ("extra_float_digits = 0", "client_encoding = WIN1252"):
        execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {default}")
    with Server(url) as server, server.client() as http:
        agent = ProblemCalls.declare(http, "p", reward={"min": 0, "max": 1}).agent()
        ok(agent.ask("Łukasz"))
        statuses = [agent.tell("Łukasz", reward=0.1 + 0.2) for _ in range(2)]
        assert statuses == ["recorded", "duplicate"]


def test_an_erasure_and_the_removal_of_a_withdrawn_log_do_not_deadlock(postgres):
    url = postgres.new_database()
    with (
        Server(url) as server,
        Client(server.url, retries=0) as client,
        psycopg.connect(url) as clean_up,
        ThreadPoolExecutor(1) as threads,
    ):
        problem = client.problem("p")
        problem.put(actions=["none"], reward={"values": [0, 1]})
        rows = [{"unit": unit, "action": "none", "reward": 1} for unit in ("leaver", "stayer")]
        for dataset in ("kept", "withdrawn"):
            problem.upload(rows, dataset=dataset)
        clean_up.execute("SET LOCAL ctpsrl.checks_schema = on")
        [part] = clean_up.execute("SELECT id FROM log_parts ORDER BY id DESC LIMIT 1 FOR UPDATE")
        erasure = threads.submit(problem.erase, units="leaver")
        while not (
            erasure.done() or clean_up.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount
        ):
            time.sleep(0.01)
        for table in ("log_index", "log_chunks", "log_counts", "log_states", "log_origins"):
            clean_up.execute(f"DELETE FROM {table} WHERE part_id = %s", part)
        clean_up.execute("DELETE FROM log_parts WHERE id = %s", part)
        clean_up.commit()
        assert erasure.result()["lines"] == 1
