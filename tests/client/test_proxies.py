"""What stands between the client and the service, and what changes between its requests."""

import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from ctpsrl_client import Client, RefusedError, UnavailableError
from tests.support import run_ctpsrl

PROBLEM_JSON, JSON = "application/problem+json", "application/json"


@pytest.fixture
def proxy(monkeypatch):
    """A proxy that the environment names. It passes nothing on, and lists what it is sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            seen.append(self.path)
            self.send_error(403)

        do_GET = do_PUT = do_POST = do_CONNECT = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for spelled in (str.lower, str.upper):
            monkeypatch.delenv(spelled("no_proxy"), raising=False)
            for name in ("http_proxy", "https_proxy", "all_proxy"):
                monkeypatch.setenv(spelled(name), f"http://127.0.0.1:{server.server_port}")
        yield seen
        server.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
def test_loopback_never_goes_through_a_proxy(connect, done, sqlite_server, proxy, host):
    assert isinstance(done(connect(f"http://{host}:{sqlite_server.port}").problems()), list)
    with pytest.raises(UnavailableError):
        done(connect(f"https://{host}:{sqlite_server.port}", retries=0).problems())
    assert proxy == []


def test_other_hosts_still_do(connect, done, proxy):
    with pytest.raises(RefusedError, match="any proxy"):
        done(connect("http://localhost.invalid").problems())
    assert proxy == ["http://localhost.invalid/v1/problems"]


def test_a_command_on_a_local_database_keeps_its_key(tmp_path, proxy):
    (tmp_path / "ctpsrl.db").touch()
    assert "no problem" in run_ctpsrl("report", "absent", cwd=tmp_path).stderr
    assert proxy == []


def answering(status, media_type, content):
    headers = {"Content-Type": media_type}
    return httpx.MockTransport(lambda _: httpx.Response(status, headers=headers, content=content))


@pytest.mark.parametrize(
    ("status", "media_type", "content"),
    [
        (403, PROBLEM_JSON, b'{"title": "Blocked by policy"}'),
        (403, PROBLEM_JSON, b'{"code": 17, "detail": "Blocked by policy"}'),
        (403, PROBLEM_JSON, b"[]"),
        (403, PROBLEM_JSON, b"\xff{"),
        (302, "text/html", b""),
        (200, "text/html; charset=utf-8", b"<h1>Sign in</h1>"),
        (200, JSON, b"{"),
        (200, JSON, b'{"message": "Hello"}'),
    ],
)
def test_a_proxys_own_answer_is_told_as_such(connect, done, status, media_type, content):
    client = connect(transport=answering(status, media_type, content))
    for ask in (client.problems, lambda: client.problem("p").agent("a").record([])):
        with pytest.raises(RefusedError) as refusal:
            done(ask())
        assert (refusal.value.status, refusal.value.code) == (status, "foreign_answer")
        assert ("Blocked by policy" in str(refusal.value)) == (b"Blocked" in content)


def test_a_proxys_own_503_is_an_outage(connect, done):
    transport = answering(503, PROBLEM_JSON, b'{"title": "No upstream"}')
    with pytest.raises(UnavailableError, match="No upstream"):
        done(connect(transport=transport, retries=0).problems())


def test_a_proxys_page_is_not_saved_as_an_export(connect, done, tmp_path):
    problem = connect(transport=answering(200, "text/html", b"<h1>Sign in</h1>")).problem("p")
    with pytest.raises(RefusedError):
        done(problem.export_logs(tmp_path / "logs.csv"))
    assert not list(tmp_path.iterdir())


def test_a_charset_that_a_proxy_adds_changes_nothing(connect, done):
    page = answering(200, "Application/JSON; charset=utf-8", b'{"items": [], "next": null}')
    assert done(connect(transport=page).problems()) == []
    ours = answering(404, f"{PROBLEM_JSON}; charset=utf-8", b'{"code": "gone", "detail": "."}')
    with pytest.raises(RefusedError) as refusal:
        done(connect(transport=ours).problems())
    assert refusal.value.code == "gone"


class Interrupting(httpx.HTTPTransport):
    """Keeps pages short, and calls `interrupt` before each that is not a first, `times` times."""

    def __init__(self, interrupt, times):
        super().__init__()
        self.interrupt, self.times = interrupt, times

    def handle_request(self, request):
        request.url = request.url.copy_set_param("limit", 1)
        if "cursor" in request.url.params and self.times:
            self.times -= 1
            self.interrupt()
        return super().handle_request(request)


@pytest.fixture
def during_uploads(service_url, name):
    """The problem, as it is and as read while `times` uploads come between its pages."""
    lines = [{"observation": o, "action": 0, "reward": 1, "count": 50} for o in range(2)]
    with Client(service_url) as client, ExitStack() as stack:
        (calm := client.problem(name)).put(observations=2, actions=1, reward={"values": [0, 1]})
        calm.upload(lines, dataset="d")

        def both(times):
            transport = Interrupting(lambda: calm.upload(lines, dataset="d"), times)
            return calm, stack.enter_context(Client(service_url, transport=transport)).problem(name)

        yield both


@pytest.mark.parametrize("gamma", [None, 2])
def test_pages_read_during_an_upload_are_of_one_version(during_uploads, gamma):
    for read in (
        lambda problem: problem.bounds(gamma=gamma),
        lambda problem: problem.report(gamma=gamma),
        lambda problem: problem.evaluate({0: 0, 1: 0}, gamma=gamma),
    ):
        calm, busy = during_uploads(1)
        before = read(calm)
        assert before != read(busy) == read(calm)


def test_uploads_that_never_pause_still_give_one_version_of_the_bounds(during_uploads):
    calm, busy = during_uploads(100)
    bounds = busy.bounds()
    assert bounds == calm.bounds(version=bounds["version"])
    with pytest.raises(RefusedError, match="when uploads pause"):
        busy.bounds(gamma=2)
