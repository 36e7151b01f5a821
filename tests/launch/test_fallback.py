"""A caller's request goes on when the service is frozen or gone."""

import asyncio
import signal
import subprocess
import sys
import threading

import httpx
import pytest

from ctpsrl_client import AsyncClient, Client, RefusedError, UnavailableError, drivers
from tests.production.relay import Relay
from tests.support import Server, eventually

ONE_WAY = {"actions": ["none", "coupon"], "reward": {"values": [0, 1]}}


def test_a_fallback_is_served_at_once_and_never_learned(tmp_path):
    with (
        Server(f"sqlite:///{tmp_path / 'db'}") as server,
        Client(server.url) as patient,
        # Neither the timeout nor the retries may matter: with them this test would never end.
        Client(server.url, timeout=10_000, fallback_after=0.5) as client,
    ):
        patient.problem("p").put(**ONE_WAY)
        watched, agent = patient.problem("p").agent("a"), client.problem("p").agent("a")
        watched.put(traffic=0.999)
        eventually(lambda: "fallback" not in agent.decide(baseline="none", episode="warm"))
        agent.record([{"episode": "warm", "reward": 0}])
        learned = watched.get()["counts"]["learned"]
        with pytest.raises(RefusedError, match="not declared"):
            agent.decide(baseline="gift")

        async def in_a_loop():
            async with AsyncClient(server.url, timeout=10_000, fallback_after=0.05) as other:
                decision = await other.problem("p").agent("a").decide(baseline="none", episode="b")
                server.process.send_signal(signal.SIGCONT)
                return decision

        # Stored with the agent's action, though its answer never came.
        watched.decide(episode="lost", baseline="none", unit="u")
        server.process.send_signal(signal.SIGSTOP)
        try:
            lost = agent.episode("lost")
            assert lost.act(baseline="none", unit="u") == "none"
            assert agent.decide(baseline="none", episode="malformed", unit=" ")["fallback"]
            assert asyncio.run(in_a_loop())["fallback"]
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert lost.record(1) == "recorded"
        for episode in ("lost", "b"):
            [entry] = watched.decisions(episode=episode)
            assert (entry["source"], entry["arm"], entry["action"]) == (
                "fallback",
                "baseline",
                "none",
            )
        assert watched.get()["counts"]["learned"] == learned
        assert watched.lift()["arms"]["baseline"]["episodes"] == 0
        metrics = httpx.get(f"{server.url}/metrics").text
        assert int(float(metrics.partition("\nctpsrl_fallbacks_total ")[2].split()[0])) >= 2

    with Client(server.url, retries=0, fallback_after=0.05) as client:
        agent = client.problem("p").agent("a")
        assert agent.episode().act(baseline="none") == "none"
        with pytest.raises(UnavailableError):
            agent.episode().act()


@pytest.fixture
def served(sqlite_server, name):
    with Client(sqlite_server.url) as client:
        client.problem(name).put(**ONE_WAY)
        client.problem(name).agent("a").put()
        client.problem(name).agent("a").decide()
    return sqlite_server


@pytest.mark.parametrize("is_async", [False, True])
def test_a_client_recovers_from_a_slow_first_connection(served, name, is_async):
    async def fallbacks(url):
        client = (AsyncClient if is_async else Client)(url, fallback_after=0.5)
        agent, seen = client.problem(name).agent("a"), []
        while len(seen) < 12 and all(seen):
            decision = agent.decide(baseline="none")
            seen.append("fallback" in (await decision if is_async else decision))
            await asyncio.sleep(0.5)
        await client.aclose() if is_async else client.close()
        return seen

    with Relay(served.port) as relay:
        relay.connecting_seconds = 0.8
        seen = asyncio.run(fallbacks(f"http://127.0.0.1:{relay.port}"))
    assert (seen[0], seen[-1]) == (True, False)


@pytest.mark.parametrize("is_async", [False, True])
def test_late_requests_do_not_pile_up(is_async):
    sent, released = [], threading.Event()

    def hang(request):
        sent.append(request)
        released.wait(60)
        return httpx.Response(503)

    async def hang_async(request):
        sent.append(request)
        await asyncio.sleep(60)

    async def decide_often():
        transport = httpx.MockTransport(hang_async if is_async else hang)
        client = (AsyncClient if is_async else Client)(fallback_after=0.001, transport=transport)
        for _ in range(2 * drivers._MAX_LATE):
            decision = client.problem("p").agent("a").decide(baseline="none")
            assert (await decision if is_async else decision)["fallback"]

    try:
        asyncio.run(decide_often())
        eventually(lambda: len(sent) == drivers._MAX_LATE)
    finally:
        released.set()


FORKS_AND_OUTLIVES_MAIN = """
import os, sys, threading
from ctpsrl_client import Client

agent = Client(sys.argv[1], fallback_after=20).problem(sys.argv[2]).agent("a")

def decide(who):
    for episode in (f"{who}-{n}" for n in range(20)):
        decision = agent.decide(baseline="none", episode=episode)
        assert "fallback" not in decision and decision["episode"] == episode
    os.write(1, f"{who} ".encode())

decide("first")
if not os.fork():
    try:
        decide("child")
    finally:
        os._exit(0)
decide("parent")
os.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), decide("thread"))).start()
"""


def test_the_sync_client_works_after_a_fork_and_after_the_main_thread(served, name):
    command = [sys.executable, "-c", FORKS_AND_OUTLIVES_MAIN, served.url, name]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert sorted(run.stdout.split()) == ["child", "first", "parent", "thread"], run.stderr
