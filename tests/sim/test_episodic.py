"""The domains with features and episodes."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.episodes.runs import WORLDS
from ctpsrl_sim.agents import LOG_AGENTS
from ctpsrl_sim.episodic import CartPole, Dunning
from ctpsrl_sim.episodic.domain import MISLEADING, RANDOM, SOUND, STALE
from ctpsrl_sim.episodic.logs import logger_actions, simulate_log, store_log
from ctpsrl_sim.episodic.play import AgentPlayer, play_agents, play_episodes, play_wave, waves
from ctpsrl_sim.episodic.waves import Wave, best_returns
from ctpsrl_sim.problems import declared_problem, seeded_agent
from tests.sim.domains import TOLERANCE


class Policy:
    """A player that does not learn."""

    def __init__(self, choose):
        self.choose = choose

    def prepare(self):
        pass

    def learn(self, ids, step, move):
        pass


class ShortDunning(Dunning):
    """Few enough sequences of actions to try them all, and a small log."""

    horizon, logged_episodes = 3, 60


def wave_of(domain, size):
    return Wave(domain, np.random.default_rng(0), size)


def error_of(samples):
    return TOLERANCE * samples.std() / len(samples) ** 0.5


@pytest.mark.parametrize("name", ["dunning", "sales", "maintenance"])
def test_exact_regret_is_the_mean_shortfall_of_the_rewards(name):
    domain = ShortDunning() if name == "dunning" else WORLDS[name]
    wave = wave_of(domain, 4_000)
    regret, returns = play_wave(wave, Policy(lambda each: logger_actions(RANDOM, each)))
    gaps = domain.sign * (best_returns(wave) - returns) - regret
    assert abs(gaps.mean()) < error_of(gaps) < regret.mean() / 4


def test_no_sequence_of_actions_beats_dunnings_best_value():
    domain = ShortDunning()
    first = wave_of(domain, 50).state
    values = []
    for sequence in np.ndindex(4, 4, 4):
        # Follow each trait by itself, so that this does not rely on the domain's beliefs.
        value = 0
        for trait in range(3):
            state, unpaid = first | {"trait": np.full(50, trait)}, first["belief"][:, trait]
            for step, action in enumerate(sequence):
                actions = np.full(50, action)
                chance = domain.payment_chances(state, step, 0, state["retries"][:, None])
                chance = chance[:, 0, action, trait]
                paid, failed = (
                    domain.move(state, step, actions, np.full((50, 1), luck)) for luck in (-1, 1)
                )
                value += unpaid * (chance * paid.rewards + (1 - chance) * failed.rewards)
                state, unpaid = failed.state, unpaid * (1 - chance)
        values.append(value)
    assert domain.action_values(first, 0).max(axis=1) == pytest.approx(np.max(values, axis=0))


def test_the_misleading_dunning_log_flatters_the_worst_action():
    def first_rewards(log):
        rows = simulate_log(Dunning(), log).to_pandas()
        return rows[rows["step"] == 0].groupby("action")["reward"].mean()

    assert first_rewards(MISLEADING).idxmax() == "call" == first_rewards(RANDOM).idxmin()


@pytest.mark.parametrize("domain", [Dunning(), CartPole()], ids=lambda each: each.name)
def test_the_stale_logs_policy_was_good_and_is_now_worse_than_chance(domain):
    def returns(log, world):
        size = 4_000 if domain.name == "dunning" else 60
        return wave_of(world, size).finish(lambda each: logger_actions(log, each))

    stale, then = returns(STALE, domain), returns(STALE, replace(domain, outdated=True))
    at_random, sound = returns(RANDOM, domain), returns(SOUND, domain)
    assert stale.mean() + error_of(stale) < at_random.mean()
    assert at_random.mean() < min(each.mean() - error_of(each) for each in (then, sound))


def test_cartpole_can_be_balanced_without_feeling_the_gusts():
    assert best_returns(wave_of(CartPole(), 50)).min() == CartPole.horizon


def test_an_episode_has_the_same_luck_in_any_wave():
    domain, retry = Dunning(), lambda each: np.ones(len(each.ids), int)

    def returns(episodes):
        return np.concatenate([wave.finish(retry) for wave in waves(domain, episodes, seed=3)])

    assert returns(95).tolist() == returns(200)[:95].tolist() != returns(200)[1:96].tolist()


def test_the_service_takes_the_log_and_learns_every_step_that_was_played(client):
    domain = ShortDunning()
    with declared_problem(client, domain.name, domain.declaration) as problem:
        store_log(problem, domain, RANDOM, seed=0)
        agent = seeded_agent(problem, "default", {}, seed=0)
        _, returns = play_episodes(domain, AgentPlayer(agent, domain), 24, seed=0)
        [dataset], counts, decisions = problem.datasets(), agent.get()["counts"], agent.decisions()
    assert (dataset["rows"], dataset["confounded"]) == (len(simulate_log(domain, RANDOM)), False)
    assert (counts["episodes"], counts["learned"], counts["pending"]) == (24, len(decisions), 0)
    episodes, rewards = zip(*((int(d["episode"]), d["reward"]) for d in decisions), strict=True)
    assert np.bincount(episodes, rewards) == pytest.approx(returns)


@pytest.mark.slow
def test_a_run_does_not_depend_on_the_timing_of_background_fits(client):
    agents = dict.fromkeys(("one", "other"), LOG_AGENTS["default-stale"])
    one, other = play_agents(ShortDunning(), client, agents, 20, seed=1)
    assert one.regret.tolist() == other.regret.tolist()
    assert not [each for each in client.problems() if each["name"].startswith("sim-dunning")]
