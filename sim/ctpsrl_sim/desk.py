"""A domain whose staff know more than the observation, and use that knowledge imperfectly.

Each request has one of four hidden causes, which determines the best action. The staff usually see
the cause. At some observations they then choose the best action. At the others they always choose
the same wrong action, which reveals the cause just as well. Their choice is the request's baseline.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl_client import Client
from ctpsrl_client.types import Settings
from ctpsrl_sim.experiment import Run
from ctpsrl_sim.problems import declared_problem, random_stream, seeded_agent

NAME = "desk"
OBSERVATIONS, ACTIONS = 5, 4
DECLARATION: Any = {"observations": OBSERVATIONS, "actions": ACTIONS, "reward": {"values": [0, 1]}}
EPISODES, LOGGED_ROWS, BATCH = 10_000, 5_000, 20
AGENTS: dict[str, Settings] = {
    "default": {"datasets": ["staff"]},
    "pick-no-logs": {"datasets": [], "uses_baseline": True},
    "pick": {"datasets": ["staff"], "uses_baseline": True, "baseline_dataset": "staff"},
}

_SUITED_GAIN, _INFORMED_SHARE, _MISTAKEN_OBSERVATIONS = 0.3, 0.7, 2

Integers = NDArray[np.int64]


class Requests(NamedTuple):
    """Simulated requests. `rewards` holds what each action would earn, as (requests, actions)."""

    observations: Integers
    baselines: Integers
    rewards: Integers


@dataclass(frozen=True)
class Desk:
    """One instance of the domain.

    `rates` is the probability of a reward, and `staff_policy` the probability that the staff choose
    an action. Both have shape (observations, causes, actions).
    """

    rates: NDArray[np.float64]
    staff_policy: NDArray[np.float64]

    @classmethod
    def from_seed(cls, seed: int, informed_share: float = _INFORMED_SHARE) -> Self:
        """Draw a domain whose staff see the cause in `informed_share` of the requests."""
        generator = random_stream(seed, "desk")
        base_rates = generator.uniform(0.15, 0.45, (OBSERVATIONS, 1, ACTIONS))
        suited = np.eye(ACTIONS)[generator.random((OBSERVATIONS, ACTIONS)).argsort()]
        preferred = suited.copy()
        preferred[:_MISTAKEN_OBSERVATIONS] = np.roll(preferred[:_MISTAKEN_OBSERVATIONS], 1, axis=2)
        return cls(
            base_rates + _SUITED_GAIN * suited,
            informed_share * preferred + (1 - informed_share) / ACTIONS,
        )

    @property
    def values(self) -> NDArray[np.float64]:
        """The mean rewards, as (observations, baselines, actions).

        Every baseline is equally common, so no normalisation is needed.
        """
        return np.asarray(np.einsum("ocp,oca->opa", self.staff_policy, self.rates))

    @property
    def staff_value(self) -> float:
        """The mean reward of the staff's own choices."""
        return float(np.einsum("opp->op", self.values).mean())

    @property
    def optimum_without_baseline(self) -> float:
        """The mean reward of the best policy that sees only the observation."""
        return float(self.rates.mean(axis=1).max(axis=1).mean())

    @property
    def optimum(self) -> float:
        """The mean reward of the best policy that also sees the staff's choice."""
        return float(self.values.max(axis=2).mean())

    def draw_requests(self, count: int, generator: np.random.Generator) -> Requests:
        observations, causes = (generator.integers(n, size=count) for n in (OBSERVATIONS, ACTIONS))
        cumulative = self.staff_policy[observations, causes].cumsum(axis=1)[:, :-1]
        baselines = (generator.random((count, 1)) >= cumulative).sum(axis=1)
        rewards = generator.random((count, 1)) < self.rates[observations, causes]
        return Requests(observations, baselines, rewards.astype(np.int64))

    def log(self, seed: int) -> list[dict[str, int]]:
        """Return the rows of the staff's log."""
        requests = self.draw_requests(LOGGED_ROWS, random_stream(seed, "log staff"))
        return [
            {"observation": o, "action": baseline, "reward": rewards[baseline]}
            for o, baseline, rewards in zip(*(each.tolist() for each in requests), strict=True)
        ]

    def run(
        self,
        name: str,
        agent: Any,
        episodes: int,
        seed: int,
        on_episode: Callable[[], object] = lambda: None,
    ) -> Run:
        """Run an agent of the client or of the library, in batches."""
        requests, actions = (
            self.draw_requests(episodes, random_stream(seed, "cases")),
            np.empty(episodes, np.int64),
        )
        for batch in _batches(episodes):
            bodies = [
                {
                    "episode": n,
                    "observation": int(requests.observations[n]),
                    "baseline": int(requests.baselines[n]),
                }
                for n in batch
            ]
            actions[batch] = [each["action_index"] for each in agent.decide_batch(bodies)]
            agent.record(
                [{"episode": n, "reward": int(requests.rewards[n, actions[n]])} for n in batch]
            )
            for _ in batch:
                on_episode()
        values, indices = (
            self.values[requests.observations, requests.baselines],
            np.arange(episodes),
        )
        regret = values.max(axis=1) - values[indices, actions]
        return Run(name, seed, regret, requests.rewards[indices, actions].astype(np.float64))


def _batches(episodes: int) -> Iterator[range]:
    return (range(first, min(first + BATCH, episodes)) for first in range(0, episodes, BATCH))


def optimum(episodes: int, seeds: range) -> float:
    """Return the best policy's mean reward, averaged over the seeds' domains."""
    return float(np.mean([Desk.from_seed(seed).optimum for seed in seeds]))


def play(
    client: Client,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Run each agent on the same requests and random numbers, in a temporary problem."""
    desk = Desk.from_seed(seed)
    with declared_problem(client, NAME, DECLARATION) as problem:
        problem.upload(desk.log(seed), dataset="staff")
        return [
            desk.run(name, seeded_agent(problem, name, settings, seed), episodes, seed, on_episode)
            for name, settings in agents.items()
        ]
