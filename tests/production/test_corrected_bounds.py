"""Bounds that an earlier method stored are never served again."""

from contextlib import closing

import pytest

from ctpsrl.app.catalog import cache
from ctpsrl.inference import bounds
from ctpsrl.storage.sql.connect import open_database
from ctpsrl.storage.sql.storage import SqlStorage
from ctpsrl_client import Client
from tests.library.experiments import ONE_LABEL, changed_split
from tests.support import eventually
from tests.support.calls import ProblemCalls, lines, ok


def test_they_are_computed_again_under_a_new_version(postgresql_server, name, monkeypatch):
    with (
        postgresql_server.client() as http,
        closing(open_database(postgresql_server.database_url)) as database,
    ):
        problem = ProblemCalls.declare(http, name, observations=["new"])
        ok(problem.upload("d", lines("new", "gift", 9090, 999)))

        def too_low(*arguments):
            evidence = bounds.weigh_evidence(*arguments)
            for table in evidence.bounds.values():
                table.lower.data[-1] -= 0.145
            return evidence

        monkeypatch.setattr(cache, "_BOUNDS_METHOD", cache._BOUNDS_METHOD - 1)
        monkeypatch.setattr(cache, "weigh_evidence", too_low)
        catalog = cache.Catalog(SqlStorage(database, 2**26), 2**26)
        version = catalog.evidence(catalog.state_named(name), None, 0.95, served=True).version

        answer = ok(problem.get("/bounds"))
        assert answer["items"][2]["reward"]["lower"] == pytest.approx(0.894, abs=0.002)
        assert answer["version"] > version
        assert ok(problem.agent().get())["bounds_version"] == answer["version"]


def test_a_log_from_before_audits_is_corrected_in_the_background(postgresql_server, name):
    with (
        Client(postgresql_server.url) as client,
        closing(open_database(postgresql_server.database_url)) as database,
    ):
        problem = client.problem(name)
        problem.put(**ONE_LABEL)
        problem.upload(changed_split(), dataset="test", columns={"time": "time"})

        def as_migrated(tx):
            problem_id = tx.problems.require(name, lock=True).id
            tx.datasets.declare(tx.datasets.of_problem(problem_id)["test"].id, False, None)
            tx.problems.revise(problem_id)

        agent = problem.agent("web")
        agent.put(mode="safe")
        before = agent.get()["bounds_version"]
        SqlStorage(database, 2**26).write(as_migrated)
        eventually(lambda: agent.get()["bounds_version"] > before)
        assert agent.decide()["action"] == "none"
