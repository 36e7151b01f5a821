"""Uploads that are under way when their sender or the service stops."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sa

from ctpsrl.store import tables
from tests.production.halfway import half_sent
from tests.production.locks import writes_held
from tests.support import eventually
from tests.support.calls import ProblemCalls, ok, select

HEADER, LINE = b"observation,action,reward\n", b"new,gift,1\n"
FILE = HEADER + LINE * 1000


@pytest.fixture
def problem(spare_server, name):
    with spare_server.client() as http:
        yield ProblemCalls.declare(http, name)


def assert_only_a_whole_repeat_counts(problem, content, rows):
    assert problem.everything("/uploads") == problem.everything("/datasets") == []
    receipt = ok(problem.upload_file("x", content, **{"Idempotency-Key": "k"}), 201)
    assert receipt["rows"] == ok(problem.get("/datasets/x"))["rows"] == rows


@pytest.mark.parametrize("length", [len(FILE), None], ids=["with a length", "chunked"])
def test_an_upload_that_stops_at_the_end_of_a_line_stores_nothing(spare_server, problem, length):
    path, headers = problem.path + "/logs?dataset=x", {"Content-Type": "text/csv"}
    part = HEADER + LINE * 500
    with half_sent(spare_server.port, path, part, length, **headers, **{"Idempotency-Key": "k"}):
        eventually(lambda: any(spare_server.scratch.glob("ctpsrl-*")))
    eventually(lambda: not any(spare_server.scratch.glob("ctpsrl-*")))
    assert_only_a_whole_repeat_counts(problem, FILE, 1000)


def test_an_upload_whose_service_dies_before_the_last_commit_stores_nothing(spare_server, problem):
    url = spare_server.database_url
    staged = sa.select(tables.log_parts).join(tables.uploads).where(sa.text("state = 'staged'"))
    # Each dataset is staged in transactions of its own, which leaves time to see one.
    rows = [b"new,gift,1,d%d\n" % index for index in range(100)]
    content = b"observation,action,reward,dataset\n" + b"".join(rows)
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(problem.upload_file, None, content, **{"Idempotency-Key": "k"})
        with writes_held(url, when=staged, unless=upload.done):
            spare_server.kill()
        assert isinstance(upload.exception(), httpx.TransportError)
    spare_server.start()
    assert_only_a_whole_repeat_counts(problem, FILE, 1000)
    assert list(spare_server.scratch.glob("ctpsrl-*")) == []
    assert select(url, staged)
