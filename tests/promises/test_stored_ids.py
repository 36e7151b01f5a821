"""Ids that 0.2.0 stored as they were sent keep their arms, get their outcomes and can be erased."""

import uuid

import pytest

from ctpsrl_client import Client
from tests.behaviour.test_launch_controls import arms_of
from tests.promises.releases import check_out
from tests.support import Server

pytestmark = pytest.mark.slow

UUIDS = [str(uuid.UUID(int=k * 0xABCDEF123456789)) for k in range(1, 21)]
CANONICAL = [*map(str, range(1000, 1020)), *UUIDS]
AS_SENT = [*(f"{number}.0" for number in range(1000, 1020)), *map(str.upper, UUIDS)]


def test_units_keep_their_arms_and_stay_erasable(database_url):
    with check_out("0.2.0").start_server(database_url) as server, server.client() as http:
        shop = {
            "observations": ["new"],
            "actions": ["none", "coupon"],
            "reward": {"values": [0, 1]},
        }
        http.put("/v1/problems/p", json=shop).raise_for_status()
        http.put("/v1/problems/p/agents/web", json={"traffic": 0.5}).raise_for_status()
        visits = [{"episode": each, "unit": each, "baseline": "none"} for each in AS_SENT]
        decided = http.post("/v1/problems/p/agents/web/decisions/batch", json=visits).json()
        rows = [{"episode": each, "action": "none", "reward": 1} for each in AS_SENT]
        http.post("/v1/problems/p/logs?dataset=d", json=rows).raise_for_status()
    arms = [each["arm"] == "agent" for each in decided["results"]]

    with Server(database_url) as server, Client(server.url) as client:
        agent = (problem := client.problem("p")).agent("web")
        outcomes = agent.record([{"episode": each, "reward": 1} for each in CANONICAL])
        assert {each["status"] for each in outcomes} == {"recorded"}
        for units in (AS_SENT, CANONICAL):
            assert arms_of(agent, units).tolist() == arms
        assert problem.erase(units=CANONICAL) == {"decisions": 120, "lines": 40}
        assert {each["unit"] for each in agent.decisions()} == {None}
