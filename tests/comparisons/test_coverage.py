"""The intervals of policies that choose case by case hold the truth, net of costs."""

import numpy as np
import pytest

from tests.comparisons.shop import BIG_SPENDERS, customers, shop

RUNS, ROWS, COST = 50, 300, 0.05
# Half of the customers get the coupon under each policy. It adds 0.25 for big spenders, and 0.225
# for those in the mood. The log gave it to half of all, for whom it adds 0.125.
TRUTHS = {"rules": (0.25 - COST) / 2, "column": (0.225 - COST) / 2 - (0.125 - COST) / 2}
QUESTIONS = {
    "rules": (BIG_SPENDERS, "none"),
    "column": ({"column": "model_pick"}, {"dataset": "test"}),
}


@pytest.fixture(scope="module")
def problem():
    """The rows of each observation are an experiment of their own, so one fit serves all runs."""
    log = customers(0, RUNS * ROWS).assign(observation=np.arange(RUNS * ROWS) % RUNS)
    return shop(log, observations=RUNS, costs={"coupon": COST})


@pytest.mark.parametrize("kind", TRUTHS)
def test_95_percent_of_intervals_hold_the_truth(problem, kind):
    found = [problem.compare(*QUESTIONS[kind], observations=run) for run in range(RUNS)]
    held = [each["lower"] <= TRUTHS[kind] <= each["upper"] for each in found]
    assert np.mean(held) >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / RUNS)
    errors = [(each["estimate"] - TRUTHS[kind]) / each["standard_error"] for each in found]
    assert abs(np.mean(errors)) < 3 / np.sqrt(RUNS)
    assert abs(np.std(errors) - 1) < 3 / np.sqrt(2 * RUNS)
