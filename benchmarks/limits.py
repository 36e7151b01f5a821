"""Measure how closely a live agent holds its limit, and how well it spends it.

    python -m benchmarks.limits              every world, singly and in batches, in the library
    python -m benchmarks.limits --replicas   two replicas on one PostgreSQL

An agent starts with no logs. Its gain is the true expected net reward of its actions, less that of
always taking the first action. It is given as a share of the gain of the best policy under the
limit, which a linear programme finds for the same cases. `Random` gives the best single action to
as large a random share as the limit allows.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import ctpsrl
from benchmarks.measuring import new_database, print_header, print_row
from ctpsrl.jit import Floats
from ctpsrl_client import Client
from tests.support import Server, eventually

DECISIONS = 5_000
# Batches of this size come so far apart that a service can fit its model between them.
_CAMPAIGN = 1_000
_FEATURES = "a", "b", "c"


@dataclass(frozen=True)
class World:
    """`rates` gives each action's success rate from a case's three uniform numbers.

    With `labels`, the agent sees only which of so many equal parts the first number is in. A
    success pays `size`, or with the goal `min` a failure costs that much.
    """

    name: str
    rates: Callable[[Floats, Floats, Floats], Sequence[Floats]]
    limit: dict[str, Any]
    labels: int = 0
    costs: dict[str, float] = field(default_factory=dict)
    size: float = 1.0
    goal: str = "max"
    is_held_out: bool = False

    @property
    def actions(self) -> list[str]:
        return ["none", "coupon", "call"][: len(self.rates(*np.zeros((3, 1))))]

    def declaration(self) -> dict[str, Any]:
        seen: dict[str, Any] = {"features": dict.fromkeys(_FEATURES, "number")}
        if self.labels:
            seen = {"observations": [str(k) for k in range(self.labels)]}
        reward = {"values": [0, self.size]}
        return seen | {
            "actions": self.actions,
            "reward": reward,
            "goal": self.goal,
            "costs": self.costs,
        }

    def by_action(self, amounts: dict[str, float]) -> Floats:
        return np.array([amounts.get(action, 0.0) for action in self.actions])

    def budget(self) -> tuple[Floats, float]:
        if "cost" in self.limit:
            return self.by_action(self.costs), self.limit["cost"]
        return self.by_action(dict.fromkeys(self.limit["actions"], 1.0)), self.limit["share"]

    def cases(self, generator: np.random.Generator) -> tuple[list[dict[str, Any]], Floats]:
        """Return the requests, and their success rates (cases, actions)."""
        numbers = generator.random((DECISIONS, len(_FEATURES)))
        if self.labels:
            parts = (numbers[:, 0] * self.labels).astype(int)
            numbers[:, 0] = (parts + 0.5) / self.labels
            asked: list[dict[str, Any]] = [{"observation": str(part)} for part in parts]
        else:
            asked = [
                {"features": dict(zip(_FEATURES, row, strict=True))} for row in numbers.tolist()
            ]
        return asked, np.column_stack(self.rates(*numbers.T))


def _coupons(share: float) -> dict[str, Any]:
    return {"actions": ["coupon"], "share": share}


WORLDS = [
    World("five labels", lambda a, b, c: [0.3 - 0.2 * a, 0.3 + 0.3 * a], _coupons(0.2), 5),
    World("one label", lambda a, b, c: [0.2 + 0 * a, 0.5 + 0 * a], _coupons(0.2), 1),
    World("linear", lambda a, b, c: [0.1 + 0.3 * b, 0.1 + 0.3 * b + 0.5 * a], _coupons(0.2)),
    World(
        "two offers",
        lambda a, b, c: [0.1 + 0 * a, 0.15 + 0.3 * a, 0.15 + 0.7 * b],
        {"cost": 0.03},
        costs={"coupon": 0.05, "call": 0.15},
    ),
    World(
        "twelve labels",
        lambda a, b, c: [0.2 + 0 * a, 0.35 + 0.2 * np.sin(9 * a), 0.25 + 0.5 * a**2],
        {"cost": 1.5},
        12,
        {"coupon": 3, "call": 10},
        size=100,
        is_held_out=True,
    ),
    World(
        "tight limit",
        lambda a, b, c: [0.1 + 0 * a, 0.15 + 0.6 * (a > 0.75)],
        _coupons(0.02),
        4,
        is_held_out=True,
    ),
    World(
        "niche",
        lambda a, b, c: [0.3 + 0.2 * c, 0.33 + 0.2 * c + 0.4 * (a > 0.6) * (b > 0.6)],
        _coupons(0.1),
        is_held_out=True,
    ),
    World(
        "churn",
        lambda a, b, c: [0.9 - 0.6 * a, 0.9 - 0.6 * a * b, 0.85 - 0.4 * a * c],
        {"actions": ["coupon", "call"], "share": 0.35},
        costs={"call": 0.5},
        size=20,
        goal="min",
        is_held_out=True,
    ),
]


class Result(NamedTuple):
    """The usage as a multiple of the limit, and gains as shares of the best one."""

    used: float
    gain: float
    late_gain: float
    at_random: float


def best_gain(gains: Floats, usage: Floats, most: float) -> float:
    """Return the highest mean gain of any random policy within the limit."""
    distinct, counts = np.unique(gains, axis=0, return_counts=True)
    shares = counts / len(gains)
    found = linprog(
        -(shares[:, None] * distinct).ravel(),
        [np.outer(shares, usage).ravel()],
        [most],
        sparse.kron(sparse.eye(len(distinct)), np.ones((1, len(usage)))),
        np.ones(len(distinct)),
    )
    return float(-found.fun)


def run(world: World, agents: Sequence[Any], batch: int, seed: int) -> Result:
    """Serve the cases through handles of one agent, which take turns and run side by side."""
    generator = np.random.default_rng(seed)
    (asked, rates), luck = world.cases(generator), generator.random(DECISIONS)
    taken, actions = np.empty(DECISIONS, int), world.actions

    def serve(turn: int) -> None:
        for start in range(turn * batch, DECISIONS, len(agents) * batch):
            part = slice(start, start + batch)
            given = agents[turn].decide_batch(asked[part])
            taken[part] = [actions.index(each["action"]) for each in given]
            succeeds = luck[part] < rates[part][np.arange(len(given)), taken[part]]
            rewards = (world.size * (succeeds == (world.goal == "max"))).tolist()
            outcomes = zip(given, rewards, strict=True)
            agents[turn - 1].record([{"episode": d["episode"], "reward": r} for d, r in outcomes])
            if batch >= _CAMPAIGN:
                eventually(lambda: not agents[turn].get()["fitting"])

    with ThreadPoolExecutor(len(agents)) as pool:
        list(pool.map(serve, range(len(agents))))
    usage, most = world.budget()
    gains = world.size * (rates - rates[:, :1]) - world.by_action(world.costs)
    best, got = best_gain(gains, usage, most), gains[np.arange(DECISIONS), taken]
    at_random = (gains.mean(axis=0)[1:] * np.minimum(most / usage[1:], 1)).max()
    late = got[DECISIONS // 2 :].mean()
    return Result(usage[taken].mean() / most, got.mean() / best, late / best, at_random / best)


def in_library(world: World, batch: int, seeds: range) -> Iterator[Result]:
    for seed in seeds:
        agent = ctpsrl.Problem(**world.declaration()).agent(seed=seed, limit=world.limit)
        yield run(world, [agent], batch, seed)


def on_replicas(
    clients: Sequence[Client], world: World, batch: int, seeds: range
) -> Iterator[Result]:
    for seed in seeds:
        name = f"{world.name.replace(' ', '-')}-{batch}-{seed}"
        clients[0].problem(name).put(**world.declaration())
        agents = [client.problem(name).agent("live") for client in clients]
        agents[0].put(limit=world.limit)
        yield run(world, agents, batch, seed)


def report(world: World, batch: int, results: Iterator[Result]) -> None:
    used, *gains = np.array(list(results)).T
    kind = "labels" if world.labels else "features"
    limit = (
        f"cost {world.limit['cost']:g}" if "cost" in world.limit else f"{world.limit['share']:.0%}"
    )
    figures = f"{used.min():.3f} to {used.max():.3f}", *(f"{each.mean():.2f}" for each in gains)
    print_row(world.name + "†" * world.is_held_out, kind, limit, f"{batch:,}", *figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", action="store_true")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 1000])
    parser.add_argument("--worlds", nargs="+", choices=[world.name for world in WORLDS])
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    worlds = [world for world in WORLDS if world.name in (options.worlds or [world.name])]
    titles = "World", "Sees", "Limit", "Batch", "Used / limit", "Gain", "Second half", "Random"
    print_header(*titles, labels=3)
    with ExitStack() as stack:
        clients = []
        if options.replicas:
            url = stack.enter_context(new_database("postgresql"))
            servers = [stack.enter_context(Server(url)) for _ in range(2)]
            clients = [stack.enter_context(Client(server.url)) for server in servers]
        for world in worlds:
            for batch in options.batches:
                own = world, batch, seeds
                report(world, batch, on_replicas(clients, *own) if clients else in_library(*own))


if __name__ == "__main__":
    main()
