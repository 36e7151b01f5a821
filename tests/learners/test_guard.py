import numpy as np
import pytest
from scipy.stats import betabinom, binom

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import weigh_evidence
from ctpsrl.inference.counts import NO_TRANSITION, Table, total
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import Case, Release
from ctpsrl.learners.tabular import LearnerOptions
from ctpsrl.learners.tabular.guard import log_ratio
from tests.learners.making import COIN, assert_mean, drawn_values, flips, learner_of, statistics_of

STALE_LOGS = [flips(0, 3000, 2000), flips(1, 1500, 3500)]
ROWS = 2000


@pytest.mark.parametrize("prior", ["adaptive", "uniform"])
@pytest.mark.parametrize("reward", [COIN, Reward((0.0, 1.0), is_range=True)])
def test_true_bounds_are_released_in_at_most_one_row_in_a_hundred(prior, reward):
    """The hardest case: the bounds are a point, and the guard looks after every outcome."""
    rows, generator = np.arange(ROWS), np.random.default_rng(0)
    log = total(count_steps(reward, rows, 0, paid, lines) for paid, lines in ((1, 3), (0, 7)))
    learner = learner_of(Shape(ROWS, 1, 1, reward), LearnerOptions(prior), [log], confidence=0)
    for _ in range(300):
        chance = generator.random(ROWS)
        paid = generator.beta(0.3, 0.7, ROWS) if reward.is_range else (chance < 0.3) * 1.0
        learner.add_live(count_steps(reward, rows, 0, paid))
        learner.apply_guard()
    assert len(learner.released) / ROWS <= 0.01 + 3 * np.sqrt(0.01 * 0.99 / ROWS)


@pytest.mark.parametrize("logged", [0.01, 0.1, 0.99])
@pytest.mark.slow
def test_true_bounds_are_kept_when_the_rewards_change_size_but_not_mean(logged):
    reward, rows = Reward((0.0, 1.0), is_range=True), np.arange(ROWS)
    log, generator = count_steps(reward, rows, 0, logged, 20_000), np.random.default_rng(0)
    learner = learner_of(Shape(ROWS, 1, 1, reward), LearnerOptions(), [log], confidence=0)
    for _ in range(1_000):
        learner.add_live(count_steps(reward, rows, 0, (generator.random(ROWS) < logged) * 1.0))
        learner.apply_guard()
    assert len(learner.released) / ROWS <= 0.01 + 3 * np.sqrt(0.01 * 0.99 / ROWS)


def test_a_fall_in_a_wide_range_is_doubted_long_before_it_can_be_proved():
    reward = Reward((0.0, 1000.0), is_range=True)
    logs = [count_steps(reward, 0, action, paid, 100_000) for action, paid in enumerate((10, 6))]
    learner = learner_of(shape := Shape(1, 2, 1, reward), LearnerOptions(), logs, confidence=0)
    learner.add_live(count_steps(reward, 0, 0, 3, 200))
    assert not learner.apply_guard()
    maker = DecisionMaker(learner, weigh_evidence(shape, [], 0), AgentSettings(seed=0))
    assert_mean([plan.actions[0] for plan in maker.plans_for([Case(0)] * 2_000, Counters())], 0.98)
    learner.add_live(count_steps(reward, 0, 0, 3, 5_000))
    assert learner.apply_guard() == {Release(Table.REWARDS, 0, 0)}


@pytest.mark.parametrize("prior", ["adaptive", "uniform"])
def test_a_refuted_row_alone_drops_its_logs(prior):
    live = [flips(0, 4, 36), flips(1, 12, 28)]
    learner = learner_of(method=LearnerOptions(prior), logs=STALE_LOGS, live=live)
    assert learner.released == {Release(Table.REWARDS, 0, 0)}
    drawn, unseen = drawn_values(learner)[:, 0], 0.5 if prior == "adaptive" else 1
    assert_mean(drawn[:, 0], (4 + unseen) / (40 + 2 * unseen))
    assert abs(drawn[:, 1] - 0.3).max() < 0.02


def test_nothing_is_released_until_the_guard_is_applied():
    learner = learner_of(method=LearnerOptions(), logs=STALE_LOGS)
    learner.add_steps([(0, 0, 0.0, NO_TRANSITION)] * 40)
    assert learner.refuted() == learner.refuted() == {Release(Table.REWARDS, 0, 0)}
    assert drawn_values(learner, 50)[:, 0, 0].min() > 0.3
    assert not learner.released
    assert learner.apply_guard() == learner.released == {Release(Table.REWARDS, 0, 0)}
    assert learner.apply_guard() == learner.refuted() == set()
    assert drawn_values(learner, 50)[:, 0, 0].max() < 0.3


@pytest.mark.parametrize(("successes", "likeliest"), [(4, 0.3), (20, 0.5), (39, 0.8)])
def test_the_ratio_is_a_beta_binomial_over_the_likeliest_within_the_bounds(successes, likeliest):
    live = [flips(0, successes, 40 - successes)]
    posterior = statistics_of(learner_of(logs=[total(STALE_LOGS)], live=live, confidence=0))
    pair = posterior.pairs[0]
    ratio = log_ratio(posterior.settings, pair, posterior.entries[pair.start : pair.stop], False)
    wanted = betabinom.logpmf(successes, 40, 0.5, 0.5) - binom.logpmf(successes, 40, likeliest)
    assert ratio == pytest.approx(wanted)


def test_without_the_guard_wrong_bounds_hold_for_ever():
    learner = learner_of(logs=STALE_LOGS, live=[flips(0, 1000, 9000)])
    assert not learner.released
    assert drawn_values(learner)[:, 0, 0].min() > 0.57
