"""Rewards by unit, and what is stored about a unit."""

import httpx
import pytest
import sqlalchemy as sa

from ctpsrl.storage.sql import tables
from ctpsrl_client import Client, RejectedError
from tests.launch.serving import COIN
from tests.support import eventually
from tests.support.calls import select


def test_a_retried_reward_does_not_go_to_the_units_next_decision(service_url, name):
    class LosesOneAnswer(httpx.HTTPTransport):
        lost = False

        def handle_request(self, request):
            response = super().handle_request(request)
            if request.url.path.endswith("/transitions") and not self.lost:
                self.lost = True
                response.close()
                agent.decide(episode="second", unit="ann")
                raise httpx.ReadError("lost")
            return response

    with Client(service_url, transport=LosesOneAnswer()) as client:
        client.problem(name).put(actions=["a", "b"], reward=COIN)
        agent = client.problem(name).agent("a")
        agent.put()
        agent.decide(episode="first", unit="ann")
        with pytest.raises(RejectedError) as caught:
            agent.record([{"unit": "stranger", "reward": 1}, {"unit": "ann", "reward": 1}])
        assert [each["status"] for each in caught.value.results] == ["rejected", "duplicate"]
        assert [each["reward"] for each in agent.decisions()] == [1, None]


def test_no_units_totals_outlast_retention(server, name):
    own = sa.select(tables.unit_totals.c.unit).select_from(
        tables.unit_totals.join(tables.agents).join(tables.problems)
    )
    own = own.where(tables.problems.c.name == name, tables.unit_totals.c.unit >= 0)
    with Client(server.url) as client:
        client.problem(name).put(actions=["a", "b"], reward=COIN)
        agent = client.problem(name).agent("a")
        agent.put(traffic=0.5, default_action="a")
        served = agent.decide_batch([{"unit": n % 20} for n in range(60)])
        agent.record([{"episode": each["episode"], "reward": 1} for each in served])
        before = agent.lift()
        assert len(select(server.database_url, own)) == 20
        agent.put(retention=0.01)
        eventually(lambda: not agent.decisions())
        assert (select(server.database_url, own), agent.lift()) == ([], before)
