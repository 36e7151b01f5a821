import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from ctpsrl_sim.domains import FIRST, DomainError, from_gymnasium, load_domain
from ctpsrl_sim.domains.adapters import sepsis_model
from ctpsrl_sim.logging_runs import collect
from ctpsrl_sim.solver import solve
from tests.sim.domains import TOLERANCE, domain_named, errors_from


@pytest.mark.parametrize(
    ("name", "made_as", "episodes"),
    [
        ("FrozenLake-v1", "FrozenLake-v1", 1_000),
        ("Taxi-v4", "Taxi-v4", 300),
        ("icu-sepsis", "Sepsis/ICU-Sepsis-v2", 500),
    ],
)
def test_the_solved_policy_earns_its_value_in_the_original_environment(name, made_as, episodes):
    domain = domain_named(name)
    policy, original = domain.solution.values.argmax(axis=2), gymnasium.make(made_as)
    returns = np.zeros(episodes)
    for episode in range(episodes):
        observation, _ = original.reset(seed=episode)
        for step in range(domain.horizon):
            observation, reward, terminated, _, _ = original.step(policy[step, observation])
            returns[episode] += reward
            if terminated:
                break
    assert errors_from(returns, domain.solution.optimum) < TOLERANCE


def test_an_environment_keeps_its_own_options():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    # The goal is six moves away.
    assert [from_gymnasium(lake, horizon=steps).solution.optimum for steps in (5, 6)] == [0, 1]
    assert from_gymnasium(lake).horizon == 100


def test_the_clinicians_have_their_published_value_and_peeking_beats_it():
    domain = domain_named("icu-sepsis")
    world, clinicians = sepsis_model()
    assert (world.observations, world.actions) == (716, 25)
    value = solve(world, domain.horizon, clinicians).optimum
    assert value == pytest.approx(0.78, abs=0.005)

    fewer = replace(domain, datasets={FIRST: replace(domain.datasets[FIRST], episodes=25_000)})
    log = collect(fewer, FIRST, np.random.default_rng(0))
    survived = np.bincount(log.episode, log.reward)
    assert len(survived) == 25_000
    assert (clinicians[log.observation, log.action] > 0).all()
    assert survived.mean() > value
    assert errors_from(survived, value) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("riverswimm", "riverswimm"),
        ("CartPole-v1", "no transition table"),
        ("FrozenLake-v0", "deprecated"),
        ("no_such_module:Lake-v1", "no_such_module"),
        ("a:b:c", "a:b:c"),
        ("", "domains"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_name_that_is_no_domain_gets_the_cause_and_the_list(name, cause):
    with pytest.raises(DomainError, match=cause) as refused:
        load_domain(name)
    assert "riverswim, modelwin" in str(refused.value)


def test_a_name_is_read_in_any_letter_case():
    assert load_domain(" RiverSwim ").name == "riverswim"


@pytest.mark.parametrize("options", [{"peek": 1.5}, {"peek": -0.1}, {"horizon": 0}])
def test_options_out_of_range_are_refused(options):
    with pytest.raises(DomainError, match=next(iter(options))):
        from_gymnasium("FrozenLake-v1", **options)


def test_without_the_extra_icu_sepsis_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "icu_sepsis", None)
    with pytest.raises(DomainError, match=r"\[sepsis\]"):
        load_domain("icu-sepsis")
