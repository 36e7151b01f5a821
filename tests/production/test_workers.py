"""A real server's long work runs in worker processes, which can be killed at any time."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctpsrl import Problem
from ctpsrl_client import Client, UnavailableError
from tests.support import Server, eventually
from tests.support.processes import descendants, is_running

LOG = [{"action": n % 2, "reward": n % 3 // 2, "age": n % 50} for n in range(500)]


@pytest.mark.slow
def test_killing_a_worker_or_the_server_loses_nothing_and_leaves_no_process(database_url):
    with Server(database_url) as server, Client(server.url, retries=0) as client:
        problem = client.problem("p")
        problem.put(actions=2, reward={"values": [0, 1]}, features={"age": "number"})
        assert len(descendants(server.process.pid)) == 1, "Only the launcher starts eagerly."
        problem.upload(LOG[:100], dataset="first")

        def kill_during(work):
            _, worker = descendants(server.process.pid)
            os.kill(worker, signal.SIGSTOP)
            with ThreadPoolExecutor(1) as pool:
                call = pool.submit(work)
                # The request waits for the stopped worker, and the server goes on answering.
                with pytest.raises(TimeoutError):
                    call.result(2)
                assert problem.get()
                os.kill(worker, signal.SIGKILL)
            return call.result()

        with pytest.raises(UnavailableError, match="was killed"):
            kill_during(lambda: problem.upload(LOG[100:], dataset="second"))
        assert problem.upload(LOG[100:], dataset="second")["rows"] == 400

        def fit():
            (agent := problem.agent("a")).put()
            return eventually(lambda: not agent.get()["fitting"])

        assert kill_during(fit)
        children = descendants(server.process.pid)
        # The SQLite claim must be free at once, whatever the old server's children are doing.
        server.restart()
        eventually(lambda: not any(map(is_running, children)))
        assert not problem.agent("a").get()["fitting"]


def test_policies_drawn_in_a_worker_are_those_that_the_library_draws(tmp_path):
    shape = {"observations": 200, "actions": 5, "horizon": 5, "reward": {"values": [0, 1]}}
    requests = [{"observation": n, "step": 0, "episode": f"e{n}"} for n in range(200)]

    def actions(agent):
        batches = (agent.decide_batch(requests[start : start + 100]) for start in (0, 100))
        return [decision["action"] for batch in batches for decision in batch]

    with Server(f"sqlite:///{tmp_path / 'a.db'}") as server, Client(server.url) as client:
        client.problem("p").put(**shape)
        (agent := client.problem("p").agent("a")).put(seed=1)
        assert actions(agent) == actions(Problem(**shape).agent(seed=1))
        assert len(descendants(server.process.pid)) == 2
