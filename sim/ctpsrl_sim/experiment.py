"""Agents in the service against a domain, over HTTP, with common seeds.

For one seed, every agent has the same logs, the same `seed` setting and, episode by episode, the
same luck. So the results do not depend on which agents run, nor on their order.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import NamedTuple

import numpy as np

from ctpsrl_client import Agent, Client, Problem, Sync
from ctpsrl_client.types import Settings, Transition
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.staging import staged, stream
from ctpsrl_sim.world import Floats

# Enough to share commits, and few enough to leave a live service to its users.
_SEEDS_AT_ONCE = 4


class Run(NamedTuple):
    """One agent with one seed. `regret` and `reward` have one entry for each episode."""

    agent: str
    seed: int
    regret: Floats
    reward: Floats


def play_episode(agent: Agent[Sync], env: DomainEnv, episode: int) -> tuple[float, float]:
    """Its regret and its reward. The policy is fixed at the first step, so reporting all outcomes
    at the end changes nothing, and saves nearly half of the requests."""
    labels = env.domain.observations
    observation, _ = env.reset()
    transitions: list[Transition] = []
    regret = earned = 0.0
    for step in range(env.domain.horizon):
        action = agent.decide(labels[observation], episode=episode, step=step)["action_index"]
        observation, reward, terminated, _, info = env.step(action)
        regret, earned = regret + info["regret"], earned + reward
        transitions.append(
            {
                "episode": episode,
                "step": step,
                "reward": reward,
                "next_observation": None if terminated else labels[observation],
                "terminated": terminated,
            }
        )
        if terminated:
            break
    agent.record(transitions)
    return regret, earned


def play(
    problem: Problem[Sync],
    domain: Domain,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Creates the agents in a problem that has their datasets, and runs each in turn."""
    env, runs = DomainEnv(domain), []
    for name, settings in agents.items():
        agent = problem.agent(name)
        seeded: Settings = {**settings, "seed": seed}
        agent.put(**seeded)
        regret, reward = np.empty((2, episodes))
        for episode in range(episodes):
            env.np_random = stream(seed, "episode", episode)
            regret[episode], reward[episode] = play_episode(agent, env, episode)
            on_episode()
        runs.append(Run(name, seed, regret, reward))
    return runs


def _datasets_of(domain: Domain, settings: Settings) -> set[str]:
    named = settings.get("datasets")
    return {*(domain.datasets if named is None else named)}


def run_experiment(
    client: Client,
    domain: Domain,
    agents: Mapping[str, Settings],
    episodes: int,
    seeds: Iterable[int],
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Each seed has fresh logs, in a problem of its own that is deleted however the run ends."""
    datasets = sorted({name for each in agents.values() for name in _datasets_of(domain, each)})
    abandoned = threading.Event()

    def after_episode() -> None:
        if abandoned.is_set():
            raise CancelledError
        on_episode()

    def run_seed(seed: int) -> list[Run]:
        if abandoned.is_set():
            raise CancelledError
        with staged(client, domain, datasets, seed) as problem:
            return play(problem, domain, agents, episodes, seed, after_episode)

    with ThreadPoolExecutor(_SEEDS_AT_ONCE) as pool:
        try:
            futures = [pool.submit(run_seed, seed) for seed in seeds]
            for future in as_completed(futures):
                future.result()
        finally:
            abandoned.set()
    return [run for future in futures for run in future.result()]
