"""Keys, roles, and requests that other sites make."""

import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from ctpsrl.app.keys import revoke_key
from ctpsrl.interfaces.dashboard import with_dashboard
from ctpsrl.storage.sql import sessions, tables
from ctpsrl.storage.sql.connect import open_database, open_migrated
from tests.dashboard.visiting import ADMIN_KEY, OWN_SITE, diverse_logs, new_key, press, text_of
from tests.support import eventually
from tests.support.calls import ProblemCalls, execute, ok, refused, select

ROUTES = [
    (method, route.path)
    for route in with_dashboard(FastAPI(openapi_url=None)).routes
    for method in route.methods
]
OPEN = {"/assets/{name}", "/sign-in", "/sign-out"}


def address(path):
    return path.format(
        problem="mine", dataset="d", agent="a", policy="p", upload=1, name="page.css"
    )


@contextmanager
def signed_in(server, key):
    with httpx.Client(base_url=server.url, headers=OWN_SITE, timeout=120, verify=False) as http:
        http.post("/sign-in", data={"key": key})
        yield http


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    with page.expect_navigation():
        press(page, "Sign in")


@pytest.mark.parametrize("scope", [None, "mine", "theirs"])
@pytest.mark.parametrize("role", [None, "read", "serve", "admin"])
def test_every_route_for_every_role(locked, role, scope):
    guarded = [(method, path) for method, path in ROUTES if path not in OPEN]
    assert len(guarded) >= 19
    with signed_in(locked, new_key(locked, role, scope)[1] if role else "wrong") as http:
        for method, path in guarded:
            response = http.request(method, address(path))
            changes = method == "POST" and not path.endswith(("/assignments", "/forecast"))
            needs_admin = changes or path == "/new"
            if role is None and method == "GET":
                assert response.headers["location"].startswith("/sign-in?"), path
            elif role is None:
                assert response.status_code == 401, path
            elif (needs_admin and role != "admin") or (scope == "theirs" and "{problem}" in path):
                assert response.status_code == 403, path
            else:
                # Deleting what is already gone leads back to the page.
                assert response.status_code in (200, 303, 404, 415, 422), path
                assert "sign-in" not in response.headers.get("location", ""), path
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert "unsafe" not in response.headers["content-security-policy"]
            assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_every_post_must_come_from_the_dashboard(locked, headers):
    with locked.client(ADMIN_KEY) as http:
        for path in [path for method, path in ROUTES if method == "POST"]:
            assert "own pages" in text_of(http.post(address(path), headers=headers), 403)
        assert http.post("/sign-out", headers={"Origin": locked.url}).status_code == 303


def test_a_form_on_another_site_changes_nothing_but_its_link_works(page, locked, name, tmp_path):
    target = f"{locked.url}/problems/{name}/agents/live"
    (tmp_path / "index.html").write_text(
        f'<form method="post" action="{target}/mode"><button name="mode" value="safe">Win</button>'
        f'</form><a href="{target}">Look</a>'
    )
    # Another port of the same host, to which SameSite still gives the cookie.
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with locked.client(ADMIN_KEY) as http, ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            agent = ProblemCalls.declare(http, name).agent("live")
            page.goto(locked.url)
            sign_in(page, ADMIN_KEY)
            page.goto(f"http://127.0.0.1:{other.server_port}")
            press(page, "Win")
            expect(page.get_by_role("alert")).to_contain_text("nothing was done")
            assert ok(agent.get())["mode"] == "learn"
            page.go_back()
            page.get_by_role("link", name="Look").click()
            expect(page.get_by_role("heading", name="live Learning")).to_be_visible()
        finally:
            other.shutdown()


def test_a_reader_of_one_problem_sees_only_that_and_no_controls(page, locked, name):
    with locked.client(ADMIN_KEY) as http:
        diverse_logs(http, name).agent("live")
        ProblemCalls.declare(http, f"other-{name}")
    key = new_key(locked, "read", name)[1]
    page.goto(f"{locked.url}/problems/{name}/bounds?confidence=0.8")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    sign_in(page, f" {key} ")
    expect(page.get_by_label("Confidence")).to_have_value("0.8")
    assert page.evaluate("document.cookie") == ""
    for tab in ("Logs", "Agents", "Problems"):
        with page.expect_navigation():
            page.get_by_role("link", name=tab, exact=True).click()
        # A forecast changes nothing.
        changing = "main [method=post]:not([action$='/forecast']), [type=file], [href='/new']"
        assert page.locator(changing).count() == 0
    expect(page.get_by_role("rowheader")).to_have_text([name])
    with page.expect_navigation():
        press(page, "Sign out")
    page.goto(locked.url)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert key not in locked.log()


