"""Two real replicas share one account of an agent's limit."""

import pytest

from benchmarks import limits
from ctpsrl_client import Client
from tests.support import Server, eventually


@pytest.mark.slow
def test_replicas_hold_a_limit_through_shared_draws_retention_and_a_restart(postgres):
    url, world = postgres.new_database(), limits.WORLDS[0]
    with (
        Server(url) as first,
        Server(url) as second,
        Client(first.url) as one,
        Client(second.url) as other,
    ):
        one.problem("shop").put(**world.declaration())
        agents = [client.problem("shop").agent("live") for client in (one, other)]
        agents[0].put(limit=world.limit, max_staleness=0.2)
        used = limits.run(world, agents, batch=20, seed=0).used
        assert used == pytest.approx(1, abs=0.05)
        status = agents[1].get()["limit_status"]
        assert (status["decisions"], status["used"]) == (5000, pytest.approx(0.2 * used))

        agents[0].put(retention=0.001)
        eventually(lambda: not list(agents[0].decisions()))
        first.kill()
        first.start()
        assert agents[0].get()["limit_status"] == status
