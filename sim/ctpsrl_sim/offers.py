"""A domain with features: which offer suits a customer, from a log that flatters the coupon.

A hidden half of the customers are keen, and buy more whatever they are offered. The staff saw who
was keen, and mostly gave those the coupon. To the others they mostly gave what suits them.
"""

import contextlib
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl_client import Client, CtpsrlError, Problem, Sync
from ctpsrl_client.types import Question, Settings
from ctpsrl_sim.experiment import Run
from ctpsrl_sim.staging import stream

NAME = "offers"
ACTIONS = ["none", "coupon", "call"]
FEATURES: Any = {"age": "number", "spend": "number", "country": "category", "device": "category"}
EPISODES, LOGGED_LINES, BATCH = 2_000, 5_000, 20
BASE_CHANCE, SUITED_GAIN, KEEN_GAIN = 0.1, 0.3, 0.4
OPTIMUM = BASE_CHANCE + SUITED_GAIN + KEEN_GAIN / 2

WITHOUT_FEATURES = "default-no-features"
AGENTS: dict[str, Settings] = {
    WITHOUT_FEATURES: {"datasets": ["staff"]},
    "default-no-logs": {"datasets": []},
    "default": {"datasets": ["staff"]},
}

_HABIT_SHARE = 0.8
_AGE_UNKNOWN = 0.05


class Customers(NamedTuple):
    features: list[dict[str, Any]]
    suited: NDArray[np.int64]
    keen: NDArray[np.bool_]
    luck: NDArray[np.float64]

    def rewards(self, actions: NDArray[np.int64], among: slice = slice(None)) -> list[int]:
        gains = SUITED_GAIN * (actions == self.suited[among]) + KEEN_GAIN * self.keen[among]
        return [int(bought) for bought in self.luck[among] < BASE_CHANCE + gains]


def customers(count: int, generator: np.random.Generator) -> Customers:
    """A call suits those who spend 150 or more. Of the rest, a coupon suits those under 40 outside
    France, and no offer suits the others. The device says nothing. An unknown age is not young.
    """
    known = generator.random(count) >= _AGE_UNKNOWN
    age, spend = generator.integers(18, 76, count), generator.lognormal(4.5, 0.9, count).round(2)
    country = generator.choice(["DE", "FR", "US"], count)
    device = generator.choice(["laptop", "phone"], count)
    suited = np.where(spend >= 150, 2, known & (age < 40) & (country != "FR"))
    ages = [
        years if is_known else None for years, is_known in zip(age.tolist(), known, strict=True)
    ]
    rows = zip(ages, spend.tolist(), country.tolist(), device.tolist(), strict=True)
    features = [dict(zip(FEATURES, row, strict=True)) for row in rows]
    return Customers(features, suited, generator.random(count) < 0.5, generator.random(count))


def staff_log(seed: int = 0, lines: int = LOGGED_LINES) -> list[dict[str, Any]]:
    """As mappings of the features, `action` and `reward`."""
    generator = stream(seed, "log staff")
    met = customers(lines, generator)
    habit, at_random = np.where(met.keen, 1, met.suited), generator.integers(3, size=lines)
    actions = np.where(generator.random(lines) < _HABIT_SHARE, habit, at_random)
    return [
        {**features, "action": ACTIONS[action], "reward": reward}
        for features, action, reward in zip(
            met.features, actions, met.rewards(actions), strict=True
        )
    ]


def optimum(seeds: range) -> float:
    return OPTIMUM


def play(
    client: Client,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Every agent meets the same customers with the same luck, in a problem deleted afterwards."""
    met, runs = customers(episodes, stream(seed, "customers")), []
    for name, settings in agents.items():
        problem = client.problem(f"sim-{NAME}-{uuid.uuid4().hex}")
        try:
            features = {} if name == WITHOUT_FEATURES else FEATURES
            problem.put(actions=ACTIONS, reward={"values": [0, 1]}, features=features)
            if settings.get("datasets"):
                problem.upload(_only(features, staff_log(seed)), dataset="staff")
            seeded: Settings = {**settings, "seed": seed}
            problem.agent(name).put(**seeded)
            actions = _serve(problem, name, met, on_episode)
        finally:
            with contextlib.suppress(CtpsrlError):
                problem.delete()
        regret = SUITED_GAIN * (actions != met.suited)
        runs.append(Run(name, seed, regret, np.array(met.rewards(actions), np.float64)))
    return runs


def _only(features: Mapping[str, str], lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{name: line[name] for name in (*features, "action", "reward")} for line in lines]


def _serve(
    problem: Problem[Sync], name: str, met: Customers, on_episode: Callable[[], object]
) -> NDArray[np.int64]:
    agent, actions = problem.agent(name), np.empty(len(met.suited), np.int64)
    for first in range(0, len(actions), BATCH):
        # Waiting makes a run repeatable. An application has no need to.
        while agent.get()["fitting"]:
            time.sleep(0.05)
        batch = slice(first, first + BATCH)
        questions: list[Question] = [
            {"episode": number, "features": {} if name == WITHOUT_FEATURES else features}
            for number, features in enumerate(met.features[batch], first)
        ]
        actions[batch] = [each["action_index"] for each in agent.decide_batch(questions)]
        rewards = enumerate(met.rewards(actions[batch], batch), first)
        agent.record([{"episode": number, "reward": reward} for number, reward in rewards])
        for _ in questions:
            on_episode()
    return actions
