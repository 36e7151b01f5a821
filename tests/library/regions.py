"""Two worlds in which the best of three actions depends on the features, and changes to refit for.

In the smooth one the rewards vary gradually, and in the stepwise one they jump.
"""

import itertools
import time

import numpy as np

ACTIONS = ["mail", "call", "visit"]
FEATURES = {"tenure": "number", "spend": "number", "noise": "number", "plan": "category"}
# Rechecks ignore the model, and would go on throughout a measurement that reports no outcome.
SETTINGS = {"seed": 1, "doubt": 0}
DECLARATION = {
    "observations": ["web"],
    "actions": ACTIONS,
    "reward": {"min": 0, "max": 1},
    "features": FEATURES,
}


def smooth(tenure, spend, plan):
    angle = np.pi * (tenure / 60 + 0.5 * (plan == "pro")) + 0.3 * np.log(spend)
    return 0.45 + 0.35 * np.cos(angle[:, None] + 2 * np.pi / 3 * np.arange(3))


def stepwise(tenure, spend, plan):
    best = np.where(plan == "free", tenure > 24, np.where(spend > 30, 2, plan == "team"))
    return 0.2 + 0.5 * (best[:, None] == np.arange(3))


class World:
    def __init__(self, chances, seed=0, tested=1_000):
        self.tested = tested
        self.chances, self.generator = chances, np.random.default_rng(seed)
        self.ids, self.has_score = (f"{seed}-{n}" for n in itertools.count()), False

    def customers(self, size, generator):
        """Return the customers' features, and each action's chance of success with them."""
        columns = {
            "tenure": generator.uniform(0, 60, size),
            "spend": generator.lognormal(3.2, 0.7, size),
            "plan": generator.choice(["free", "pro", "team"], size, p=[0.5, 0.3, 0.2]),
        }
        chances = self.chances(**columns)
        for name in ["noise", *["score"] * self.has_score]:
            columns[name] = generator.normal(size=size)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows], chances

    def log(self, size, skill=0.6):
        """Return the rows of staff who know the best action this often, and otherwise guess."""
        features, chances = self.customers(size, self.generator)
        guesses = self.generator.integers(3, size=size)
        taken = np.where(self.generator.random(size) < skill, chances.argmax(axis=1), guesses)
        return [
            self._request(each) | {"action": ACTIONS[action], "reward": reward}
            for each, action, reward in zip(features, taken, self._pay(chances, taken), strict=True)
        ]

    def play(self, agent, outcomes, batch=100):
        for _ in range(outcomes // batch):
            features, chances = self.customers(batch, self.generator)
            decided = fitted(agent).decide_batch(list(map(self._request, features)))
            rewards = self._pay(chances, [ACTIONS.index(each["action"]) for each in decided])
            pairs = zip(decided, rewards, strict=True)
            agent.record([{"episode": d["episode"], "reward": reward} for d, reward in pairs])

    def accuracy(self, agent):
        """Return the share of best actions among those served to the same customers."""
        features, chances = self.customers(self.tested, np.random.default_rng(99))
        decided = fitted(agent).decide_batch(list(map(self._request, features)))
        return np.mean(
            [ACTIONS.index(each["action"]) for each in decided] == chances.argmax(axis=1)
        )

    def _request(self, features):
        request = {"episode": next(self.ids), "observation": "web", "features": features}
        return request | {"allowed": ACTIONS}

    def _pay(self, chances, taken):
        won = self.generator.random(len(chances)) < chances[np.arange(len(chances)), taken]
        return won.astype(int).tolist()


def fitted(agent):
    deadline = time.monotonic() + 120
    while agent.get()["fitting"]:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return agent


def upload(problem, rows, dataset):
    problem.upload([{k: v for k, v in r.items() if k != "allowed"} for r in rows], dataset=dataset)


def upload_a_row(world, problem, agent):
    upload(problem, world.log(1), "one")


def erase_a_customer(world, problem, agent):
    upload(problem, rows := world.log(20), "few")
    fitted(agent)
    problem.erase(episodes=[rows[0]["episode"]])


def withdraw_a_log(world, problem, agent):
    upload(problem, world.log(300, skill=0), "mistake")
    fitted(agent)
    problem.delete_dataset("mistake")


def append_an_action(world, problem, agent):
    problem.put(actions=[*ACTIONS, "gift"])


def append_an_observation(world, problem, agent):
    problem.put(observations=["web", "app"])


def append_a_feature(world, problem, agent):
    """The feature enters the model only at a later refit, once outcomes have it."""
    problem.put(features=FEATURES | {"score": "number"})
    world.has_score = True
    world.play(agent, 200)


def widen_the_range(world, problem, agent):
    problem.put(reward={"min": -2, "max": 3})


def double_the_outcomes(world, problem, agent):
    world.play(agent, 2_000, batch=500)


CHANGES = [
    upload_a_row,
    erase_a_customer,
    withdraw_a_log,
    append_an_action,
    append_an_observation,
    widen_the_range,
    double_the_outcomes,
    append_a_feature,
]


def assert_no_change_forgets(world, problem, agent, changes=CHANGES):
    for change in changes:
        before = world.accuracy(agent)
        change(world, problem, agent)
        after = world.accuracy(agent)
        print(f"{world.chances.__name__}, {change.__name__}: {before:.3f} to {after:.3f}")
        assert before > 0.7
        assert after > before - 0.03, change.__name__
