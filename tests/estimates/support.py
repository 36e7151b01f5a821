"""Small studies whose true effects are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

FEATURES = ["x0", "x1", "x2"]


def study(seed, rows=2000, effect=0.5, habit=1.0, noise=1.0):
    """The features drive both action and reward. The effect grows with x0 from `effect` at 0."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(rows, 3)), columns=FEATURES)
    index = log["x0"] + (log["x1"] > 0.3)
    log["p"] = expit(habit * (0.7 * index - 0.3))
    treated = rng.random(rows) < log["p"]
    log["gain"] = effect + 0.5 * log["x0"]
    log["reward"] = index + treated * log["gain"] + noise * rng.normal(size=rows)
    return log.assign(action=np.where(treated, "new", "old"))


def logged(log):
    return log.drop(columns=["p", "gain"])


def assert_near(found, truth, errors=3):
    assert abs(found["estimate"] - truth) < errors * found["standard_error"], found


def holds(found, truth):
    return found["lower"] <= truth <= found["upper"]
