"""Logs that come as forms, archives and compressed bodies."""

import bz2
import gzip
import io
import tarfile
import zipfile

import pytest

from ctpsrl.domain import limits
from tests.support import Server
from tests.support.calls import ProblemCalls, lines, ok, refused

HEADER = b"observation,action,reward\n"
FIRST, SECOND = HEADER + b"new,none,1\nnew,none,0\n", HEADER + b"new,coupon,1\n"
PARTS = {"export/part-0.csv": FIRST, "export/part-1.csv": SECOND, "export/part-2.csv": HEADER}
LIMIT = 3_000_000


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    scratch, data = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("database")
    settings = {"TMPDIR": str(scratch), "CTPSRL_MAX_UPLOAD_BYTES": str(LIMIT)}
    with Server(str(data / "ctpsrl.db"), **settings) as server, server.client() as http:
        yield http, scratch


@pytest.fixture
def problem(limited, name):
    return ProblemCalls.declare(limited[0], name)


def send(problem, content, kind="application/octet-stream", **params):
    path, params = f"{problem.path}/logs", {"dataset": "d"} | params
    return problem.http.post(path, params=params, content=content, headers={"Content-Type": kind})


def form(parts, part="log"):
    return b"".join(
        f'--b\r\nContent-Disposition: form-data; name="{part}"; filename="{name}"\r\n\r\n'.encode()
        + content
        + b"\r\n"
        for name, content in parts.items()
    )


def send_form(problem, parts, more=b"", **params):
    body = form(parts) + more + b"--b--\r\n"
    return send(problem, body, "multipart/form-data; boundary=b", **params)


def zipped(parts):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(parts):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in parts.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_one_log_counts_once_however_it_is_packed(problem):
    first = ok(send_form(problem, PARTS | {"export/_SUCCESS": b""}), 201)
    assert (first["rows"], first["warnings"]) == (3, [])
    renamed = {f"part-{9 - i}.csv.gz": gzip.compress(part) for i, part in enumerate(PARTS.values())}
    for again in (
        send(problem, zipped(PARTS), "application/zip"),
        send(problem, tarred(PARTS), "application/gzip"),
        send_form(problem, renamed),
    ):
        assert ok(again, 200) == first | {"duplicate": True, "already_held": 3}
    [upload] = problem.everything("/uploads")
    assert (upload["file"], upload["format"], len(upload["parts"])) == ("export", "text/csv", 2)


def test_a_compressed_body_is_its_file(problem):
    ok(send(problem, FIRST, "text/csv", file="../mine\n.csv"), 201)
    assert ok(send(problem, bz2.compress(FIRST)), 200)["duplicate"]
    assert problem.everything("/uploads")[0]["file"] == "../mine\ufffd.csv"


def test_json_is_events_only_if_it_is_sent_as_json(problem):
    line = b'{"observation": "new", "action": "none", "reward": 1}'
    answers = [
        send(problem, line),
        send(problem, line),
        send(problem, line, "application/x-ndjson"),
    ]
    assert [each.status_code for each in answers] == [201, 200, 201]


def test_a_folders_name_is_a_column_and_tells_equal_files_apart(problem):
    part = b"observation,reward\nnew,1\n"
    for action in ("none", "gift"):
        receipt = ok(send_form(problem, {f"log/action={action}/part-0.csv": part}), 201)
        assert receipt["warnings"] == []
        assert [each["action"] for each in receipt["summary"]["datasets"][0]["actions"]] == [action]


def test_rewards_come_in_parts_of_their_own(problem):
    log = {"shown.csv": b"episode,observation,action\n1,new,gift\n2,new,gift\n"}
    rewards = form({"sold.csv": b"episode,reward\n1,1\n"}, "rewards")
    receipt = ok(send_form(problem, log, rewards, missing_reward=0), 201)
    assert receipt["summary"]["datasets"][0]["mean_reward"] == 0.5
    ok(send_form(problem, log, rewards, missing_reward=0), 200)
    later = form({"sold.csv": b"episode,reward\n1,1\n2,1\n"}, "rewards")
    receipt = ok(send_form(problem, log, later, missing_reward=0), 201)
    assert (receipt["already_held"], receipt["updated"]) == (2, 1)


