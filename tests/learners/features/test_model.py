"""Fitting, odd values, bounded costs and storage."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ctpsrl.learners.linear import encoder, fit, forest_fit
from ctpsrl.learners.linear.cases import Contexts, Log, TrainingRows
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.forest import average_leaves
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.tuning import TUNING
from tests.learners.features.making import (
    ACTIONS,
    best_actions,
    expert_model,
    learner_after,
    make_rows,
    share_right,
)


def test_exported_trees_predict_as_the_library_does():
    rows, generator = make_rows(400, 0, best_actions), np.random.default_rng(0)
    trees = forest_fit.grow_trees(rows.contexts.numbers, rows, ACTIONS, generator)
    at_thresholds = np.repeat(trees[0].tree_.threshold[:, None], 2, axis=1)
    asked = np.vstack([generator.normal(size=(200, 2)), at_thresholds])
    values = [tree.tree_.value[tree.tree_.children_left < 0, 0] for tree in trees]
    leaves = forest_fit.export(trees).find_leaves(asked)
    expected = np.mean([tree.predict_proba(asked) for tree in trees], axis=0)
    assert np.allclose(average_leaves(leaves, np.vstack(values, dtype=np.float32)), expected)


def test_a_fit_is_repeatable_and_survives_saving():
    content = expert_model().to_bytes()
    assert expert_model.__wrapped__().to_bytes() == content
    loaded, rows = FeatureModel.from_bytes(content), make_rows(50, 1)
    assert loaded.to_bytes() == content
    estimates = [learner_after(m, rows).estimate(rows.contexts) for m in (loaded, expert_model())]
    assert np.allclose(*estimates)


def test_serving_and_fitting_live_cases_load_no_tree_library():
    code = (
        "import sys; from ctpsrl.learners.linear import feature_importance, fit;"
        "model = fit.FeatureModel.from_bytes(sys.stdin.buffer.read());"
        "cases = feature_importance.Contexts.of([[1.0]]);"
        "feature_importance.LinearLearner(model, 3).rank(cases, 0, 0);"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], input=expert_model().to_bytes(), check=True)


def test_a_damaged_model_is_refused():
    content = expert_model().to_bytes()
    arrays = dict(np.load(io.BytesIO(content)))
    damaged = [b"", content[:-30], content[:500] + b"\xff" + content[501:]]
    for name, array in arrays.items():
        wrongs = [array.astype(object), array[:-1], array[None]] if array.size else []
        if array.size and array.dtype.kind == "i":
            wrongs += [array + 10**6, array - 10**6]
        if array.size and array.dtype.kind == "f":
            wrongs.append(array * np.nan)
        for wrong in wrongs if name != "outline" else []:
            np.savez(buffer := io.BytesIO(), **{**arrays, name: wrong})
            damaged.append(buffer.getvalue())
    for each in damaged:
        with pytest.raises(ValueError, match="not a whole FeatureModel"):
            FeatureModel.from_bytes(each)


def test_a_tree_with_a_cycle_is_refused():
    forest = expert_model().design.logs[0].forest
    with pytest.raises(ValueError, match="cycle"):
        replace(forest, children=np.zeros_like(forest.children))


def test_sums_of_another_model_and_wrong_lines_are_refused():
    learner, contexts = LinearLearner(expert_model(), ACTIONS), make_rows(1, 0).contexts
    with pytest.raises(ValueError, match="another model"):
        learner.add_sums(FeatureModel.starting(ACTIONS).logged)
    for action, reward, weight in [(3, 1, 1), (-1, 1, 1), (0, np.inf, 1), (0, 1, np.nan)]:
        with pytest.raises(ValueError, match="must be"):
            learner.add(contexts, [action], [reward], [weight])
    assert not learner.sums.products.any()


def test_odd_values_later_features_and_later_actions_are_served():
    learner = LinearLearner(expert_model(), ACTIONS + 1)
    odd = Contexts.of(
        [[np.nan, 1e308, 5], [-1e308, np.nan, 6]], [[None, "new", "x"], ["a", "", "y"]]
    )
    learner.add(odd, [3, 0], [1, 0])
    assert np.isfinite(learner.estimate(odd)).all()
    assert np.array_equal(learner.estimate(odd), learner.estimate(odd.resized(2, 2)))
    assert (np.sort(learner.rank(odd, 2**70, 0).actions) == np.arange(4)).all()
    assert learner.rank(odd[:0], 0, 0).actions.shape == (0, 4)


@pytest.mark.parametrize("confounded", [True, False])
@pytest.mark.parametrize(
    ("numbers", "rewards"),
    [
        ([[1.0]], [1]),
        ([[np.nan]] * 3, [0, 0, 0]),
        ([[1e308], [-1e308], [0]], [np.nan] * 3),
        ([[5e-324], [0], [0]], [1, 1, 1]),
        ([[], []], [0.5, 0.5]),
    ],
)
def test_logs_with_next_to_nothing_in_them_are_fitted(numbers, rewards, confounded):
    rows = TrainingRows.of(Contexts.of(numbers), np.zeros(len(numbers)), rewards)
    model = fit_model(2, [Log("a", [rows], confounded), Log("empty", [])])
    learner = LinearLearner(FeatureModel.from_bytes(model.to_bytes()), 2)
    assert np.isfinite(learner.estimate(rows.contexts)).all()


def test_being_missing_is_learned_and_a_wild_value_spoils_nothing():
    rows = make_rows(1_500, 3)
    numbers = rows.contexts.numbers.copy()
    numbers[:, 1] = np.where(rows.contexts.categories[:, 0] == "a", np.nan, 1)
    numbers[0, 0] = 1e300
    hidden = replace(rows, contexts=Contexts.of(numbers))
    learner = LinearLearner(fit_model(ACTIONS, [Log("a", [hidden], False)]), ACTIONS)
    chosen = learner.estimate(hidden.contexts).means.argmax(axis=1)
    assert (chosen == best_actions(rows.contexts)).mean() > 0.9


def test_ids_and_hundreds_of_idle_features_cost_little():
    rows, generator = make_rows(1_200, 4), np.random.default_rng(0)
    ids = np.arange(1_200).astype(str)[:, None].astype(object)
    numbers = np.hstack([generator.normal(size=(1_200, 400)), rows.contexts.numbers])
    wide = replace(rows, contexts=Contexts(numbers, np.hstack([ids, rows.contexts.categories])))
    model = fit_model(ACTIONS, [Log("a", [wide[:1_000]], False)])
    assert model.design.encoder.width == encoder.MAX_COLUMNS
    assert 0 not in model.design.encoder.leveled
    chosen = LinearLearner(model, ACTIONS).estimate(wide.contexts[1_000:]).means.argmax(axis=1)
    assert (chosen == best_actions(rows.contexts[1_000:])).mean() > 0.8


def test_many_actions_keep_the_sums_small():
    model = fit_model(400, live=make_rows(300, 0))
    assert 400 * model.design.own**2 <= fit.MAX_SUM_CELLS
    assert model.design.own < TUNING.basis_size


def test_lines_past_the_sample_still_count(monkeypatch):
    monkeypatch.setattr(fit, "SAMPLE_ROWS", 200)
    rows = make_rows(2_000, 5, best_actions)
    chunks = list(rows.batches(300))
    model = fit_model(ACTIONS, [Log("a", chunks), Log("b", chunks, False)])
    assert model.logged.counts.sum() == 2_000
    assert model.design.logs[0].mean == pytest.approx(rows.rewards.mean(), abs=1e-3)
    assert share_right(LinearLearner(model, ACTIONS)) > 0.85


def test_the_smallest_of_many_datasets_share_a_model(monkeypatch):
    monkeypatch.setattr(fit, "MAX_LOG_MODELS", 2)
    logs = [Log(name, [make_rows(n, n)]) for name, n in [("a", 20), ("b", 60), ("c", 30)]]
    assert [log.names for log in fit_model(ACTIONS, logs).design.logs] == [("b",), ("c", "a")]


def test_unconfounded_lines_count_as_live_ones():
    rows = make_rows(300, 6)
    model = fit_model(ACTIONS, [Log("trial", [rows], confounded=False)])
    without = replace(model, logged=model.logged.zero(model.design, ACTIONS))
    logged, live = LinearLearner(model, ACTIONS), learner_after(without, rows)
    assert np.allclose(logged.estimate(rows.contexts), live.estimate(rows.contexts))


def test_fits_come_when_the_lines_have_doubled_and_then_stop():
    live = make_rows(40, 0)
    assert FeatureModel.starting(ACTIONS).next_fit == 32
    assert fit_model(ACTIONS, live=live).next_fit == 80
    assert expert_model().next_fit == 1_500
    assert replace(expert_model(), live_lines=TUNING.last_fit).next_fit is None
    older = replace(live, contexts=live.contexts.resized(1, 2).resized(2, 2))
    assert fit_model(ACTIONS, [Log("a", [older, older])], live).next_fit == 80
