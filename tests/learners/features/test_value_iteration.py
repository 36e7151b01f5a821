import numpy as np
import pytest

from benchmarks.episodes.ours import default_agent
from ctpsrl.agent.live_transitions import SAMPLE_SIZE, sample_outcomes
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.counts import END
from ctpsrl.learners.linear.cases import Contexts, TrainingRows
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.transitions import Returns, Transitions, sample_episodes
from ctpsrl.learners.linear.tuning import EPISODES
from ctpsrl.learners.linear.value_iteration import targets_of
from ctpsrl_sim.episodic import CartPole
from ctpsrl_sim.episodic.play import play_episodes

RETURNS = Returns.of(Shape(1, 2, 3, Reward((0.0, 1.0))))


def episode(gains, allowed=(True, True), name=0):
    steps = np.arange(len(gains))
    return Transitions(
        Contexts.of(np.c_[steps, np.full(len(steps), name)]),
        np.tile(allowed, (len(steps), 1)),
        np.zeros(len(steps), np.int64),
        np.array(gains, float),
        np.ones(len(steps)),
        np.append(steps[1:], END),
    )


@pytest.mark.parametrize(
    ("shape", "least", "most"),
    [
        (Shape(1, 2, 2, Reward((0.0, 2.0))), [0, 0, 0], [2, 1, 0]),
        (Shape(1, 2, 2, Reward((1.0, 3.0)), "min"), [-3, -1.5, 0], [-0.5, -0.5, 0]),
        (Shape(1, 2, 2, Reward((0.0, 1.0)), returns=(0, 1)), [0, 0, 0], [1, 1, 0]),
    ],
)
def test_the_possible_returns_allow_for_an_early_end(shape, least, most):
    returns = Returns.of(shape)
    assert (returns.least.tolist(), returns.most.tolist()) == (least, most)


def test_targets_follow_the_equation():
    values, decay = np.array([[0, 0], [0.5, 0.8], [0.2, 0.6]]), EPISODES.trace_decay
    second = 0 + 0.6 + decay * (1 - 0.2)
    first = 1 + 0.8 + decay * (second - 0.5)
    assert targets_of(episode([1, 0, 1]), RETURNS, values) == pytest.approx([first, second, 1])
    assert targets_of(episode([1, 0, 1]), RETURNS).tolist() == [2, 1, 1]


def test_targets_count_on_no_forbidden_action_and_no_impossible_return():
    values = np.array([[0, 0], [0, 0], [0.2, 50]])
    limited = targets_of(episode([0, 0, 0.2], allowed=(True, False)), RETURNS, values)
    assert limited[1] == pytest.approx(0.2)
    assert targets_of(episode([0, 0, 1]), RETURNS, values)[1] == 1


def test_a_sample_of_a_log_holds_whole_episodes_from_all_of_it():
    batches = (
        Transitions.join([episode([0, 0, 1], name=50 * b + k) for k in range(50)]) for b in range(8)
    )
    sample = sample_episodes(batches, 300, np.random.default_rng(0))
    names = sample.states.numbers[:, 1]
    assert 297 <= len(sample) <= 303
    assert set(np.unique(names, return_counts=True)[1]) == {3}
    assert (names[sample.episodes()] == names).all()
    assert abs(names.mean() - 199.5) < 4 * 115 / np.sqrt(100)


@pytest.mark.parametrize("stored", [1_000, 1_000_000, 50_000_000])
def test_a_fit_reads_a_bounded_sample_of_any_history(stored):
    class Outcomes:
        def first(self):
            return 11

        def among(self, numbers):
            return numbers

    sample = sample_outcomes(Outcomes(), 10 + stored)
    assert len(set(sample.outcomes)) == len(sample.outcomes) <= SAMPLE_SIZE
    assert (sample.outcomes[0], sample.outcomes[-1], sample.stored) == (11, 10 + stored, stored)


def test_drawn_weights_have_the_posteriors_mean_and_a_narrowed_spread():
    generator, draws = np.random.default_rng(0), 4_000
    contexts = Contexts.of(generator.normal(size=(60, 2)))
    rows = TrainingRows.of(contexts, generator.integers(2, size=60), generator.random(60))
    learner = LinearLearner(fit_model(2, live=rows), 2)
    learner.add(rows.contexts, rows.actions, rows.rewards)
    regressors = learner.model.design.regressors(contexts[:1], 2)
    drawn = np.array([regressors.values(each)[0] for each in learner.draw_weights(1, 0, draws)])
    [means], [deviations] = learner.estimate(contexts[:1])
    scores, wide = (drawn - means) / deviations, EPISODES.wide_share
    variance = wide + (1 - wide) * EPISODES.narrowing**2
    assert (np.abs(scores.mean(axis=0)) < 4 * np.sqrt(variance / draws)).all()
    error = np.square(scores).std(axis=0) / np.sqrt(draws)
    assert (np.abs(np.square(scores).mean(axis=0) - variance) < 4 * error).all()


@pytest.mark.slow
def test_an_agent_abandons_a_log_whose_advice_is_backwards():
    domain = CartPole()
    _, returns = play_episodes(domain, default_agent(domain, "stale", 7), 14, 7)
    assert returns[0] < 30
    assert returns[-6:].mean() > 60
