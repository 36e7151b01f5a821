"""Let a player learn on a domain, and measure its regret."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np

from ctpsrl_client import Agent, Client, Sync
from ctpsrl_client.types import Question, Settings, Transition
from ctpsrl_sim.episodic.domain import Actions, EpisodicDomain, Move
from ctpsrl_sim.episodic.logs import store_log
from ctpsrl_sim.episodic.waves import Wave, best_returns, feature_rows
from ctpsrl_sim.experiment import Run
from ctpsrl_sim.problems import declared_problem, random_stream, seeded_agent, wait_for_fit
from ctpsrl_sim.world import Floats

# A wave adds a tenth to the episodes so far, so that learning is never far behind the outcomes.
_WAVE_GROWTH, _LARGEST_WAVE = 0.1, 50


class Player(Protocol):
    """Whatever chooses the actions. It may read only the features of a state."""

    def prepare(self) -> None:
        """Get ready for a new wave."""

    def choose(self, wave: Wave) -> Actions:
        """Return an action for each running episode."""

    def learn(self, ids: Actions, step: int, move: Move) -> None:
        """Take in the outcomes of the last actions."""


class AgentPlayer:
    """An agent of the library or of a service, which is called through the batch operations."""

    def __init__(self, agent: Agent[Sync], domain: EpisodicDomain) -> None:
        self.agent, self._domain = agent, domain

    def prepare(self) -> None:
        wait_for_fit(self.agent)

    def choose(self, wave: Wave) -> Actions:
        rows = zip(wave.ids.tolist(), feature_rows(self._domain, wave.state), strict=True)
        questions: list[Question] = [
            {"episode": episode, "step": wave.step, "features": features}
            for episode, features in rows
        ]
        if (allowed := self._domain.allowed(wave.state)) is not None:
            for question, mask in zip(questions, allowed, strict=True):
                question["allowed"] = np.array(self._domain.actions)[mask].tolist()
        decisions = self.agent.decide_batch(questions)
        # New episodes can make a fit due, as outcomes can, and it would race with the next call.
        if wave.step == 0:
            wait_for_fit(self.agent)
        return np.array([each["action_index"] for each in decisions])

    def learn(self, ids: Actions, step: int, move: Move) -> None:
        following = feature_rows(self._domain, move.state)
        transitions: list[Transition] = [
            {
                "episode": episode,
                "step": step,
                "reward": reward,
                "terminated": terminated,
                "next_features": None if terminated else features,
            }
            for episode, reward, terminated, features in zip(
                ids.tolist(),
                move.rewards.tolist(),
                move.terminated.tolist(),
                following,
                strict=True,
            )
        ]
        self.agent.record(transitions)
        wait_for_fit(self.agent)


def waves(domain: EpisodicDomain, episodes: int, seed: int) -> Iterator[Wave]:
    """Yield the live episodes of a seed, which are the same for every player."""
    generator, done = random_stream(seed, "episodes"), 0
    while done < episodes:
        size = min(max(1, int(done * _WAVE_GROWTH)), _LARGEST_WAVE, episodes - done)
        yield Wave(domain, generator, size, first=done)
        done += size


def play_wave(wave: Wave, player: Player) -> tuple[Floats, Floats]:
    """Play a wave to its end, and return each episode's regret and total reward.

    Where Q* is known, the regret is the sum of V* - Q* over the steps, which is free of the
    rewards' noise. Otherwise it is the shortfall from the best known policy with the same luck.
    """
    domain, regret, values = wave.domain, np.zeros(len(wave.ids)), None
    player.prepare()
    while wave.running:
        ids, step, actions = wave.ids, wave.step, player.choose(wave)
        if (values := domain.action_values(wave.state, step)) is not None:
            gains = domain.sign * values
            regret[wave.rows] += gains.max(axis=1) - gains[np.arange(len(ids)), actions]
        player.learn(ids, step, wave.advance(actions))
    returns = wave.returns
    return domain.sign * (best_returns(wave) - returns) if values is None else regret, returns


def play_episodes(
    domain: EpisodicDomain,
    player: Player,
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> tuple[Floats, Floats]:
    """Play the episodes of a seed, and return each one's regret and total reward."""
    results = []
    for wave in waves(domain, episodes, seed):
        results.append(play_wave(wave, player))
        for _ in wave.returns:
            on_episode()
    regret, returns = np.concatenate(results, axis=1)
    return regret, returns


def play_agents(
    domain: EpisodicDomain,
    client: Client,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Run each agent in a temporary problem of its own, which has only the logs that it names."""
    runs = []
    for name, settings in agents.items():
        with declared_problem(client, domain.name, domain.declaration) as problem:
            for log in settings.get("datasets") or ():
                store_log(problem, domain, log, seed)
            player = AgentPlayer(seeded_agent(problem, name, settings, seed), domain)
            runs.append(Run(name, seed, *play_episodes(domain, player, episodes, seed, on_episode)))
    return runs


def best_mean_return(domain: EpisodicDomain, episodes: int, seeds: range) -> float:
    """Return the best policy's mean return in the episodes of these seeds."""
    each_wave = (best_returns(wave) for seed in seeds for wave in waves(domain, episodes, seed))
    return float(np.concatenate([*each_wave]).mean())
