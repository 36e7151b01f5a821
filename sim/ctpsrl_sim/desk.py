"""A domain whose staff know more than the observation, and use it imperfectly.

Each case has one of four hidden causes, which changes the action that suits it. The staff mostly
see the cause. At some observations they act on it well, and at others they always pick the wrong
action for it, which tells the cause just as well.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl_client import Client, CtpsrlError
from ctpsrl_client.types import Settings
from ctpsrl_sim.experiment import Run
from ctpsrl_sim.staging import stream

NAME = "desk"
OBSERVATIONS, ACTIONS = 5, 4
DECLARATION: Any = {"observations": OBSERVATIONS, "actions": ACTIONS, "reward": {"values": [0, 1]}}
EPISODES, LOGGED_LINES, BATCH = 10_000, 5_000, 20
AGENTS: dict[str, Settings] = {
    "default": {"datasets": ["staff"]},
    "pick-no-logs": {"datasets": [], "uses_baseline": True},
    "pick": {"datasets": ["staff"], "uses_baseline": True, "baseline_dataset": "staff"},
}

_SUITED_GAIN, _SEEN, _MISTAKEN_OBSERVATIONS = 0.3, 0.7, 2

Integers = NDArray[np.int64]


class Cases(NamedTuple):
    observations: Integers
    picks: Integers
    # (cases, actions)
    rewards: Integers


@dataclass(frozen=True)
class Desk:
    """Both are (observations, causes, actions): the chance of a reward, and of the staff's pick."""

    rates: NDArray[np.float64]
    picking: NDArray[np.float64]

    @classmethod
    def of(cls, seed: int, seen: float = _SEEN) -> Self:
        """The staff go by the cause in a share `seen` of the cases, and otherwise by chance."""
        generator = stream(seed, "desk")
        usual = generator.uniform(0.15, 0.45, (OBSERVATIONS, 1, ACTIONS))
        suited = np.eye(ACTIONS)[generator.random((OBSERVATIONS, ACTIONS)).argsort()]
        habit = suited.copy()
        habit[:_MISTAKEN_OBSERVATIONS] = np.roll(habit[:_MISTAKEN_OBSERVATIONS], 1, axis=2)
        return cls(usual + _SUITED_GAIN * suited, seen * habit + (1 - seen) / ACTIONS)

    @property
    def values(self) -> NDArray[np.float64]:
        """(observations, picks, actions) mean rewards. Every pick is as common as any other."""
        return np.asarray(np.einsum("ocp,oca->opa", self.picking, self.rates))

    @property
    def staff(self) -> float:
        return float(np.einsum("opp->op", self.values).mean())

    @property
    def best_without_picks(self) -> float:
        return float(self.rates.mean(axis=1).max(axis=1).mean())

    @property
    def optimum(self) -> float:
        return float(self.values.max(axis=2).mean())

    def cases(self, count: int, generator: np.random.Generator) -> Cases:
        observations, causes = (generator.integers(n, size=count) for n in (OBSERVATIONS, ACTIONS))
        ceilings = self.picking[observations, causes].cumsum(axis=1)[:, :-1]
        picks = (generator.random((count, 1)) >= ceilings).sum(axis=1)
        paid = generator.random((count, 1)) < self.rates[observations, causes]
        return Cases(observations, picks, paid.astype(np.int64))

    def log(self, seed: int) -> list[dict[str, int]]:
        met = self.cases(LOGGED_LINES, stream(seed, "log staff"))
        return [
            {"observation": o, "action": pick, "reward": paid[pick]}
            for o, pick, paid in zip(*(each.tolist() for each in met), strict=True)
        ]

    def run(
        self,
        name: str,
        agent: Any,
        episodes: int,
        seed: int,
        on_episode: Callable[[], object] = lambda: None,
    ) -> Run:
        """`agent` is the client's or the library's."""
        met, actions = self.cases(episodes, stream(seed, "cases")), np.empty(episodes, np.int64)
        for batch in _batches(episodes):
            asked = [
                {
                    "episode": n,
                    "observation": int(met.observations[n]),
                    "baseline": int(met.picks[n]),
                }
                for n in batch
            ]
            actions[batch] = [each["action_index"] for each in agent.decide_batch(asked)]
            agent.record([{"episode": n, "reward": int(met.rewards[n, actions[n]])} for n in batch])
            for _ in batch:
                on_episode()
        values, every = self.values[met.observations, met.picks], np.arange(episodes)
        regret = values.max(axis=1) - values[every, actions]
        return Run(name, seed, regret, met.rewards[every, actions].astype(np.float64))


def _batches(episodes: int) -> Iterator[range]:
    return (range(first, min(first + BATCH, episodes)) for first in range(0, episodes, BATCH))


def optimum(seeds: range) -> float:
    return float(np.mean([Desk.of(seed).optimum for seed in seeds]))


def play(
    client: Client,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Every agent meets the same cases with the same luck, in a problem deleted afterwards."""
    desk, problem, runs = Desk.of(seed), client.problem(f"sim-{NAME}-{uuid.uuid4().hex}"), []
    try:
        problem.put(**DECLARATION)
        problem.upload(desk.log(seed), dataset="staff")
        for name, settings in agents.items():
            seeded: Settings = {**settings, "seed": seed}
            problem.agent(name).put(**seeded)
            runs.append(desk.run(name, problem.agent(name), episodes, seed, on_episode))
    finally:
        with contextlib.suppress(CtpsrlError):
            problem.delete()
    return runs
