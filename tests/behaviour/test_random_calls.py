"""Seeded random sequences of calls get the same answers from the library and from the service."""

import json
import random
import re
from functools import partial

import pytest

import ctpsrl
from ctpsrl_client import Client
from tests.library.traffic import timeless

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DATASETS = ["staff", "trial"]


class Calls:
    """Each method returns a call, drawn at random, as a function of a problem and its agent."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.observations, self.actions = ["o0", "o1"], ["a0", "a1", "a2"]
        self.horizon, self.top = self.random.choice([1, 1, 3]), self.random.choice([None, 4])
        self.episodes = []

    def declaration(self):
        reward = {"min": 0, "max": self.top} if self.top else {"values": [0, 1]}
        labels = {"observations": self.observations, "actions": self.actions}
        return {**labels, "horizon": self.horizon, "reward": reward}

    def draw(self):
        kinds = {self.decide: 6, self.record: 6, self.upload: 2, self.change_problem: 2}
        kinds |= {self.change_agent: 2, self.change_logs: 1, self.read: 3}
        return self.random.choices(list(kinds), list(kinds.values()))[0]()

    def reward(self):
        return self.random.randint(0, self.top or 1)

    def upload(self):
        pick = self.random.choice
        rows = [
            {
                "observation": pick(self.observations),
                "action": pick([*self.actions, "a0", "a0"]),
                "reward": self.reward(),
                "next_observation": pick(self.observations),
                "count": self.random.randint(1, 40),
            }
            for _ in range(12)
        ]
        dataset, key = pick(DATASETS), pick([None, None, "key"])
        return lambda problem, _: problem.upload(rows, dataset=dataset, idempotency_key=key)

    def change_problem(self):
        kind = self.random.choice(["observation", "action", "available", "returns", "range"])
        if kind == "observation":
            self.observations = [*self.observations, f"o{len(self.observations)}"]
        elif kind == "action":
            self.actions = [*self.actions, f"a{len(self.actions)}"]
        elif kind == "range" and self.top:
            self.top += 1
        change = self.declaration()
        if kind == "available":
            change["available"] = {self.observations[-1]: self.random.sample(self.actions, 2)}
        elif kind == "returns":
            most = (self.top or 1) * self.horizon
            change["returns"] = self.random.choice([None, {"min": 0, "max": most - 0.1}])
        return lambda problem, _: problem.put(**change)

    def change_agent(self):
        choices = {
            "mode": ["learn", "learn", "safe"],
            "traffic": [0, 0.5, 1],
            "confidence": [0, 0.9],
            "datasets": [None, ["staff"]],
            "retired": [[], ["a1"]],
        }
        setting = self.random.choice(list(choices))
        value = self.random.choice(choices[setting])
        return lambda _, agent: agent.put(**{setting: value})

    def change_logs(self):
        dataset, flag = self.random.choice(DATASETS), self.random.random() < 0.5
        return self.random.choice(
            [
                lambda problem, _: problem.put_dataset(dataset, confounded=flag),
                lambda problem, _: problem.put_dataset(dataset, gamma=2 if flag else None),
                lambda problem, _: problem.delete_dataset(dataset),
                lambda problem, _: [problem.withdraw(u["upload"]) for u in problem.uploads()[-1:]],
            ]
        )

    def step(self, is_new):
        if is_new or not self.episodes:
            self.episodes.append(f"e{len(self.episodes)}")
            return {"episode": self.episodes[-1], "step": 0}
        episode = self.random.choice(self.episodes[-12:])
        return {"episode": episode, "step": self.random.choice([0, *range(self.horizon)])}

    def decide(self):
        requests = [
            self.step(is_new=self.random.random() < 0.7)
            | {"observation": self.random.choice(self.observations), "baseline": "a0"}
            | self.random.choice([{}, {}, {"allowed": ["a0", "a2"]}, {"unit": f"u{n}"}])
            for n in range(self.random.randint(1, 8))
        ]
        return lambda _, agent: agent.decide_batch(requests)

    def record(self):
        transitions = [
            self.step(is_new=False)
            | {"reward": self.reward(), "next_observation": self.random.choice(self.observations)}
            | self.random.choice([{}, {}, {}, {"correction": 1}])
            for _ in range(self.random.randint(1, 8))
        ]
        return lambda _, agent: agent.record(transitions)

    def read(self):
        return self.random.choice(
            [
                lambda problem, _: problem.bounds(),
                lambda problem, _: problem.report(),
                lambda problem, _: problem.compare("a0", "a2", gamma=1.5),
                lambda problem, _: problem.datasets(),
                lambda _, agent: agent.get(),
                lambda _, agent: agent.lift(),
                lambda _, agent: agent.policy(draws=5),
            ]
        )


def outcome(call):
    """The answer or the error, without times and without numbers that all problems share."""
    try:
        answer = call()
    except ctpsrl.RejectedError as error:
        answer = error.results
    except ctpsrl.RefusedError as error:
        answer = [error.status, error.code]
    text = re.sub(r'"\d{4}-\d\d-\d\dT[^"]*"', "0", json.dumps(timeless(answer)))
    return json.loads(re.sub(r'([Uu]pload |"upload": |uploads/|withdraw\()\d+', r"\g<1>0", text))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 4))]
)
def test_the_library_and_the_service_agree(server, name, seed):
    calls = Calls(seed)
    with Client(server.url) as client:
        remote = client.problem(name)
        remote.put(**calls.declaration())
        problems = [ctpsrl.Problem(name, **calls.declaration()), remote]
        pairs = [(problem, problem.agent("web")) for problem in problems]
        for _, agent in pairs:
            agent.put(seed=seed)
        sequence = [calls.draw() for _ in range(80)]
        for number, call in enumerate([*sequence, lambda _, agent: agent.decisions()]):
            ours, theirs = (outcome(partial(call, *pair)) for pair in pairs)
            assert ours == theirs, f"call {number}: {call.__qualname__}"
        assert len(pairs[0][1].decisions()) > 10
