import numpy as np
import pytest
from scipy.stats import binom, norm

from ctpsrl_sim.domains import FIRST, NEAR_OPTIMAL, UNIFORM_COVERAGE, from_gymnasium
from ctpsrl_sim.logging_runs import collect
from ctpsrl_sim.solver import mean_rewards, transitions
from ctpsrl_sim.world import END
from tests.sim.domains import EVERY_DOMAIN, TOLERANCE, domain_named, errors_from

_TAIL = norm.sf(TOLERANCE)


def logged(name, dataset=FIRST, lines=None):
    return collect(domain_named(name), dataset, np.random.default_rng(0), lines)


def outcome_counts(domain, log):
    """(observations, actions, observations + 1), with END last."""
    counts = np.zeros((len(domain.observations), len(domain.actions), len(domain.observations) + 1))
    np.add.at(counts, (log.observation, log.action, log.following), 1)
    return counts


def true_transitions(domain):
    table = transitions(domain.world).toarray().clip(0, 1)
    return table.reshape(len(domain.observations), len(domain.actions), -1)


def agrees_with_the_solver(domain, log):
    counts, truth = outcome_counts(domain, log), true_transitions(domain)
    tries = counts.sum(axis=2, keepdims=True)
    return (
        np.minimum(binom.cdf(counts, tries, truth), binom.sf(counts - 1, tries, truth)).min()
        > _TAIL
    )


@pytest.mark.parametrize("name", EVERY_DOMAIN)
def test_a_log_is_a_chain_of_whole_episodes(name):
    domain, log = domain_named(name), logged(name, domain_named(name).first_datasets[0], 12_345)
    assert len(log.step) == 12_345
    goes_on = log.episode[1:] == log.episode[:-1]
    assert (log.step[1:] == np.where(goes_on, log.step[:-1] + 1, 0)).all()
    assert (log.following[:-1] == log.observation[1:])[goes_on].all()
    assert (((log.following == END) | (log.step == domain.horizon - 1))[:-1] == ~goes_on).all()
    reward = domain.declaration["reward"]
    if "values" in reward:
        assert np.abs(log.reward[:, None] - reward["values"]).min(axis=1).max() < 1e-9
    else:
        assert reward["min"] <= log.reward.min() < log.reward.max() <= reward["max"]


@pytest.mark.parametrize(
    ("name", "lines"), [("riverswim", 50_000), ("modelwin", 50_000), ("gridworld", 100_000)]
)
def test_the_papers_datasets_have_its_sizes(name, lines):
    sizes = [len(logged(name, each).step) for each in (FIRST, NEAR_OPTIMAL, UNIFORM_COVERAGE)]
    assert sizes == [lines] * 3


@pytest.mark.parametrize(
    ("name", "dataset", "action", "share"),
    [
        ("riverswim", FIRST, "right", 0.8 * 0.9 + 0.2 * 0.1),
        ("riverswim", NEAR_OPTIMAL, "right", 0.8 * 0.8 + 0.2 * 0.2),
        ("riverswim", UNIFORM_COVERAGE, "right", 0.8 * 0.1 + 0.2 * 0.9),
        ("modelwin", FIRST, "a1", 0.1 + 0.17),
        ("modelwin", NEAR_OPTIMAL, "a1", 0.2 + 0.17),
        ("modelwin", UNIFORM_COVERAGE, "a1", 0.7 + 0.17),
        ("gridworld", FIRST, "up", 0.3 * 0.4 * 0.25 + 0.7 * 0.5 * 0.35),
        ("simpson", UNIFORM_COVERAGE, "new", (0.02 + 0.2) / 2),
        ("revenue", FIRST, "second", 0.3 * 0.8 + 0.7 * 0.2),
    ],
)
def test_a_behaviour_policy_takes_an_action_as_often_as_stated(name, dataset, action, share):
    taken = logged(name, dataset).action == domain_named(name).actions.index(action)
    assert errors_from(taken, share) < TOLERANCE


@pytest.mark.parametrize("name", ["riverswim", "modelwin", "gridworld", "random", "FrozenLake-v1"])
def test_no_outcome_is_logged_more_often_than_the_solver_allows(name):
    """The paper's Theorem 4: P(outcome, action | o) <= P(outcome | o, do(action))."""
    domain = domain_named(name)
    for dataset in domain.datasets:
        counts = outcome_counts(domain, logged(name, dataset))
        visits = counts.sum(axis=(1, 2), keepdims=True)
        assert binom.sf(counts - 1, visits, true_transitions(domain)).min() > _TAIL


def test_logs_agree_with_the_solver_unless_the_policy_peeks():
    def agrees(peek):
        domain = from_gymnasium("FrozenLake-v1", peek=peek)
        return agrees_with_the_solver(domain, collect(domain, FIRST, np.random.default_rng(0)))

    assert agrees(peek=0)
    assert not agrees(peek=0.3)


@pytest.mark.parametrize("name", ["riverswim", "modelwin", "random"])
def test_logged_transitions_are_confounded(name):
    assert not agrees_with_the_solver(domain_named(name), logged(name, lines=500_000))


@pytest.mark.parametrize(("name", "best", "looks_best"), [("simpson", 1, 0), ("revenue", 2, 1)])
def test_the_first_log_makes_a_worse_action_look_best(name, best, looks_best):
    assert mean_rewards(domain_named(name).world).argmax() == best
    log = logged(name, lines=200_000)
    better, worse = (log.reward[log.action == action] for action in (best, looks_best))
    error = np.sqrt(better.var() / len(better) + worse.var() / len(worse))
    assert worse.mean() - better.mean() > TOLERANCE * error


@pytest.mark.parametrize("name", ["stale-fell", "stale-rose"])
def test_stale_logs_favour_the_action_that_is_now_worse(name):
    assert mean_rewards(domain_named(name).world).argmax() == 1
    for action, (dataset, rate) in enumerate([("always-a", 0.6), ("always-b", 0.3)]):
        log = logged(name, dataset)
        assert log.action.tolist() == [action] * 5_000
        assert errors_from(log.reward, rate) < TOLERANCE
