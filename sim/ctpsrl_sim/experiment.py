"""Run a service's agents on a domain over HTTP, with common random numbers.

For a given seed, every agent has the same logs, the same `seed` setting and the same random numbers
in each episode. An agent's results therefore do not depend on which other agents run, or in what
order.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import partial
from typing import NamedTuple

import numpy as np

from ctpsrl_client import Agent, Client, Problem, Sync
from ctpsrl_client.types import Settings, Transition
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.problems import random_stream, seeded_agent, temporary_problem
from ctpsrl_sim.world import Floats

# Concurrent requests share database commits, but too many would slow down a live service.
_CONCURRENT_SEEDS = 4


class Run(NamedTuple):
    """The results of one agent with one seed, with a regret and a reward for each episode."""

    agent: str
    seed: int
    regret: Floats
    reward: Floats


def play_episode(agent: Agent[Sync], env: DomainEnv, episode: int) -> tuple[float, float]:
    """Play one episode, and return its regret and its total reward.

    All outcomes are reported at the end, which saves nearly half of the requests. This does not
    change any action, because an episode's policy is fixed at its first step.
    """
    labels = env.domain.observations
    observation, _ = env.reset()
    transitions: list[Transition] = []
    regret = total_reward = 0.0
    for step in range(env.domain.horizon):
        action = agent.decide(labels[observation], episode=episode, step=step)["action_index"]
        observation, reward, terminated, _, info = env.step(action)
        regret, total_reward = regret + info["regret"], total_reward + reward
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
    return regret, total_reward


def play(
    problem: Problem[Sync],
    domain: Domain,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Create the agents in a problem that already has their datasets, and run each in turn."""
    env, runs = DomainEnv(domain), []
    for name, settings in agents.items():
        agent = seeded_agent(problem, name, settings, seed)
        regret, reward = np.empty((2, episodes))
        for episode in range(episodes):
            env.np_random = random_stream(seed, "episode", episode)
            regret[episode], reward[episode] = play_episode(agent, env, episode)
            on_episode()
        runs.append(Run(name, seed, regret, reward))
    return runs


def _datasets_of(domain: Domain, settings: Settings) -> set[str]:
    named = settings.get("datasets")
    return {*(domain.datasets if named is None else named)}


def play_seed(
    domain: Domain,
    client: Client,
    agents: Mapping[str, Settings],
    episodes: int,
    seed: int,
    on_episode: Callable[[], object],
) -> list[Run]:
    """Run each agent with one seed's logs, in a temporary problem."""
    datasets = sorted({name for each in agents.values() for name in _datasets_of(domain, each)})
    with temporary_problem(client, domain, datasets, seed) as problem:
        return play(problem, domain, agents, episodes, seed, on_episode)


def run_seeds(
    play_one: Callable[[int, Callable[[], object]], list[Run]],
    seeds: Iterable[int],
    on_episode: Callable[[], object],
    at_a_time: int = _CONCURRENT_SEEDS,
) -> list[Run]:
    """Call `play_one(seed, on_episode)` for several seeds at a time. A failure stops them all."""
    cancelled = threading.Event()

    def after_episode() -> None:
        if cancelled.is_set():
            raise CancelledError
        on_episode()

    def run_seed(seed: int) -> list[Run]:
        if cancelled.is_set():
            raise CancelledError
        return play_one(seed, after_episode)

    with ThreadPoolExecutor(at_a_time) as pool:
        try:
            futures = [pool.submit(run_seed, seed) for seed in seeds]
            for future in as_completed(futures):
                future.result()
        finally:
            cancelled.set()
    return [run for future in futures for run in future.result()]


def run_experiment(
    client: Client,
    domain: Domain,
    agents: Mapping[str, Settings],
    episodes: int,
    seeds: Iterable[int],
    on_episode: Callable[[], object] = lambda: None,
) -> list[Run]:
    """Run every agent with every seed, and return one `Run` for each combination.

    `agents` maps names of your choice to agent settings. Each seed gets new logs in a temporary
    problem, which is deleted even if the experiment fails. `on_episode` is called after each
    episode, from several threads.
    """
    return run_seeds(partial(play_seed, domain, client, agents, episodes), seeds, on_episode)
