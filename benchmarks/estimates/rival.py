"""DoubleML's interactive regression model, with boosted trees that stop early."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from doubleml import DoubleMLAPOS, DoubleMLData, DoubleMLIRM
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


class Answer(NamedTuple):
    estimate: float
    lower: float
    upper: float


def double_ml(features: pd.DataFrame, actions, rewards, units=None, score="ATE", seed=0) -> Answer:
    """Compare action 1 with action 0, with five folds and the library's other defaults."""
    np.random.seed(seed)
    inputs = pd.get_dummies(features, dtype=float).astype(float)
    inputs.columns = names = [f"x{k}" for k in range(inputs.shape[1])]
    table = inputs.assign(d=np.asarray(actions, float), y=np.asarray(rewards, float))
    clusters = {}
    if units is not None:
        table, clusters = table.assign(unit=np.asarray(units)), {"cluster_cols": "unit"}
    data = DoubleMLData(table, "y", "d", names, force_all_x_finite="allow-nan", **clusters)
    trees = {"early_stopping": True, "max_leaf_nodes": 15, "max_iter": 200}
    is_binary = set(table["y"]) == {0, 1}
    outcome = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
    learners = outcome(**trees), HistGradientBoostingClassifier(**trees)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if table["d"].max() > 1:
            fitted = DoubleMLAPOS(data, *learners, treatment_levels=[0, 1]).fit().causal_contrast(0)
            return Answer(fitted.thetas[0], *fitted.confint().iloc[0])
        fitted = DoubleMLIRM(data, *learners, score=score).fit()
    return Answer(fitted.coef[0], *fitted.confint().iloc[0])
