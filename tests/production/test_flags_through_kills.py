"""A flag's decision is made once, although the server is killed while it is being evaluated."""

from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support import eventually
from tests.support.calls import ProblemCalls


def test_retries_across_a_kill_get_the_one_stored_decision(spare_server, name):
    seen = []

    def evaluate(unit):
        def attempt():
            try:
                response = agent.evaluate(unit)
            except httpx.TransportError:
                return None
            return response.is_success and response.json()

        found = eventually(attempt)
        seen.append((str(unit), found["value"], found["metadata"]["episode"]))

    with spare_server.client() as http, ThreadPoolExecutor(8) as pool:
        agent = ProblemCalls.declare(http, name).agent()
        evaluations = pool.map(evaluate, sorted([*range(100)] * 3))
        eventually(lambda: len(seen) >= 30)
        spare_server.restart()
        list(evaluations)
        list(pool.map(evaluate, range(100)))
        stored = [(each["unit"], each["action"], each["episode"]) for each in agent.trail()]
    assert len(stored) == 100
    assert set(seen) == set(stored)
