"""What the tests of a launch do again and again."""

import numpy as np
import pytest

from ctpsrl_client import RefusedError, RejectedError
from tests.support import eventually

COIN = {"values": [0, 1]}


def agent_of(problem, name="a", **settings):
    (agent := problem.agent(name)).put(**{"seed": 1} | settings)
    return fitted(agent)


def fitted(agent):
    eventually(lambda: not agent.get()["fitting"])
    return agent


def teach(agent, action, rewards, **fields):
    """Returns the episodes."""
    served = agent.decide_batch([{"allowed": [action], **fields}] * len(rewards))
    episodes = [each["episode"] for each in served]
    agent.record([{"episode": e, "reward": r} for e, r in zip(episodes, rewards, strict=True)])
    return episodes


def play(agent, rates, batches, seed, size=100, **fields):
    """Returns the indices of the actions served."""
    generator, actions = np.random.default_rng(seed), []
    for _ in range(batches):
        served = fitted(agent).decide_batch([fields] * size)
        actions += [each["action_index"] for each in served]
        paid = generator.random(size) < np.array(rates)[actions[-size:]]
        told = zip(served, paid.tolist(), strict=True)
        agent.record([{"episode": each["episode"], "reward": int(r)} for each, r in told])
    return np.array(actions)


def values(agent, **asked):
    return [each["value"] for each in agent.policy(draws=1000, **asked)["items"][0]["actions"]]


def code_of(call, *arguments, **options):
    with pytest.raises((RefusedError, RejectedError)) as refused:
        call(*arguments, **options)
    if isinstance(refused.value, RejectedError):
        return refused.value.results[0]["error"]["code"]
    return refused.value.code


def status(agent, **transition):
    return agent.record([transition])[0]["status"]