def test_a_dry_run_answers_as_the_upload_would_and_stores_nothing(problem):
    tried = ok(send_form(problem, PARTS, dry_run=True), 200)
    assert problem.everything("/uploads") == problem.everything("/datasets") == []
    stored = ok(send_form(problem, PARTS), 201)
    assert stored == tried | {"upload": stored["upload"]}
    assert tried["summary"]["datasets"][0]["actions"] == [
        {"action": "none", "decisions": 2, "mean_reward": 0.5},
        {"action": "coupon", "decisions": 1, "mean_reward": 1},
    ]
    assert ok(send_form(problem, PARTS, dry_run=True), 200) == stored | {
        "duplicate": True,
        "already_held": 3,
    }


def test_a_folder_that_has_grown_replaces_its_earlier_upload(declare):
    problem, third = declare(), HEADER + b"new,gift,0\n"
    first = ok(send_form(problem, PARTS))["upload"]
    unrelated = ok(
        send_form(problem, {"part-0.csv": third + b"new,gift,1\n", "part-1.csv": HEADER})
    )
    assert unrelated["warnings"] == []
    grown = ok(send_form(problem, PARTS | {"export/part-3.csv": third}))
    assert (grown["already_held"], grown["replaced"], grown["warnings"]) == (3, [first], [])
    assert [each["rows"] for each in problem.everything("/uploads")] == [2, 4]


def test_a_few_equal_events_are_new_each_time(problem):
    for rows in 2 * [lines("new", "none", 1, 0), lines("new", "none", 2, 1)]:
        receipt = ok(problem.upload("d", rows), 201)
        assert (receipt["already_held"], receipt["warnings"]) == (0, [])


BAD_PART = PARTS | {"export/part-3.csv": SECOND + b"new,voucher,1\n"}
BOMB = {"log.csv": HEADER + b"new,none,1\n" * (LIMIT // 10)}
FORM = "multipart/form-data; boundary=b"
DEEP = "/".join("abcdefghijklmno")


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        (lambda p: send(p, zipped(BOMB)), 413, "body_too_large"),
        (lambda p: send(p, tarred(BOMB)), 413, "body_too_large"),
        (lambda p: send_form(p, BOMB), 413, "body_too_large"),
        (lambda p: send(p, zipped({"../log.csv": FIRST})), 422, "invalid_archive"),
        (lambda p: send(p, tarred({"/log.csv": FIRST})), 422, "invalid_archive"),
        (lambda p: send(p, zipped(PARTS)[:-30]), 422, "malformed_log"),
        (
            lambda p: send(p, zipped(dict.fromkeys(map(str, range(limits.LOG_FILES + 1)), b""))),
            422,
            "limit_exceeded",
        ),
        (
            lambda p: send_form(p, {f"{i}/{DEEP}": b"" for i in range(limits.LOG_FILES // 15)}),
            422,
            "limit_exceeded",
        ),
        (lambda p: send_form(p, {"../../../log.csv": FIRST}), 422, "invalid_file_name"),
        (lambda p: send_form(p, {"a\\..\\..\\log.csv": FIRST}), 422, "invalid_file_name"),
        (lambda p: send_form(p, {"/log.csv": FIRST}), 422, "invalid_file_name"),
        (lambda p: send_form(p, {"a\0.csv": FIRST}), 422, "invalid_file_name"),
        (lambda p: send_form(p, {"a" * 300: FIRST}), 422, "invalid_file_name"),
        (lambda p: send_form(p, {"a": FIRST, "a/b": SECOND}), 422, "invalid_file_name"),
        (lambda p: send_form(p, PARTS, form(PARTS)), 422, "invalid_file_name"),
        (lambda p: send_form(p, PARTS, form({"d": b"d"}, "dataset")), 422, "invalid_form"),
        (lambda p: send_form(p, {}, form(PARTS, "rewards")), 422, "invalid_form"),
        (lambda p: send(p, form(PARTS), FORM), 422, "invalid_form"),
        (lambda p: send(p, FIRST, FORM), 422, "invalid_form"),
        (lambda p: send(p, FIRST, "multipart/form-data"), 422, "invalid_form"),
        (lambda p: send(p, FIRST, missing_reward="nan"), 422, "invalid_request"),
    ],
)
def test_what_is_refused_leaves_nothing_behind(problem, limited, request_, status, code):
    refused(request_(problem), status, code)
    assert problem.everything("/uploads") == problem.everything("/datasets") == []
    assert list(limited[1].iterdir()) == []


def test_a_bad_part_is_named_with_its_line_and_stores_none_of_the_others(problem):
    for response in (send_form(problem, BAD_PART), send(problem, zipped(BAD_PART))):
        detail = refused(response, 422, "invalid_log")
        assert "part-3.csv" in detail
        assert "line 3" in detail.lower()
    assert problem.everything("/uploads") == []
