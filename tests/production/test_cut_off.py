"""Uploads and exports that are cut off while under way."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
import sqlalchemy as sa

from ctpsrl.app.catalog import uploads
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Conflict
from ctpsrl.ingest import Format, ReadOptions, export_lines
from ctpsrl.storage.sql import tables
from ctpsrl.storage.sql.connect import open_database
from ctpsrl.storage.sql.storage import SqlStorage
from ctpsrl.storage.sql.uploads import SqlUploads
from tests.production.halfway import half_sent
from tests.production.locks import new_datasets_held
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


def test_an_upload_whose_service_dies_before_the_last_commit_stores_nothing(
    spare_server, problem, name
):
    url = spare_server.database_url
    parts = tables.log_chunks.join(tables.log_parts).join(tables.uploads).join(tables.problems)
    staged = sa.select(tables.log_parts.c.id).select_from(parts)
    staged = staged.where(tables.problems.c.name == name, tables.uploads.c.state == "staged")
    rows = [b"new,gift,1,d%d\n" % index for index in range(100)]
    content = b"observation,action,reward,dataset\n" + b"".join(rows)
    with ThreadPoolExecutor(1) as pool, new_datasets_held(url):
        upload = pool.submit(problem.upload_file, None, content, **{"Idempotency-Key": "k"})
        try:
            eventually(lambda: select(url, staged))
        finally:
            spare_server.kill()
    assert isinstance(upload.exception(), httpx.TransportError)
    spare_server.start()
    assert_only_a_whole_repeat_counts(problem, FILE, 1000)
    assert list(spare_server.scratch.glob("ctpsrl-*")) == []
    assert select(url, staged)


def test_an_upload_that_is_given_up_as_stalled_says_so_and_stores_nothing(
    spare_server, problem, name, monkeypatch, tmp_path
):
    stage_part = SqlUploads.stage_part

    def given_up_meanwhile(self, upload_id, *part):
        self.withdraw(upload_id, "staged")
        return stage_part(self, upload_id, *part)

    monkeypatch.setattr(SqlUploads, "stage_part", given_up_meanwhile)
    (file := tmp_path / "log.csv").write_bytes(FILE)
    options = ReadOptions(format=Format.CSV, dataset="x")
    database = open_database(spare_server.database_url)
    with closing(database), pytest.raises(Conflict) as refusal:
        uploads.ingest(
            Context(SqlStorage(database, 2**26), 2**26), name, file, options, "k", tmp_path
        )
    assert refusal.value.code == "upload_abandoned"
    assert_only_a_whole_repeat_counts(problem, FILE, 1000)


def test_an_export_that_a_withdrawal_overtakes_is_refused_rather_than_short(
    spare_server, problem, name, monkeypatch, tmp_path
):
    url, upload = spare_server.database_url, ok(problem.upload_file("x", FILE))["upload"]
    chunks = sa.select(tables.log_chunks.c.position).join(tables.log_parts)

    def withdraw_first(*arguments):
        assert problem.delete(f"/uploads/{upload}").is_success
        eventually(lambda: not select(url, chunks.where(tables.log_parts.c.upload_id == upload)))
        return export_lines(*arguments)

    monkeypatch.setattr(uploads, "export_lines", withdraw_first)
    with closing(open_database(url)) as database, pytest.raises(Conflict) as refusal:
        uploads.export_logs(
            Context(SqlStorage(database, 2**26), 2**26), name, [], Format.CSV, tmp_path
        )
    assert refusal.value.code == "export_overtaken"
