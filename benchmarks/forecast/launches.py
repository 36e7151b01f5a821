"""Forecast a launch, and then play it with a real agent."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import softmax

import ctpsrl
from benchmarks.forecast.worlds import Family
from ctpsrl.jit import Floats, Integers
from ctpsrl_client import types

DAYS, BATCH = 90, 100
REWARDS: dict[str, dict[str, Any]] = {
    "binary": {"values": [0, 1]},
    "amount": {"min": 0, "max": 100},
    "stars": {"values": [1, 2, 3, 4, 5]},
}
SCALES = {"binary": 1, "amount": 50, "stars": 4}


class Outcome(NamedTuple):
    forecast: types.Forecast
    seconds: float
    day: float
    verdict: str
    gain: float
    cost: float


class World:
    def __init__(self, family: Family, seed: int) -> None:
        self.family, self.generator = family, np.random.default_rng([seed, *family.name.encode()])
        generator, observations = self.generator, family.observations
        self.means = family.draw(generator, observations, family.actions)
        self.mix = generator.dirichlet(np.full(max(observations, 1), 3))
        # The hidden trait multiplies the mean by 1 plus or minus this.
        self.strength = generator.uniform(0.1, 0.5)
        self.habits, self.leanings = generator.normal(0, 0.6, (2, family.actions))
        self.actions = np.array([f"a{k}" for k in range(family.actions)])

    def customers(self, count: int) -> tuple[Floats, Integers, Integers | None]:
        """Return contexts, hidden traits and, if customers return, their ids."""
        family, generator = self.family, self.generator
        contexts = generator.normal(size=(count, 3))
        if family.observations:
            contexts[:, 0] = generator.choice(family.observations, count, p=self.mix)
        ids = generator.integers(family.units or 2, size=count)
        return contexts, 2 * (ids % 2) - 1, ids if family.units else None

    def staff(self, traits: Integers) -> Integers:
        chances = softmax(self.habits + np.outer(traits, self.leanings), axis=1)
        return np.asarray((chances.cumsum(1) < self.generator.random((len(traits), 1))).sum(1))

    def rewards(self, contexts: Floats, traits: Integers, actions: Integers) -> Floats:
        means = self.means(contexts)[np.arange(len(actions)), actions]
        chances, generator = (means * (1 + self.strength * traits)).clip(0, 1), self.generator
        if self.family.reward == "stars":
            return 1.0 + generator.binomial(4, chances)
        amounts = 100 * generator.beta(2, 2, len(means)) if self.family.reward == "amount" else 1.0
        return np.asarray(amounts * (generator.random(len(means)) < chances))

    def columns(self, contexts: Floats) -> dict[str, Any]:
        if self.family.observations:
            return {"observation": [f"o{k:.0f}" for k in contexts[:, 0]]}
        return {f"x{k}": contexts[:, k] for k in range(3)}

    def problem(self) -> ctpsrl.Problem:
        family = self.family
        kinds: dict[str, Any] = {"features": {f"x{k}": "number" for k in range(3)}}
        if family.observations:
            kinds = {"observations": [f"o{k}" for k in range(family.observations)]}
        reward, labels = REWARDS[family.reward], self.actions.tolist()
        problem = ctpsrl.Problem(actions=labels, reward=reward, **kinds, **family.declaration)
        if family.log:
            contexts, traits, _ = self.customers(family.rows)
            at_random = self.generator.integers(family.actions, size=family.rows)
            taken = self.staff(traits) if family.log == "confounded" else at_random
            rows = {"action": self.actions[taken], "reward": self.rewards(contexts, traits, taken)}
            problem.put_dataset("log", confounded=family.log == "confounded")
            problem.upload(pa.table(self.columns(contexts) | rows), dataset="log")
        return problem

    def play(self, agent: ctpsrl.Agent, count: int) -> Floats:
        """Serve some episodes, and return the agent's gain and its cost of exploring in them."""
        family, totals = self.family, np.zeros(2)
        sign = -1 if family.declaration.get("goal") == "min" else 1
        costs = np.array([family.declaration.get("costs", {}).get(a, 0) for a in self.actions])
        for start in range(0, count, BATCH):
            contexts, traits, ids = self.customers(size := min(BATCH, count - start))
            usual = self.staff(traits) if family.has_staff else np.zeros(size, int)
            columns = self.columns(contexts) | {"baseline": self.actions[usual]}
            columns |= {} if ids is None else {"unit": ids.astype(str)}
            decisions = agent.decide_batch(pa.table(columns))
            taken = np.array([each["action_index"] for each in decisions])
            rewards = zip(decisions, self.rewards(contexts, traits, taken).tolist(), strict=True)
            agent.record([{"episode": each["episode"], "reward": r} for each, r in rewards])
            means = sign * SCALES[family.reward] * self.means(contexts)
            merits, rows = means - costs, np.arange(size)
            of_staff = (
                merits[rows, usual] + means[rows, usual] * self.strength * traits * family.has_staff
            )
            is_agent = np.array([each["arm"] == "agent" for each in decisions])
            served = merits[rows, taken]
            totals += (served - of_staff) @ is_agent, (merits.max(axis=1) - served) @ is_agent
        return totals


def launch(family: Family, seed: int) -> Outcome:
    world = World(family, seed)
    agent = world.problem().agent("live", seed=seed, traffic=0, **family.settings)
    if not family.has_staff:
        agent.put(default_action="a0")
    world.play(agent, family.shadow)
    agent.put(traffic=family.traffic)
    world.play(agent, family.head_start * family.per_day)
    started = time.process_time()
    forecast = agent.forecast(per_day=family.per_day)
    seconds, totals, first = time.process_time() - started, np.zeros(2), agent.lift()["verdict"]
    for day in range(1, DAYS + 1):
        totals += world.play(agent, family.per_day)
        if first == "open" and (verdict := agent.lift()["verdict"]) != "open":
            return Outcome(forecast, seconds, day, verdict, *totals)
    return Outcome(forecast, seconds, math.inf if first == "open" else 0, first, *totals)
