"""What the learner makes of logs, of rare rewards and of bad luck."""

from dataclasses import replace

import numpy as np
import pytest

from ctpsrl.learners.linear.cases import Contexts, Log, TrainingRows
from ctpsrl.learners.linear.feature_importance import importances, log_uses
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.prior import Group
from tests.learners.features.making import (
    ACTIONS,
    best_actions,
    expert_model,
    learner_after,
    make_contexts,
    make_rewards,
    make_rows,
    share_right,
)

CONTEXTS = make_rows(300, 9).contexts


def play(model, decisions):
    learner, generator = LinearLearner(model, ACTIONS), np.random.default_rng(0)
    for first in range(0, decisions, 20):
        contexts = make_contexts(20, generator)
        chosen = learner.rank(contexts, 0, first).actions[:, 0]
        learner.add(contexts, chosen, make_rewards(contexts, chosen, generator))
    return learner


def test_an_experts_log_helps_from_the_first_decision():
    learner = LinearLearner(expert_model(), ACTIONS)
    assert share_right(learner) > 0.6
    assert log_uses(learner, CONTEXTS)[0].use == "untested"
    assert share_right(play(expert_model(), 200)) > 0.9


def test_an_expert_who_logged_no_rewards_is_imitated():
    log = replace(make_rows(1_500, 1, best_actions), rewards=np.full(1_500, np.nan))
    learner = play(fit_model(ACTIONS, [Log("a", [log])]), 600)
    assert log_uses(learner, CONTEXTS)[0].use == "imitated"
    assert share_right(learner) > 0.9


def test_a_random_log_is_believed():
    learner = play(fit_model(ACTIONS, [Log("a", [make_rows(1_500, 1)])]), 600)
    assert log_uses(learner, CONTEXTS)[0].use == "believed"
    assert share_right(learner) > 0.85


def test_a_log_of_another_world_is_dropped():
    old = make_rows(1_500, 1, best_actions)
    stale = replace(old, actions=(old.actions + 1) % ACTIONS)
    learner = play(fit_model(ACTIONS, [Log("a", [stale])]), 800)
    assert log_uses(learner, CONTEXTS)[0].use == "dropped"
    assert share_right(learner) > 0.85


def test_only_the_features_that_decide_matter():
    rows = make_rows(1_500, 2)
    learner = learner_after(fit_model(ACTIONS, live=rows), rows)
    number, idle_number, category, idle_category = importances(learner, rows.contexts)
    assert min(number, category) > 0.05 > 0.01 > max(idle_number, idle_category)


def test_what_lifts_every_action_alike_is_learned_as_shared():
    rows, generator = make_rows(4_000, 3), np.random.default_rng(1)
    chances = 0.2 + 0.5 * (rows.contexts.numbers[:, 0] > 0)
    alike = replace(rows, rewards=1.0 * (generator.random(4_000) < chances))
    spreads = fit_model(ACTIONS, live=alike).spreads.values
    assert spreads[Group.COMMON] > 3 * spreads[Group.COARSE]


def test_the_noise_is_learned_so_tiny_rewards_teach_as_well():
    rows = make_rows(4_000, 4)
    tiny = replace(rows, rewards=rows.rewards / 50)
    learner = learner_after(fit_model(ACTIONS, live=tiny), tiny)
    assert learner.noises()[0] < 0.015
    assert share_right(learner) > 0.8


@pytest.mark.parametrize(("steady", "chance"), [(0.3, 0.5), (0.02, 0.06)])
def test_an_action_that_was_unlucky_at_first_comes_back(steady, chance):
    """The other action always pays the same, so the noise seems to be next to none."""
    contexts, generator = Contexts.of(np.empty((100, 0))), np.random.default_rng(5)
    actions = np.arange(100) >= 92
    learner = learner_after(
        FeatureModel.starting(2), TrainingRows.of(contexts, actions, steady * ~actions), 2
    )
    for first in range(0, 20_000, 100):
        chosen = learner.rank(contexts, 1, first).actions[:, 0]
        learner.add(contexts, chosen, np.where(chosen, generator.random(100) < chance, steady))
    assert chosen.mean() > 0.9
