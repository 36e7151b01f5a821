import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.solver import mean_rewards, solve, transitions
from ctpsrl_sim.world import END, Outcome, World
from tests.sim.domains import EVERY_DOMAIN, TOLERANCE, domain_named, errors_from


@pytest.mark.parametrize(
    ("name", "optimum", "precision"),
    [
        ("riverswim", 0.977995, 1e-6),
        # Five rounds, each worth 13.4 with probability 0.87 and -13.4 otherwise.
        ("modelwin", 5 * 13.4 * (0.87 - 0.13), 1e-9),
        # Six moves right, two of them into the wall, three down, and the goal.
        ("gridworld", 6 * 6.1 + 3 * 4.4 + 117, 1e-9),
        ("simpson", (0.95 + 0.4) / 2, 1e-9),
        ("stale-fell", 0.3, 1e-9),
        ("stale-rose", 0.9, 1e-9),
        ("revenue", 0.035 * 90 * np.exp(0.5**2 / 2), 1e-4),
        ("FrozenLake-v1", 0.74419, 1e-5),
        ("CliffWalking-v1", -13, 1e-9),
        ("icu-sepsis", 0.875, 1e-3),
    ],
)
def test_the_solver_finds_the_known_optimum(name, optimum, precision):
    assert domain_named(name).solution.optimum == pytest.approx(optimum, abs=precision)


@pytest.mark.parametrize("name", EVERY_DOMAIN)
def test_every_row_is_a_distribution(name):
    domain = domain_named(name)
    totals = transitions(domain.world).sum(axis=1)
    assert len(totals) == len(domain.observations) * len(domain.actions)
    assert totals == pytest.approx(1)
    assert domain.world.start.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", EVERY_DOMAIN)
def test_gymnasium_accepts_the_environment(name):
    check_env(DomainEnv(domain_named(name)), skip_render_check=True)


@pytest.mark.parametrize("name", EVERY_DOMAIN)
def test_random_play_earns_and_regrets_what_the_solver_says(name):
    domain = domain_named(name)
    shape = len(domain.observations), len(domain.actions)
    value = solve(domain.world, domain.horizon, np.full(shape, 1 / shape[1])).optimum
    env, generator = DomainEnv(domain), np.random.default_rng(1)
    env.reset(seed=2)
    totals, steps = [], 0
    while steps < 8_000:
        env.reset()
        total, over = np.zeros(2), False
        while not over:
            _, reward, terminated, truncated, info = env.step(generator.integers(shape[1]))
            total += reward, info["regret"]
            steps, over = steps + 1, terminated or truncated
        totals.append(total)
    earned, regret = np.transpose(totals)
    assert errors_from(earned, value) < TOLERANCE
    assert errors_from(regret, domain.solution.optimum - value) < TOLERANCE


def test_the_best_policy_has_no_regret_and_depends_on_the_step():
    domain = domain_named("gridworld")
    env = DomainEnv(domain)
    observation, _ = env.reset(seed=0)
    for step in range(domain.horizon):
        action = domain.solution.values[step, observation].argmax()
        observation, reward, terminated, truncated, info = env.step(action)
        assert info["regret"] == 0
        # It lingers, since each move pays, and takes the goal only at the last step.
        assert (terminated, truncated) == (step == domain.horizon - 1, False)
    assert reward in (110, 120)


def test_an_episode_is_truncated_at_the_horizon_and_needs_a_reset():
    env = DomainEnv(domain_named("modelwin"))
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(10)] == [(False, False)] * 9 + [(False, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@pytest.mark.parametrize("action", [-1, 2, 0.5, "left"])
def test_an_action_outside_the_space_is_refused(action):
    env = DomainEnv(domain_named("riverswim"))
    env.reset(seed=0)
    with pytest.raises(gymnasium.error.InvalidAction):
        env.step(action)


@pytest.mark.parametrize("cap", [60, np.inf])
@pytest.mark.parametrize("power", [1, 2])
def test_a_log_normal_reward_has_the_moments_that_the_solver_uses(power, cap):
    world = World.tabulate((1,), (1,), 1, lambda *_: [Outcome(1.0, END, 50, 0.5)], cap=cap)
    drawn = world.draw_rewards(np.zeros(200_000, int), np.random.default_rng(0))
    assert errors_from(drawn**power, mean_rewards(world, power).item()) < TOLERANCE


@pytest.mark.parametrize("chances", [(0.5, 0.4), (0.7, 0.7), ()])
def test_a_table_whose_row_is_no_distribution_is_refused(chances):
    def outcomes(_cause, _observation, action):
        return [Outcome(chance, END, 0.0) for chance in (chances if action else (1.0,))]

    with pytest.raises(ValueError, match="cause 0, observation 0, action 1"):
        World.tabulate((1,), (1,), 2, outcomes)


def test_the_seed_picks_the_random_domain():
    first, again, other = (load_domain("random", seed).solution.optimum for seed in (3, 3, 4))
    assert first == again != other
