"""Replicas of an earlier release go on running after a migration, and must not write."""

import itertools
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import psycopg
import pytest

from ctpsrl.storage.sql import keys, tables
from ctpsrl.storage.sql.connect import open_database, open_migrated
from ctpsrl.storage.sql.database import NotMigrated
from tests.production.schemas.record import FOLDER
from tests.promises.releases import check_out
from tests.support import Server, eventually, run_ctpsrl
from tests.support.calls import ProblemCalls, ok, refused, rows_of

AS_A_LATER_RELEASE = "UPDATE alembic_version SET version_num = 'z'"
WAITING = "SELECT 1 FROM pg_locks WHERE NOT granted"
TRAFFIC, WINDOW_SECONDS = 0.5, 3


def contents(url):
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return {
            name: connection.execute(f"SELECT t::text FROM {name} t ORDER BY 1").fetchall()
            for (name,) in tables.fetchall()
        }


class Customers:
    """Callers who send each request to one replica after another until it is acknowledged."""

    def __init__(self, path, url):
        self.path, self.urls = path, [url]
        self.decisions, self.rewards, self.stop = {}, {}, threading.Event()

    def _send(self, http, suffix, body):
        attempts = itertools.count()
        while True:
            url = self.urls[next(attempts) % len(self.urls)]
            response = http.post(url + self.path + suffix, json=body)
            if response.status_code < 500:
                return ok(response)
            time.sleep(0.1)

    def visit(self, caller):
        with httpx.Client(timeout=120, verify=False) as http:
            for number in itertools.takewhile(lambda _: not self.stop.is_set(), itertools.count()):
                episode = f"{caller}-{number}"
                request = {"episode": episode, "unit": episode, "observation": "new"}
                decision = self._send(http, "/decisions", request | {"baseline": "none"})
                self.decisions[episode] = decision
                # The others never buy, so their deadline settles them.
                if number % 3 == 0:
                    outcome = [{"episode": episode, "reward": 1}]
                    [result] = self._send(http, "/transitions", outcome)["results"]
                    self.rewards[episode] = result["status"]

    def abandon(self):
        """Make any caller that is still retrying fail, so that a broken test ends."""
        self.urls = []

    def go_on(self, count):
        goal = len(self.decisions) + count
        eventually(lambda: len(self.decisions) >= goal)


@pytest.mark.slow
def test_a_rolling_upgrade_during_a_launch_leaves_the_counts_and_the_lift_exact(postgres):
    url = postgres.new_database()
    with ExitStack() as stack:
        old = stack.enter_context(check_out("0.2.0").start_server(url))
        old_http = stack.enter_context(old.client())
        settings = {"traffic": TRAFFIC, "reward_window": WINDOW_SECONDS, "default_reward": 0}
        agent = ProblemCalls.declare(old_http, "p").agent(**settings)
        customers = Customers(agent.path, old.url)
        threads = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(customers.abandon)
        callers = [threads.submit(customers.visit, caller) for caller in range(4)]
        eventually(lambda: agent.counts()["learned"] >= 20)

        migration = run_ctpsrl("migrate", "--database", url)
        assert migration.returncode == 0, migration.stderr
        # Deadlines pass while only the old replica is running, and callers keep trying it.
        migrated = contents(url)
        time.sleep(WINDOW_SECONDS + 1)
        assert agent.ask("refused", baseline="none").status_code >= 500
        refused(old_http.get("/readyz"), 503, "not_migrated")
        assert contents(url) == migrated

        new = stack.enter_context(Server(url))
        agent = agent.via(stack.enter_context(new.client()))
        assert len(agent.trail()) > 20
        customers.urls = [old.url, new.url]
        customers.go_on(40)
        customers.stop.set()
        for caller in callers:
            caller.result()
        eventually(lambda: not agent.counts()["pending"])
        trail, counts, lift = agent.trail(), agent.counts(), ok(agent.get("/lift"))
        learned = Counter()
        for row in rows_of(url, tables.live_counts, agent.stored_id(url)):
            learned[row.outcome] += row.weight

    served = {
        episode: (each["arm"], each["action"]) for episode, each in customers.decisions.items()
    }
    assert {entry["episode"]: (entry["arm"], entry["action"]) for entry in trail} == served
    earned = {"agent": [], "baseline": []}
    for entry in trail:
        status = customers.rewards.get(entry["episode"])
        assert status in (None, "recorded", "duplicate", "late")
        earned[entry["arm"]].append(int(status in ("recorded", "duplicate")))
    assert (counts["decisions"], counts["learned"]) == (len(served), len(earned["agent"]))
    assert learned == Counter(earned["agent"])
    for arm, rewards in earned.items():
        assert lift["arms"][arm]["episodes"] == len(rewards)
        assert lift["arms"][arm]["mean"] == pytest.approx(sum(rewards) / len(rewards))
    difference = lift["arms"]["agent"]["mean"] - lift["arms"]["baseline"]["mean"]
    assert lift["estimate"] == pytest.approx(difference)


def test_every_table_that_0_2_0_knows_refuses_its_writes(postgres):
    """A later migration that makes one of these tables again must also restore its trigger."""
    known = re.findall(r"CREATE TABLE public\.(\w+)", (FOLDER / "0008-postgresql.sql").read_text())
    open_migrated(url := postgres.new_database()).close()
    assert "decisions" in known
    with psycopg.connect(url, autocommit=True) as connection:
        for table in tables.metadata.tables.keys() & known:
            with pytest.raises(psycopg.OperationalError, match="a later release"):
                connection.execute(f"DELETE FROM {table}")


def test_after_a_later_migration_this_release_responds_503_and_writes_nothing(postgres):
    url = postgres.new_database()
    with Server(url) as server, server.client() as http:
        problem = ProblemCalls.declare(http, "p")
        agent = problem.agent(reward_window=WINDOW_SECONDS, default_reward=0)
        agent.act("waiting")
        with closing(open_database(url)) as later, later.migrating() as connection:
            later.exclude_replicas(connection)
            connection.exec_driver_sql(f"ALTER TABLE agents RENAME name TO x; {AS_A_LATER_RELEASE}")
        migrated = contents(url)
        time.sleep(WINDOW_SECONDS + 0.5)
        for response in (agent.ask("new"), agent.get(), problem.put(actions=["new"])):
            refused(response, 503, "not_migrated")
        assert contents(url) == migrated
        assert "Traceback" not in server.log()


def test_a_write_that_waits_for_a_migration_is_refused(postgres):
    url = postgres.new_database()
    with (
        closing(open_migrated(url)) as earlier,
        closing(open_database(url)) as later,
        ThreadPoolExecutor(1) as threads,
    ):
        with later.migrating() as connection:
            later.exclude_replicas(connection)
            write = threads.submit(earlier.write, lambda c: keys.create(c, "d", "read", None, ""))
            eventually(lambda: connection.exec_driver_sql(WAITING).first())
            connection.exec_driver_sql(AS_A_LATER_RELEASE)
        assert isinstance(write.exception(), NotMigrated)


def test_a_migration_outlasts_a_deadlock_with_a_replica_of_0_2_0(postgres):
    open_migrated(url := postgres.new_database()).close()

    def migrate():
        with closing(open_database(url)) as database, database.migrating() as connection:
            database.exclude_replicas(connection)

    with ThreadPoolExecutor(1) as threads:
        with psycopg.connect(url) as replica:
            replica.execute("SET deadlock_timeout = '1min'; SELECT FROM decisions")
            migration = threads.submit(migrate)
            eventually(lambda: replica.execute(WAITING).fetchone())
            replica.execute("SELECT FROM agents")
        migration.result()
