"""A database of every schema that was ever released opens whole, and takes writes."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ctpsrl.storage.sql import tables
from ctpsrl.storage.sql.connect import open_database
from tests.production.schemas import record
from tests.support import Server
from tests.support.calls import (
    AgentCalls,
    ProblemCalls,
    assert_counts_equal_a_recount,
    ok,
    refused,
)
from tests.support.results import assert_same_figures


def load(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(script)


@pytest.mark.parametrize("revision", sorted({f.name[:4] for f in record.FOLDER.glob("*.sql")}))
def test_an_earlier_database_goes_on_working(database_url, revision):
    engine = database_url.partition(":")[0]
    load(database_url, (record.FOLDER / f"{revision}-{engine}.sql").read_text("utf-8"))
    recorded = json.loads((record.FOLDER / f"{revision}-{engine}.json").read_bytes())
    with (
        Server(database_url, CTPSRL_ADMIN_KEY=record.ADMIN_KEY) as server,
        server.client(record.ADMIN_KEY) as http,
    ):
        keys = record.SERVE_KEY, record.REVOKED_KEY
        assert_goes_on_working(server, http, recorded["answers"], recorded["later_actions"], keys)
    assert_schema_is_todays(database_url)


def assert_goes_on_working(server, http, answers, later_actions, keys):
    as_json = {"Accept": "application/json"}
    today = {path: ok(http.get(path, headers=as_json)) for path in answers}
    # Bounds that an earlier method computed get a new version. Their figures are still compared.
    assert_same_figures(today, answers, {"bounds_version"})
    assert_keys_hold(server, *keys)
    assert_episodes_go_on(server, http, later_actions)
    assert_uploads_are_known_and_new_things_fit(http)


def assert_schema_is_todays(database_url):
    with closing(open_database(database_url)) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def assert_keys_hold(server, serve_key, revoked_key):
    with server.client(serve_key) as serve, server.client(revoked_key) as revoked:
        ok(serve.get("/v1/problems/visits"))
        refused(serve.delete("/v1/problems/visits"), 403, "role_too_low")
        refused(serve.get("/v1/problems/prices"), 403, "key_for_other_problem")
        refused(revoked.get("/v1/problems"), 401, "key_invalid")


def assert_episodes_go_on(server, http, later_actions):
    agent, url = AgentCalls(http, "/v1/problems/visits/agents/a"), server.database_url
    # A fresh draw could now give only the safe action; an open episode keeps its own policy.
    ok(agent.put(mode="safe"))
    for step, actions in later_actions.items():
        assert agent.act_many(record.OPEN_EPISODES, int(step), "déjà vu") == actions
    ok(agent.put(mode="learn"))
    learned = agent.counts()["learned"]
    agent.act("new")
    assert agent.tell("done", 1, reward=1, terminated=True) == "duplicate"
    assert agent.tell(record.OPEN_EPISODES[0], reward=1, terminated=True) == "recorded"
    assert assert_counts_equal_a_recount(url, agent.stored_id(url)) == learned + 1

    window = AgentCalls(http, "/v1/problems/visits/agents/window")
    assert window.tell("waiting", reward=1) == "recorded"
    assert window.counts()["pending"] == 1
    prices = AgentCalls(http, "/v1/problems/prices/agents/a")
    assert prices.odds()["high"] < 0.5, "live rewards, not the logs, should decide"


def assert_uploads_are_known_and_new_things_fit(http):
    problem = ProblemCalls(http, "/v1/problems/visits")
    assert ok(problem.upload_file("people", record.VISITS_CSV), 200)["duplicate"]
    grown = record.VISITS_CSV + "v3,0,new,none,1,true\n"
    merged = problem.http.post(
        f"{problem.path}/logs?dataset=people&if_exists=merge",
        content=grown,
        headers={"Content-Type": "text/csv"},
    )
    assert (ok(merged, 201)["already_held"], ok(problem.get("/datasets/people"))["rows"]) == (4, 5)
    assert ok(problem.upload("trial", record.KEYED_ROWS, key="first"), 200)["duplicate"]
    rows = ok(problem.upload("trial", record.KEYED_ROWS, key="second"), 201)["rows"]
    first_row = ok(problem.get("/bounds", observation="new"))["items"][0]
    assert first_row["by_dataset"]["trial"]["rows"] == 2 * rows
    ok(problem.get("/report"))
    ProblemCalls.declare(http, "new").agent().act("first")
