"""A caller's request goes on when the service is frozen or gone."""

import asyncio
import signal

import pytest

from ctpsrl_client import AsyncClient, Client, RefusedError, UnavailableError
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

    with Client(server.url, retries=0, fallback_after=0.05) as client:
        agent = client.problem("p").agent("a")
        assert agent.episode().act(baseline="none") == "none"
        with pytest.raises(UnavailableError):
            agent.episode().act()
