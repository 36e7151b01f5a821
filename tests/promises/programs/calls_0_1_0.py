"""A program written for the client of version 0.1.0, which makes every call."""

import gzip
import json
import sys
from pathlib import Path

from ctpsrl_client import RefusedError, RejectedError
from tests.promises.programs.recorder import raised, record_both_clients

LINES = [{"observation": "new", "action": "coupon", "reward": 1, "count": 500}]
CSV = b"id,who,offer,reward\n" + b"".join(b"%d,new,none,0\n" % each for each in range(500))


def use_logs(problem):
    Path("log.csv.gz").write_bytes(gzip.compress(CSV))
    options = {"columns": {"episode": "id", "observation": ["who"], "action": "offer"}}
    options |= {"dataset": "staff", "last_row": "terminated", "empty_labels": "skip"}
    first = problem.upload("log.csv.gz", **options)
    assert (first["rows"], first["duplicate"]) == (500, False)
    assert problem.upload(Path("log.csv.gz"), **options)["duplicate"]
    for _ in range(2):
        last = problem.upload(LINES, dataset="rule")
        assert not last["duplicate"]
    problem.withdraw(last["upload"])
    assert [each["rows"] for each in problem.uploads()] == [500, 500]
    assert not problem.put_dataset("spare", confounded=False)["confounded"]
    problem.delete_dataset("spare")
    assert {each["name"] for each in problem.datasets()} == {"rule", "staff"}
    assert len(problem.export_logs("out.csv").read_text().splitlines()) == 502

    bounds = problem.bounds(confidence=0, observations="new")
    assert [each["reward"]["upper"] for each in bounds["items"]] == [0, 1]
    [item] = problem.report(observations=["new"], step=1)["items"]
    assert (item["safe_action"], item["decided"]) == ("coupon", True)
    value = problem.evaluate({"new": "coupon", "back": "none"}, datasets="rule")
    assert value["items"][0]["lower"] > 0.9


def use_agent(problem):
    agent = problem.agent("live")
    agent.put(seed=1, guard=False, doubt=0)
    episode = agent.episode()
    assert episode.act("new", allowed=["none"]) == "none"
    assert episode.record(0, "new") == "recorded"
    assert episode.decide("new")["action"] == "coupon"
    assert episode.record(1, terminated=True) == "recorded"
    agent.decide("back", episode=7, step=0)
    [again] = agent.decide_batch([{"episode": 7, "step": 0, "observation": "back"}])
    assert again["replayed"]
    agent.record([{"episode": 7, "step": 0, "reward": 1, "truncated": True}])
    assert raised(RefusedError, agent.episode().act, "old").code == "unknown_observation"
    assert raised(RejectedError, agent.record, [{"episode": "never", "step": 0}]).rejected

    assert agent.get()["counts"]["learned"] == 3
    assert len(agent.policy(draws=10)["items"]) == 2
    assert [each["reward"] for each in agent.decisions(episode=episode.id)] == [0, 1]
    assert len(agent.export_decisions("trail.ndjson").read_text().splitlines()) == 3
    assert [each["name"] for each in problem.agents()] == ["live"]
    agent.delete()


def use(client, name):
    problem = client.problem(name)
    labels = {"observations": ["new", "back"], "actions": ["none", "coupon"]}
    declared = problem.put(**labels, horizon=2, reward={"values": [0, 1]})
    assert problem.get() == declared
    assert declared in client.problems()
    use_logs(problem)
    use_agent(problem)
    problem.delete()


if __name__ == "__main__":
    print(json.dumps(record_both_clients(use, *sys.argv[1:])))
