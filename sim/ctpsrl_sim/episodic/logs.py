"""Simulate the four logs of a domain."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ctpsrl_client import Problem, Sync
from ctpsrl_sim.episodic.domain import RANDOM, SOUND, STALE, Actions, EpisodicDomain, draw_index
from ctpsrl_sim.episodic.waves import POLICY_NOISE, Wave
from ctpsrl_sim.problems import random_stream


def logger_actions(log: str, wave: Wave) -> Actions:
    """Return the actions of a log's policy. The stale log's is the sound policy of its time."""
    domain, noise = wave.domain, wave.noise
    lapse, choice = noise[:, -POLICY_NOISE:].T
    allowed = domain.allowed(wave.state)
    at_random = draw_index(np.ones(len(domain.actions)) if allowed is None else allowed, choice)
    if log == RANDOM:
        return at_random
    policy = SOUND if log == STALE else log
    habit = replace(domain, outdated=log == STALE).habit(policy, wave.state, wave.step, noise)
    return np.where(lapse < domain.lapse_rates[policy], at_random, habit)


def log_of(wave: Wave, policy: Callable[[Wave], Actions], name: str) -> pa.Table:
    """Follow a policy to the end of a wave, and return its log in order of episode and step."""
    domain = wave.domain
    steps = []
    while wave.running:
        actions = policy(wave)
        columns = {
            "episode": np.char.add(f"{name}-", wave.ids.astype(str)),
            "step": np.full(len(actions), wave.step),
            **{name: wave.state[name] for name in domain.features},
            "action": np.array(domain.actions)[actions],
        }
        ids, move = wave.ids, wave.advance(actions)
        columns |= {"reward": move.rewards, "terminated": move.terminated}
        steps.append((ids, pa.table(columns)))
    order = np.argsort(np.concatenate([ids for ids, _ in steps]), kind="stable")
    return pa.concat_tables(table for _, table in steps).take(order)


def simulate_log(
    domain: EpisodicDomain, log: str, seed: int = 0, episodes: int | None = None
) -> pa.Table:
    """Return one of `LOGS` as a table that `Problem.upload` takes."""
    world = replace(domain, outdated=log == STALE)
    wave = Wave(world, random_stream(seed, f"log {log}"), episodes or domain.logged_episodes)
    return log_of(wave, partial(logger_actions, log), log)


def store_log(problem: Problem[Sync], domain: EpisodicDomain, log: str, seed: int) -> None:
    """Upload a log as a dataset of the same name. Only the random one is declared unconfounded."""
    problem.put_dataset(log, confounded=log != RANDOM)
    problem.upload(simulate_log(domain, log, seed), dataset=log)
