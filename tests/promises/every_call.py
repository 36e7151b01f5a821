"""A program written for the first release's client. It makes every call, sync and async.

Each answer must be of the type that the client declares. It prints the calls that it made.
"""

import asyncio
import gzip
import inspect
import sys
from pathlib import Path
from typing import get_type_hints

from pydantic import TypeAdapter

from ctpsrl_client import AsyncClient, Client, RefusedError, RejectedError

LINES = [{"observation": "new", "action": "coupon", "reward": 1, "count": 500}]
CSV = b"id,who,offer,reward\n" + b"".join(b"%d,new,none,0\n" % each for each in range(500))
made = set()


async def done(method, *arguments, **options):
    answer = method(*arguments, **options)
    answer = await answer if inspect.isawaitable(answer) else answer
    made.add(f"{type(method.__self__).__name__.removeprefix('Async')}.{method.__name__}")
    declared = inspect.signature(method).return_annotation.__args__[-1]
    check_type(answer, declared)
    return answer


def check_type(answer, declared):
    """pydantic wants its own `TypedDict` before Python 3.12."""
    if hasattr(declared, "__required_keys__"):
        assert declared.__required_keys__ <= answer.keys(), (declared, answer)
        for key, inner in get_type_hints(declared).items():
            if key in answer:
                check_type(answer[key], inner)
    elif "ctpsrl_client" not in repr(declared):
        TypeAdapter(declared).validate_python(answer, strict=True)
    elif isinstance(answer, list | dict) and getattr(declared, "__origin__", None) in (list, dict):
        for each in answer.values() if isinstance(answer, dict) else answer:
            check_type(each, declared.__args__[-1])
    elif answer is not None:
        check_type(answer, declared.__args__[0])


async def refusal(kind, method, *arguments):
    try:
        await done(method, *arguments)
    except kind as error:
        return error
    raise AssertionError(f"{method.__name__} was not refused")


async def use_logs(problem):
    Path("log.csv.gz").write_bytes(gzip.compress(CSV))
    options = {"columns": {"episode": "id", "observation": ["who"], "action": "offer"}}
    options |= {"dataset": "staff", "last_row": "terminated", "empty_labels": "skip"}
    first = await done(problem.upload, "log.csv.gz", **options)
    assert (first["rows"], first["duplicate"]) == (500, False)
    assert (await done(problem.upload, Path("log.csv.gz"), **options))["duplicate"]
    for _ in range(2):
        last = await done(problem.upload, LINES, dataset="rule")
        assert not last["duplicate"]
    await done(problem.withdraw, last["upload"])
    assert [each["rows"] for each in await done(problem.uploads)] == [500, 500]
    assert not (await done(problem.put_dataset, "spare", confounded=False))["confounded"]
    await done(problem.delete_dataset, "spare")
    assert {each["name"] for each in await done(problem.datasets)} == {"rule", "staff"}
    assert len((await done(problem.export_logs, "out.csv")).read_text().splitlines()) == 502

    bounds = await done(problem.bounds, confidence=0, observations="new")
    assert [each["reward"]["upper"] for each in bounds["items"]] == [0, 1]
    [item] = (await done(problem.report, observations=["new"], step=1))["items"]
    assert (item["safe_action"], item["decided"]) == ("coupon", True)
    value = await done(problem.evaluate, {"new": "coupon", "back": "none"}, datasets="rule")
    assert value["items"][0]["lower"] > 0.9


async def use_agent(problem):
    agent = problem.agent("live")
    await done(agent.put, seed=1, guard=False, doubt=0)
    episode = agent.episode()
    assert await done(episode.act, "new", allowed=["none"]) == "none"
    assert await done(episode.record, 0, "new") == "recorded"
    assert (await done(episode.decide, "new"))["action"] == "coupon"
    assert await done(episode.record, 1, terminated=True) == "recorded"
    await done(agent.decide, "back", episode=7, step=0)
    [again] = await done(agent.decide_batch, [{"episode": 7, "step": 0, "observation": "back"}])
    assert again["replayed"]
    await done(agent.record, [{"episode": 7, "step": 0, "reward": 1, "truncated": True}])
    assert (await refusal(RefusedError, agent.episode().act, "old")).code == "unknown_observation"
    assert (await refusal(RejectedError, agent.record, [{"episode": "never", "step": 0}])).rejected

    assert (await done(agent.get))["counts"]["learned"] == 3
    assert len((await done(agent.policy, draws=10))["items"]) == 2
    assert [each["reward"] for each in await done(agent.decisions, episode=episode.id)] == [0, 1]
    assert len((await done(agent.export_decisions, "trail.ndjson")).read_text().splitlines()) == 3
    assert [each["name"] for each in await done(problem.agents)] == ["live"]
    await done(agent.delete)


async def use(client, name):
    problem = client.problem(name)
    labels = {"observations": ["new", "back"], "actions": ["none", "coupon"]}
    declared = await done(problem.put, **labels, horizon=2, reward={"values": [0, 1]})
    assert await done(problem.get) == declared
    assert declared in await done(client.problems)
    await use_logs(problem)
    await use_agent(problem)
    await done(problem.delete)


async def main(url, name):
    with Client(url, timeout=120) as client:
        await use(client, name)
    async with AsyncClient(url, timeout=120) as client:
        await use(client, name)
    print(*sorted(made))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
