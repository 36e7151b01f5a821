"""What docker-compose.yml describes, as plain processes: its commands and its proxy's file."""

import re
import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from tests.production.crowd import HORIZON, Crowd
from tests.production.proxy import SERVICES, is_ready, proxy
from tests.support import Server, eventually, run_ctpsrl
from tests.support.calls import ProblemCalls, ok, refused

pytestmark = pytest.mark.slow

KEY = secrets.token_hex(16)


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    database = postgres.new_database()
    migration = run_ctpsrl(*SERVICES["migrate"]["command"], CTPSRL_DATABASE_URL=database)
    assert migration.returncode == 0, migration.stderr
    with ExitStack() as stack:
        replicas = {
            name: stack.enter_context(Server(database, CTPSRL_ADMIN_KEY=KEY).launch())
            for name in SERVICES["proxy"]["depends_on"]
        }
        for replica in replicas.values():
            replica.wait_until_ready()
        url = stack.enter_context(proxy(tmp_path_factory.mktemp("nginx"), replicas))
        headers = {"Authorization": f"Bearer {KEY}"}
        http = stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=120))
        eventually(lambda: is_ready(http))
        yield SimpleNamespace(url=url, http=http, database=database, replicas=[*replicas.values()])


def test_no_secret_has_a_default_and_only_the_proxy_is_published_on_loopback():
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            if re.search("PASSWORD|KEY", name):
                assert re.fullmatch(r"\$\{\w+:\?.*\}", value)
    [published] = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert published.startswith("${PROXY_HOST:-127.0.0.1}:")


def test_the_simulator_runs_against_both_replicas(site, tmp_path):
    words = SERVICES["simulator"]["command"]
    command = [site.url if word == "http://proxy:8080" else word for word in words]
    run = run_ctpsrl(*command, "--seeds", 1, "--episodes", 2, cwd=tmp_path, CTPSRL_API_KEY=KEY)
    assert run.returncode == 0, run.stderr
    assert all("/decisions" in replica.log() for replica in site.replicas)


def test_keys_ids_and_large_files_pass_through_the_proxy(site, name):
    refused(httpx.get(f"{site.url}/v1/problems"), 401, "key_required")
    assert site.http.get("/healthz", headers={"X-Request-ID": name}).headers["x-request-id"] == name
    problem, rows = ProblemCalls.declare(site.http, name), 200_000
    pieces = iter([b"observation,action,reward\n", b"new,gift,1\n" * rows])
    assert ok(problem.upload_file("x", pieces))["rows"] == rows
    assert len(problem.get("/logs").text.splitlines()) == 1 + rows


def test_callers_outlast_one_replica_and_then_both(site, name):
    problem = ProblemCalls.declare(site.http, name, horizon=HORIZON)
    first, second = site.replicas
    with Crowd(problem, problem.agent(), [site.url], key=KEY) as crowd:
        assert first.stop() == 0
        crowd.go_on()
        second.kill()
        crowd.suffer()
        assert "No replica" in refused(site.http.get("/readyz"), 503, "outcome_unknown")
        first.start()
        crowd.go_on()
    crowd.assert_nothing_lost(site.database)
