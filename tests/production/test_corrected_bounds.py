"""Bounds that an earlier method stored are used again only if they were right."""

from contextlib import closing

import pytest

from ctpsrl.app.catalog.cache import Catalog
from ctpsrl.inference import bounds
from ctpsrl.storage.sql import bounds as bounds_store
from ctpsrl.storage.sql.connect import open_database
from tests.support.calls import ProblemCalls, lines, ok


@pytest.mark.parametrize("error", [0, 0.145])
def test_wrong_ones_get_a_new_version_and_right_ones_keep_theirs(postgresql_server, name, error):
    with (
        postgresql_server.client() as http,
        closing(open_database(postgresql_server.database_url)) as database,
    ):
        problem = ProblemCalls.declare(http, name, observations=["new"])
        ok(problem.upload("d", lines("new", "gift", 9090, 999)))
        contents = Catalog(database, 2**26).contents_named(name)
        evidence = bounds.weigh_evidence(contents.problem.shape, [contents.datasets["d"][1]], 0.95)
        for table in evidence.bounds.values():
            table.lower.data[-1] -= error
        stored = (
            contents.problem_id,
            contents.fingerprint(None, 0.95, 1),
            bounds_store.encode(evidence),
        )
        version = database.write(
            lambda connection: bounds_store.keep(connection, *stored, None, True)
        )

        answer = ok(problem.get("/bounds"))
        assert answer["items"][2]["reward"]["lower"] == pytest.approx(0.894, abs=0.002)
        assert (answer["version"] == version) == (error == 0)
        assert ok(problem.agent().get())["bounds_version"] == answer["version"]
