"""A domain with features, in which the log overstates the effect of a coupon.

Half of the customers are keen, and buy more often whatever they are offered. The log does not
record who is keen. The staff could tell, and mostly gave the coupon to keen customers and the most
suitable offer to the others.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl_client import Agent, Client, Sync
from ctpsrl_client.types import Question, Settings
from ctpsrl_sim.experiment import Run
from ctpsrl_sim.problems import declared_problem, random_stream, seeded_agent, wait_for_fit

NAME = "offers"
ACTIONS = ["none", "coupon", "call"]
FEATURES: Any = {"age": "number", "spend": "number", "country": "category", "device": "category"}
EPISODES, LOGGED_ROWS, BATCH = 2_000, 5_000, 20
BASE_RATE, SUITED_GAIN, KEEN_GAIN = 0.1, 0.3, 0.4
OPTIMUM = BASE_RATE + SUITED_GAIN + KEEN_GAIN / 2

WITHOUT_FEATURES = "default-no-features"
AGENTS: dict[str, Settings] = {
    WITHOUT_FEATURES: {"datasets": ["staff"]},
    "default-no-logs": {"datasets": []},
    "default": {"datasets": ["staff"]},
}

_HABIT_SHARE = 0.8
_AGE_UNKNOWN = 0.05


class Customers(NamedTuple):
    """Simulated customers. `suited` is the best action, and `noise` decides whether each buys."""

    features: list[dict[str, Any]]
    suited: NDArray[np.int64]
    keen: NDArray[np.bool_]
    noise: NDArray[np.float64]

    def rewards(self, actions: NDArray[np.int64], batch: slice = slice(None)) -> list[int]:
        """Return the rewards of a batch of the customers for the given actions."""
        gains = SUITED_GAIN * (actions == self.suited[batch]) + KEEN_GAIN * self.keen[batch]
        return [int(bought) for bought in self.noise[batch] < BASE_RATE + gains]


def draw_customers(count: int, generator: np.random.Generator) -> Customers:
    """Draw customers, with the offer that suits each of them.

    A call suits those who spend 150 or more. Among the rest, a coupon suits those who are known to
    be under 40 and live outside France, and no offer suits the others. The device has no effect.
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


def staff_log(seed: int = 0, lines: int = LOGGED_ROWS) -> list[dict[str, Any]]:
    """Return `lines` rows of the staff's log, each with the features, `action` and `reward`."""
    generator = random_stream(seed, "log staff")
    population = draw_customers(lines, generator)
    habit, at_random = (
        np.where(population.keen, 1, population.suited),
        generator.integers(3, size=lines),
    )
    actions = np.where(generator.random(lines) < _HABIT_SHARE, habit, at_random)
    return [
        {**features, "action": ACTIONS[action], "reward": reward}
        for features, action, reward in zip(
            population.features, actions, population.rewards(actions), strict=True
        )
    ]


def optimum(episodes: int, seeds: range) -> float:
    """Return the best policy's mean reward, which is the same for every seed."""
    return OPTIMUM


def play(
    client: Client,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Run each agent on the same customers and random numbers, in a temporary problem."""
    population, runs = draw_customers(episodes, random_stream(seed, "customers")), []
    for name, settings in agents.items():
        features = {} if name == WITHOUT_FEATURES else FEATURES
        declaration: Any = {"actions": ACTIONS, "reward": {"values": [0, 1]}, "features": features}
        with declared_problem(client, NAME, declaration) as problem:
            if settings.get("datasets"):
                problem.upload(_select_columns(features, staff_log(seed)), dataset="staff")
            actions = _serve(seeded_agent(problem, name, settings, seed), population, on_episode)
        regret = SUITED_GAIN * (actions != population.suited)
        runs.append(Run(name, seed, regret, np.array(population.rewards(actions), np.float64)))
    return runs


def _select_columns(
    features: Mapping[str, str], rows: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    return [{name: row[name] for name in (*features, "action", "reward")} for row in rows]


def _serve(
    agent: Agent[Sync], population: Customers, on_episode: Callable[[], object]
) -> NDArray[np.int64]:
    actions = np.empty(len(population.suited), np.int64)
    for first in range(0, len(actions), BATCH):
        wait_for_fit(agent)
        batch = slice(first, first + BATCH)
        requests: list[Question] = [
            {"episode": number, "features": {} if agent.name == WITHOUT_FEATURES else features}
            for number, features in enumerate(population.features[batch], first)
        ]
        actions[batch] = [each["action_index"] for each in agent.decide_batch(requests)]
        rewards = enumerate(population.rewards(actions[batch], batch), first)
        agent.record([{"episode": number, "reward": reward} for number, reward in rewards])
        for _ in requests:
            on_episode()
    return actions