def test_an_admin_of_one_problem_can_create_only_that(locked, name):
    form = {"actions": "a", "reward": "values", "values": "0 1", "dataset": "d"}
    with signed_in(locked, new_key(locked, "admin", name)[1]) as http:
        assert "There are no problems yet" in text_of(http.get("/"))
        assert http.post("/new", data=form | {"name": "other"}).status_code == 403
        sent = http.post(
            "/new/import", params=form | {"name": "other"}, files={"log": "action,reward\n"}
        )
        assert sent.status_code == 403
        assert http.post("/new", data=form | {"name": name}).status_code == 303


def test_the_cookie_opens_no_api_and_ends_with_its_key(locked):
    row, key = new_key(locked, "admin")
    with signed_in(locked, key) as http:
        assert http.get("/").status_code == 200
        refused(http.get("/v1/problems"), 401, "key_required")
        with closing(open_database(locked.database_url)) as database:
            revoke_key(database, row.id)
        eventually(lambda: http.get("/").status_code == 303)


def test_a_copied_cookie_is_not_the_key_and_ends_at_sign_out(locked):
    key = new_key(locked, "read")[1]
    with signed_in(locked, key) as http, signed_in(locked, key) as elsewhere:
        [(cookie, token)] = http.cookies.items()
        stored = str(select(locked.database_url, tables.sessions.select()))
        assert key.removeprefix("ctpsrl_") not in token
        assert token.partition(".")[2] not in stored + locked.log()
        with locked.client(token) as bearer:
            refused(bearer.get("/v1/problems"), 401, "key_invalid")

        def status_with(value):
            with locked.client() as copier:
                return copier.get("/", headers={"Cookie": f"{cookie}={value}"}).status_code

        assert status_with(token) == 200
        # The key itself, and the session under the id of the admin key.
        assert status_with(key) == status_with(f"0.{token.partition('.')[2]}") == 303
        http.post("/sign-out")
        assert not http.cookies
        assert status_with(token) == 303
        assert elsewhere.get("/").status_code == 200


def test_a_session_expires_in_the_service_whatever_the_browser_keeps(locked):
    row, key = new_key(locked, "read")
    own = tables.sessions.select().where(tables.sessions.c.key_id == row.id)
    aging = "UPDATE sessions SET expires_at = expires_at - {} WHERE key_id = " + str(row.id)
    with signed_in(locked, key) as http:
        execute(locked.database_url, aging.format(12 * 3600 - 600))
        assert http.get("/").status_code == 200
        execute(locked.database_url, aging.format(600))
        assert http.get("/").status_code == 303
    with signed_in(locked, ADMIN_KEY):
        assert select(locked.database_url, own) == []


def test_a_keys_oldest_sessions_make_room(database_url):
    with closing(open_migrated(database_url)) as database:
        for digest, key_id, seconds in [("x", 2, 50), ("a", 1, 100), ("b", 1, 200), ("c", 1, 300)]:
            begin = partial(sessions.create, digest=digest, key_id=key_id, seconds=seconds, most=2)
            database.write(begin)
        with database.read() as connection:
            assert [each for each in "xabc" if sessions.is_open(connection, each)] == [*"xbc"]


def test_the_cookie_is_secure_where_the_browser_uses_https(locked):
    with locked.client() as http:
        for scheme in ("http", "https"):
            headers = {"Origin": locked.url.replace("http", scheme)}
            answer = http.post("/sign-in", data={"key": ADMIN_KEY}, headers=headers)
            assert ("Secure" in answer.headers["set-cookie"]) == (scheme == "https")


@pytest.mark.parametrize(
    "path", ["//a.invalid", "/\\a.invalid", "/\t/a.invalid", "http://a.invalid"]
)
def test_signing_in_never_leads_to_another_site(site, path):
    assert site.post("/sign-in", data={"next": path}).headers["location"] == "/"
    assert site.get("/sign-in", params={"next": path}).headers["location"] == "/"
