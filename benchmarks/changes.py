"""Measure regret when rewards change half-way through a run: `python -m benchmarks.changes`.

Each environment is also run without a change, which shows what change detection costs.
"""

import argparse
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import ctpsrl
from benchmarks.measuring import print_header, print_row

DECISIONS, BATCH, WINDOW = 20_000, 20, 2_000
WORLDS = {
    "two actions": [0.3, 0.1],
    "five actions": [0.5, 0.4, 0.35, 0.3, 0.2],
    "rare rewards": [0.06, 0.04, 0.03, 0.02],
}
CHANGES = {
    "still": lambda rates: rates,
    "the best fell": lambda rates: [rates[-1] / 2, *rates[1:]],
    "two swapped": lambda rates: [rates[-1], *rates[1:-1], rates[0]],
    "a neglected one rose": lambda rates: [*rates[:-1], min(2 * rates[0], 0.8)],
}
PROBLEM = {"reward": {"values": [0, 1]}}


class Ctpsrl:
    """The library's agent. With `features`, it sees an age and a feature that is only noise."""

    def __init__(self, actions: int, seed: int, features: bool = False, **settings: object) -> None:
        declared = {"age": "number", "noise": "number"} if features else {}
        self.agent = ctpsrl.Problem(actions=actions, features=declared, **PROBLEM).agent(
            seed=seed, **settings
        )
        self._features = features

    def choose(self, contexts: np.ndarray) -> list[int]:
        requests = [
            {"features": {"age": a, "noise": n}} if self._features else {}
            for a, n in contexts.tolist()
        ]
        self._served = self.agent.decide_batch(requests)
        return [each["action_index"] for each in self._served]

    def learn(self, rewards: list[int]) -> None:
        outcomes = zip(self._served, rewards, strict=True)
        self.agent.record(
            [{"episode": each["episode"], "reward": reward} for each, reward in outcomes]
        )


class SlidingWindow:
    """Thompson sampling from the latest `WINDOW` outcomes."""

    def __init__(self, actions: int, seed: int) -> None:
        self._counts, self._window = np.ones((2, actions)), deque()
        self._generator = np.random.default_rng([seed, 1])

    def choose(self, contexts: np.ndarray) -> list[int]:
        size = len(contexts), self._counts.shape[1]
        self._served = self._generator.beta(*self._counts[::-1], size).argmax(axis=1).tolist()
        return self._served

    def learn(self, rewards: list[int]) -> None:
        for cell in zip(rewards, self._served, strict=True):
            self._window.append(cell)
            self._counts[cell] += 1
            if len(self._window) > WINDOW:
                self._counts[self._window.popleft()] -= 1


class VowpalWabbit:
    def __init__(self, actions: int, seed: int) -> None:
        from vowpalwabbit import Workspace

        self._workspace = Workspace(f"--cb_explore {actions} --quiet")
        self._generator = np.random.default_rng([seed, 2])

    def choose(self, contexts: np.ndarray) -> list[int]:
        probabilities = np.array(self._workspace.predict("| x"), np.float64)
        self._probabilities = probabilities / probabilities.sum()
        self._served = self._generator.choice(
            len(probabilities), len(contexts), p=self._probabilities
        ).tolist()
        return self._served

    def learn(self, rewards: list[int]) -> None:
        for action, reward in zip(self._served, rewards, strict=True):
            self._workspace.learn(f"{action + 1}:{-reward}:{self._probabilities[action]} | x")


PLAYERS = {
    "ctpsrl": Ctpsrl,
    "With no detection": partial(Ctpsrl, guard=False),
    "Sliding window": SlidingWindow,
    "Vowpal Wabbit": VowpalWabbit,
}
WITH_FEATURES = {
    "ctpsrl": partial(Ctpsrl, features=True),
    "With no detection": partial(Ctpsrl, features=True, guard=False),
}


def play(
    player: object, before: list[float], after: list[float], seed: int, by_age: bool = False
) -> tuple[float, float, bool]:
    """Return the total regret, the regret after the change, and whether a change was reported.

    With `by_age`, the order of the actions' rates is reversed above an age of 50.
    """
    generator, regrets = np.random.default_rng([seed, 0]), []
    for first in range(0, DECISIONS, BATCH):
        contexts, rates = (
            generator.uniform(20, 80, (BATCH, 2)),
            before if first < DECISIONS / 2 else after,
        )
        context_rates = np.where(by_age & (contexts[:, :1] > 50), rates[::-1], rates)
        served_rates = context_rates[np.arange(BATCH), player.choose(contexts)]
        player.learn((generator.random(BATCH) < served_rates).astype(int).tolist())
        regrets.append((max(rates) - served_rates).sum())
    warned = isinstance(player, Ctpsrl) and bool(player.agent.get()["changes"])
    return sum(regrets), sum(regrets[len(regrets) // 2 :]), warned


def _play_all(players: dict, before: list[float], after: list[float], seed: int) -> list[tuple]:
    by_age = players.keys() == WITH_FEATURES.keys()
    return [play(make(len(before), seed), before, after, seed, by_age) for make in players.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="tripled where nothing changes")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--features", action="store_true")
    options = parser.parse_args()
    players = WITH_FEATURES if options.features else PLAYERS
    print('Rows marked "still" give the regret. The others give the regret after the change,')
    print("divided by the regret of keeping the action that was best before it.")
    print_header("World", "Change", *players, "ctpsrl warned", labels=2)
    with ProcessPoolExecutor() as pool:
        for world, before in WORLDS.items():
            for change, changed in CHANGES.items():
                after, count = changed(before), options.seeds * (3 if change == "still" else 1)
                seeds = range(options.first_seed, options.first_seed + count)
                runs = np.array([*pool.map(partial(_play_all, players, before, after), seeds)])
                regret_without_adapting = (max(after) - after[0]) * DECISIONS / 2
                figures = (
                    runs[..., 1] / regret_without_adapting
                    if regret_without_adapting
                    else runs[..., 0]
                )
                errors = figures.std(axis=0, ddof=1) / np.sqrt(count)
                template = "{:.3f} ± {:.3f}" if regret_without_adapting else "{:.1f} ± {:.1f}"
                cells = map(template.format, figures.mean(axis=0), errors)
                print_row(world, change, *cells, f"{runs[:, 0, 2].mean():.0%}")


if __name__ == "__main__":
    main()
