"""A live step gives the same cells as a logged one."""

import numpy as np
import pytest

from ctpsrl.domain.problem import Reward
from ctpsrl.inference import step_counter
from ctpsrl.inference.counts import CELL, NO_TRANSITION, total
from ctpsrl.learners.tabular.posterior.step_cells import CELLS_PER_STEP, step_cells

STEPS = 3_000


@pytest.mark.parametrize("spacing", [1, 5_000], ids=["dense", "sorted"])
@pytest.mark.parametrize("reward", [Reward((-1.0, 0.0, 4.0)), Reward((-1.0, 4.0), is_range=True)])
def test_counting_in_batches_agrees_with_one_step_at_a_time(reward, spacing, monkeypatch):
    monkeypatch.setattr(step_counter, "_MIN_ROWS_TO_SORT", 1_000)
    generator = np.random.default_rng(0)
    # Sorted observations make the dense array grow from one batch to the next.
    o = np.sort(generator.integers(0, 8, STEPS)) * spacing
    a, y = generator.integers(0, 40, STEPS), generator.integers(NO_TRANSITION, 4, STEPS)
    r, w = generator.choice([-1, -0.5, 0, 1.5, 4, np.nan], STEPS), generator.random(STEPS)
    counter = step_counter.StepCounter(reward)
    for batch in np.split(np.arange(STEPS), [1_400, 1_500]):
        counter.add(o[batch], a[batch], r[batch], w[batch], y[batch])

    values, cells, size = np.array(reward.values), np.empty(STEPS * CELLS_PER_STEP, CELL), 0
    for step in zip(o, a, r, y, w, strict=True):
        size += step_cells(values, reward.is_range, *step, cells[size:])
    counted, expected = counter.counts(), total([cells[:size]])
    places = ["table", "observation", "action", "outcome"]
    assert counted[places].tolist() == expected[places].tolist()
    assert counted["weight"] == pytest.approx(expected["weight"], rel=1e-12)
