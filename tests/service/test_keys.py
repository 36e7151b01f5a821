import re
from contextlib import closing

import pytest

from ctpsrl.app.keys import Role, create_key
from ctpsrl.storage.sql import tables
from ctpsrl.storage.sql.connect import open_database
from tests.support import Server, eventually, run_ctpsrl
from tests.support.calls import FLAGS, ProblemCalls, ok, refused, select

ADMIN_KEY = "an-admin-key-for-tests"
LISTS = {"/v1/problems", FLAGS}
OPEN = {"/healthz", "/readyz"}


def least_role(method, path):
    reading = "/evaluations", "/comparisons", "/segments", "/odds", "/assignments"
    if method == "get" or path.endswith(reading):
        return "read"
    is_live = re.search(r"^/ofrep/|/(decisions(/batch)?|transitions(/lookup)?)$", path)
    return "serve" if is_live else "admin"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('keys') / 'ctpsrl.db'}"
    with Server(url, CTPSRL_ADMIN_KEY=ADMIN_KEY) as server:
        yield server


def new_key(server, role, problem=None):
    with closing(open_database(server.database_url)) as database:
        return create_key(database, Role(role), problem, "")[1]


@pytest.mark.parametrize("scope", [None, "mine", "theirs"])
@pytest.mark.parametrize("role", [None, "wrong", "read", "serve", "admin"])
def test_every_route_for_every_role(locked, role, scope):
    ranks = ["read", "serve", "admin"]
    with locked.client(new_key(locked, role, scope) if role in ranks else role) as http:
        paths = ok(http.get("/openapi.json"))["paths"]
        operations = [(method, path) for path in paths for method in paths[path]]
        assert len(operations) >= 27
        for method, path in operations:
            url = path.format(problem="mine", dataset="d", agent="a", policy="p", upload=1)
            status = http.request(method, url, json={}).status_code
            if path in OPEN:
                assert status == 200
            elif role not in ranks:
                assert status == 401, (method, path)
            else:
                covered = scope is None or path in LISTS or f"/{scope}" in url
                may = covered and ranks.index(role) >= ranks.index(least_role(method, path))
                assert status in ((200, 400, 404, 422) if may else (403,)), (method, path)


def test_a_key_for_one_problem_lists_no_other(locked):
    with locked.client(ADMIN_KEY) as admin:
        for name in ("first", "second"):
            ProblemCalls.declare(admin, name)
    with locked.client(new_key(locked, "read", "second")) as http:
        assert [item["name"] for item in ok(http.get("/v1/problems"))["items"]] == ["second"]


def test_flags_take_either_header_and_keep_a_key_to_its_problem(locked):
    with locked.client(ADMIN_KEY) as admin:
        own, other = (ProblemCalls.declare(admin, name).agent() for name in ("own", "other"))
        other.flag("ann")
    with locked.client() as http:
        assert own.via(http).evaluate("ann").status_code == 401
        http.headers["X-API-Key"] = new_key(locked, "serve", "own")
        found, refusal = own.via(http).flag("ann"), other.via(http).evaluate("ann")
        assert (refusal.status_code, refusal.json()["code"]) == (403, "key_for_other_problem")
        assert ok(http.post(FLAGS, json={"context": {"targetingKey": "ann"}}))["flags"] == [found]


def test_a_keys_whole_life_leaves_no_trace_of_its_secret(database_url):
    def keys(*arguments):
        result = run_ctpsrl("keys", *arguments, "--database", database_url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    with Server(database_url) as server, server.client() as anonymous:
        ok(anonymous.get("/v1/problems"))
        secret = keys("create", "--role", "read", "--label", "[bold]ops").strip()
        eventually(lambda: anonymous.get("/v1/problems").status_code == 401)
        with server.client(secret) as holder:
            ok(holder.get("/v1/problems", headers={"Host": "ctpsrl.example"}))
            keys("revoke", "1")
            eventually(lambda: holder.get("/v1/problems").status_code == 401)
        refused(anonymous.get("/v1/problems"), 401, "key_required")

        listing = keys("list")
        assert "[bold]ops" in listing
        assert '"key_id":1' in server.log()
        stored = str(select(database_url, tables.api_keys.select()))
        assert secret.removeprefix("ctpsrl_") not in listing + server.log() + stored


def test_without_a_key_only_loopback_names_and_our_own_pages_are_answered(api, service_url):
    for host in ("localhost:1", "127.0.0.1", "[::1]:8000"):
        ok(api.get("/v1/problems", headers={"Host": host}))
    for host in ("ctpsrl.example", "127.0.0.1.example", "["):
        refused(api.get("/v1/problems", headers={"Host": host}), 403, "loopback_only")
    ok(api.get("/v1/problems", headers={"Origin": service_url}))
    for origin in ("http://site.example", "http://127.0.0.1:1", "null"):
        refused(api.get("/v1/problems", headers={"Origin": origin}), 403, "loopback_only")


@pytest.mark.parametrize(
    "header",
    ["Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via"],
)
def test_without_a_key_a_request_through_a_proxy_is_refused(api, header):
    for path in ("/v1/problems", "/"):
        refused(api.get(path, headers={header: "127.0.0.1"}), 403, "loopback_only")


def test_without_a_key_the_service_does_not_listen_beyond_loopback(tmp_path):
    result = run_ctpsrl("serve", "--host", "0.0.0.0", "--port", "0", cwd=tmp_path)
    assert result.returncode == 1
    assert "ctpsrl keys create" in result.stderr


def test_a_short_admin_key_is_refused_without_being_shown(tmp_path):
    result = run_ctpsrl("serve", cwd=tmp_path, CTPSRL_ADMIN_KEY="hunter2")
    assert result.returncode == 1
    assert "CTPSRL_ADMIN_KEY" in result.stderr
    assert "hunter2" not in result.stderr
