"""The service under a path prefix, with a low limit on uploads, and with the rules of Windows."""

import gzip
import io
import os
import re
import subprocess
import sys
import zipfile
from html import unescape
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI

import tests.support
from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.dashboard import with_dashboard
from ctpsrl.interfaces.http.path_prefix import under_prefix
from ctpsrl_client import Client, RefusedError
from tests.support import Server, eventually, require
from tests.support.calls import OFFERS, ProblemCalls, lines, ok, refused

PREFIX, UPLOAD_BYTES = "/tools/ctpsrl", 2**20
WINDOWS = Path(tests.support.__file__).with_name("windows")
AS_ON_WINDOWS = {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(WINDOWS), os.getenv("PYTHONPATH")]))
}
LOG = "observation,action,reward\ndéjà vu,gift,1\n"


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    require(Path("/proc/self/fd").exists(), "Listing a process's open files takes Linux.")
    scratch, data = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("database")
    (stray := scratch / "ctpsrl-scratch-of-a-killed-process").mkdir()
    (stray / "in-use.lock").touch()
    settings = {"CTPSRL_PATH_PREFIX": f"{PREFIX}/", "CTPSRL_MAX_UPLOAD_BYTES": str(UPLOAD_BYTES)}
    with Server(str(data / "a.db"), TMPDIR=str(scratch), **settings, **AS_ON_WINDOWS) as server:
        server.scratch = scratch
        yield server


def test_the_api_answers_with_its_prefix_and_without(placed, name):
    assert placed.url.endswith(PREFIX)
    bare = placed.url.removesuffix(PREFIX)
    with Client(placed.url) as client, httpx.Client(base_url=bare) as http:
        client.problem(name).put(**OFFERS)
        ok(http.get(f"/v1/problems/{name}"))
        assert http.get(PREFIX).status_code == 200
        refused(http.get(f"{PREFIX}x/readyz"), 404, "route_not_found")
        assert "PUT" in http.patch(f"{PREFIX}/v1/problems/{name}").headers["allow"]
        assert ok(http.get(f"{PREFIX}/openapi.json"))["servers"] == [{"url": PREFIX}]
        assert f"url: '{PREFIX}/openapi.json'" in http.get(f"{PREFIX}/docs").text


def test_every_address_on_every_page_has_the_prefix(placed, name):
    with placed.client() as http:
        problem = ProblemCalls.declare(http, name)
        ok(problem.upload("d", lines("new", "gift", 9, 1)))
        problem.agent()
    waiting = [f"{PREFIX}/"]
    with httpx.Client(base_url=placed.url.removesuffix(PREFIX)) as http:
        for address in waiting:
            page = http.get(address)
            assert page.status_code in (200, 303), address
            is_page = page.headers.get("content-type", "").startswith("text/html")
            # The page that a form leads to gets its prefix in the redirect.
            text = re.sub(r'name="next" value="[^"]*"', "", page.text if is_page else "")
            found = re.findall(r"""([\w-]+)=["'](/[^"'#]*)""", text)
            found += [("href", page.headers["location"])] if page.is_redirect else []
            for attribute, target in found:
                assert target.startswith(f"{PREFIX}/"), (address, attribute, target)
                is_new = target.partition("?")[0] not in [a.partition("?")[0] for a in waiting]
                if attribute in ("href", "src") and is_new:
                    waiting.append(unescape(target))
        assert (own := f"{PREFIX}/problems/{name}/agents/a") in waiting
        assert f"{placed.url}/v1/problems/{name}" in http.get(own).text


def test_examples_have_the_scheme_that_a_proxy_reports(tmp_path):
    key = "a key for the tests"
    with Server(str(tmp_path / "a.db"), CTPSRL_ADMIN_KEY=key) as server, server.client(key) as http:
        ProblemCalls.declare(http, "p").agent()
        http.post("/sign-in", data={"key": key}, headers={"Sec-Fetch-Site": "same-origin"})
        page = http.get("/problems/p/agents/a", headers={"X-Forwarded-Proto": "https"})
        assert f"{server.url.replace('http', 'https')}/v1/problems/p" in page.text


def test_a_prefix_cannot_hide_a_route():
    app = with_dashboard(FastAPI())
    with pytest.raises(Invalid, match="/problems"):
        under_prefix(app, "/problems/ours", app.routes)


def test_a_file_past_the_limit_is_refused_before_it_is_sent(placed, name, tmp_path):
    (file := tmp_path / "log.csv").write_text("action,reward\n".ljust(UPLOAD_BYTES + 1, "\n"))
    sent = []
    with Client(placed.url) as client:
        for code in ("problem_not_found", "body_too_large"):
            with pytest.raises(RefusedError) as refusal:
                client.problem(name).upload(file, dataset="d", on_progress=sent.append)
            assert (refusal.value.code, sent) == (code, [])
            client.problem(name).put(actions=["a"], reward={"values": [0, 1]})
        file.write_text("action,reward\na,1\n".ljust(UPLOAD_BYTES, "\n"))
        assert client.problem(name).upload(file, dataset="d")["rows"] == 1


def test_files_go_in_and_out_under_the_rules_of_windows(placed, name, tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv.gz", gzip.compress(LOG.encode()))
    files = {"a.csv.gz": gzip.compress(LOG.encode()), "b.zip": packed.getvalue()}
    files["c.csv"] = "action,observation,reward_sum,count\ngift,déjà vu,1,2\n".encode("utf-16")
    with Client(placed.url, retries=0) as client:
        (problem := client.problem(name)).put(**OFFERS | {"observations": ["déjà vu"]})
        for file, content in files.items():
            (tmp_path / file).write_bytes(content)
            problem.upload(tmp_path / file, dataset=file)
        (agent := problem.agent("a")).put()
        agent.decide()
        for kind in ("csv", "ndjson", "parquet"):
            assert problem.export_logs(tmp_path / f"logs.{kind}").stat().st_size
            assert agent.export_decisions(tmp_path / f"trail.{kind}").stat().st_size
        agent.save(tmp_path / "agent.ctpsrl")
    eventually(lambda: not list(placed.scratch.glob("ctpsrl-scratch-*")))
    assert "Windows would refuse" not in placed.log()


def test_the_rules_of_windows_are_in_force(tmp_path):
    program = "import os; file = open('a', 'w'); os.replace('a', 'b')"
    run = subprocess.run(
        [sys.executable, "-c", program], env=AS_ON_WINDOWS, cwd=tmp_path, capture_output=True
    )
    assert b"PermissionError" in run.stderr


def test_head_is_get_without_the_body(api, name):
    problem = ProblemCalls.declare(api, name)
    for path in ("/readyz", "/", "/docs", problem.path, f"{problem.path}/logs", "/v1/problems/no"):
        head, get = api.head(path), api.get(path)
        assert (head.status_code, head.content) == (get.status_code, b""), path
        assert head.headers["content-type"] == get.headers["content-type"]
    assert api.head(problem.path).headers["content-length"] == str(len(problem.get().content))
    assert api.head(f"{problem.path}/agents/a/transitions").status_code == 405


@pytest.mark.parametrize(("bare", "quoted"), [("k-1", '"k-1"'), ('a"b\\c', '"a\\"b\\\\c"')])
def test_a_quoted_idempotency_key_is_the_same_key(api, name, bare, quoted):
    problem, rows = ProblemCalls.declare(api, name), lines("new", "gift", 1, 0)
    repeats = [ok(problem.upload("d", rows, key))["duplicate"] for key in (quoted, bare, quoted)]
    assert repeats == [False, True, True]
