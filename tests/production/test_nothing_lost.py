"""Callers go on while something breaks. Afterwards the database agrees with what they saw."""

import itertools
import resource
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import psycopg
import pytest
import sqlalchemy as sa

from ctpsrl.storage.sql import tables
from ctpsrl.storage.sql.connect import open_database
from tests.production.crowd import HORIZON, Crowd
from tests.production.halfway import answer_to, half_sent
from tests.production.relay import Relay
from tests.support import Server, eventually, require
from tests.support.calls import ProblemCalls, ok, refused

pytestmark = pytest.mark.slow


@contextmanager
def crowd_at(server, name, url=None):
    with server.client() as http:
        problem = ProblemCalls.declare(http, name, horizon=HORIZON)
        with Crowd(problem, problem.agent(), [url or server.url]) as crowd:
            yield crowd
            crowd.go_on()
        crowd.assert_nothing_lost(server.database_url)


def one_in(period, marker):
    turns = itertools.count()
    return lambda request: marker in request and next(turns) % period == 0


def test_the_service_is_killed(spare_server, name):
    with crowd_at(spare_server, name) as crowd:
        spare_server.restart()
    assert "no_answer" in crowd.failures


def test_answers_go_missing(spare_server, name):
    with (
        Relay(spare_server.port) as relay,
        crowd_at(spare_server, name, f"http://127.0.0.1:{relay.port}") as crowd,
    ):
        relay.loses = one_in(5, b"POST ")
        crowd.suffer(30)
        relay.loses = one_in(2, b"/logs?")
        crowd.suffer(3)
    for notes in (crowd.decisions, crowd.rewards, crowd.events, crowd.uploads):
        assert any(note.in_doubt for note in notes.values())


@pytest.mark.parametrize("mode", ["immediate", "fast"])
def test_postgresql_is_stopped_and_started(spare_postgres, spare_postgresql_server, name, mode):
    server = spare_postgresql_server
    with crowd_at(server, name) as crowd, server.client() as http:
        spare_postgres.stop(mode)
        try:
            crowd.suffer()
            refused(http.get("/readyz"), 503, "database_unavailable")
            assert http.get("/healthz").is_success
            assert "ctpsrl_database_up 0.0" in http.get("/metrics").text
        finally:
            spare_postgres.start()
        eventually(lambda: http.get("/readyz").is_success)
    assert "database_unavailable" in crowd.failures
    assert set(crowd.failures) <= {"database_unavailable", "outcome_unknown"}


@pytest.mark.parametrize("sickness", ["frozen", "read_only"])
def test_postgresql_is_sick_and_gets_well(spare_postgres, name, sickness):
    """Each call gets its 503 while the database is still sick, so none waits for that to end."""
    with (
        Server(spare_postgres.new_database(), CTPSRL_DATABASE_TIMEOUT="2") as server,
        crowd_at(server, name) as crowd,
        server.client() as http,
    ):
        with getattr(spare_postgres, sickness)():
            crowd.suffer(30)
            refused(http.get("/readyz"), 503, "database_unavailable")
            refused(crowd.problem.put(actions=["new"]), 503, "database_unavailable")
            assert http.get("/healthz").is_success
            assert http.get("/metrics").is_success
        eventually(lambda: http.get("/readyz").is_success)
    assert set(crowd.failures) <= {"database_unavailable", "outcome_unknown"}


def test_postgresql_commits_and_its_answer_goes_missing(spare_postgres, name):
    direct = spare_postgres.new_database()
    with Relay(spare_postgres.port) as relay:
        relayed = direct.replace(f":{spare_postgres.port}/", f":{relay.port}/")
        with Server(relayed) as server, crowd_at(server, name) as crowd:
            relay.loses = one_in(7, b"COMMIT")
            crowd.until(lambda: crowd.failures.count("outcome_unknown") >= 10)
            relay.loses = lambda request: False


@contextmanager
def full_disk(server):
    """No file of the process can grow or be written: not its database, its log or an upload."""
    limit = resource.RLIMIT_FSIZE
    before = resource.prlimit(server.process.pid, limit)
    resource.prlimit(server.process.pid, limit, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, limit, before)


def test_the_services_disk_refuses_writes(spare_server, name):
    require(hasattr(resource, "prlimit"), "Limiting another process takes Linux.")
    with crowd_at(spare_server, name) as crowd, full_disk(spare_server):
        if spare_server.database_url.startswith("sqlite"):
            crowd.suffer()
        else:
            # The database has its own disk, so only uploads fail.
            crowd.until(lambda: "scratch_unavailable" in crowd.failures)
        assert crowd.agent.trail(), "what is stored can still be read"
    assert "no_answer" not in crowd.failures


def test_postgresqls_disk_refuses_writes(spare_postgres, spare_postgresql_server, name):
    require(shutil.which("prlimit"), "prlimit, from util-linux, is missing.")
    url = spare_postgresql_server.database_url
    with crowd_at(spare_postgresql_server, name) as crowd:
        with psycopg.connect(url) as connection:
            ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'ctpsrl'"
            backends = connection.execute(ours).fetchall()
        for (pid,) in backends:
            # The first that fails to write its log takes the others down, and the cluster recovers.
            command = ["prlimit", "--pid", str(pid), "--fsize=0", "--core=0"]
            subprocess.run(command, user=spare_postgres._user, capture_output=True)
        # It may have crashed and recovered already, so no further failure is waited for.
        crowd.until(lambda: crowd.failures)
    assert set(crowd.failures) <= {"database_unavailable", "outcome_unknown"}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_sigterm_answers_every_request_that_it_took(spare_server, name):
    body = b'{"episode": "slow", "observation": "new"}'
    with crowd_at(spare_server, name) as crowd:
        other = ProblemCalls.declare(crowd.problem.http, f"{name}-other").agent()
        with half_sent(spare_server.port, other.path + "/decisions", body[:5], len(body)) as slow:
            other.act("after its head was sent")
            spare_server.process.send_signal(signal.SIGTERM)
            eventually(lambda: not is_listening(spare_server.port))
            slow.send(body[5:])
            status, decision = answer_to(slow)
        assert (status, spare_server.process.wait(60)) == (200, 0)
        spare_server.start()
        assert ok(other.ask("slow")) == decision | {"replayed": True}
    # A request that met a closing connection was never read, so none was stored unanswered.
    assert not any(note.answers[0]["replayed"] for note in crowd.decisions.values() if note.answers)


@pytest.mark.parametrize(
    "damage",
    [
        tables.decisions.delete().where(tables.decisions.c.episode == "0-0"),
        tables.live_counts.update().values(weight=tables.live_counts.c.weight + 1),
    ],
    ids=["a lost decision", "a double count"],
)
def test_the_check_notices(spare_sqlite_server, name, damage):
    url = spare_sqlite_server.database_url
    with crowd_at(spare_sqlite_server, name) as crowd:
        pass
    own = sa.column("agent_id") == crowd.agent.stored_id(url)
    database = open_database(url)
    database.write(lambda connection: connection.execute(damage.where(own)))
    database.close()
    with spare_sqlite_server.client() as http:
        crowd.problem, crowd.agent = crowd.problem.via(http), crowd.agent.via(http)
        with pytest.raises(AssertionError):
            crowd.assert_nothing_lost(url)
