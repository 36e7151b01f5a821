"""EconML's learners, on all the rows of the log, with boosted trees as their nuisance models.

They have no limit of their own, so they treat the cases with the highest predicted effect.
"""

import numpy as np
import pandas as pd
from econml.dml import CausalForestDML
from econml.dr import DRLearner
from econml.policy import DRPolicyTree
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


def _matrices(log, population):
    both = pd.concat([log[population.columns], population], ignore_index=True)
    gaps = both.isna().loc[:, lambda flags: flags.any()].add_suffix(" is missing")
    filled = both.fillna(both.median(numeric_only=True))
    matrix = pd.get_dummies(pd.concat([filled, gaps], axis=1)).to_numpy(float)
    return matrix[: len(log)], matrix[len(log) :]


def _top(effects, share, seed):
    """Treat at most `share` of the cases, where the effect is positive. Ties go at random."""
    order = np.lexsort((np.random.default_rng(seed).random(len(effects)), -effects))
    treated = np.zeros(len(effects), bool)
    treated[order[: int(share * len(effects))]] = True
    return treated & (effects > 0)


def treated_by_rivals(world, log, population, share, depth, seed):
    """Return, for each rival, the cases of the population that it treats."""
    logged, new = _matrices(log, population)
    rewards, treated = log["reward"].to_numpy(), (log["action"] == "treat").to_numpy(int)
    trees = {"max_depth": 3, "early_stopping": True, "random_state": seed}
    outcome = HistGradientBoostingRegressor(**trees)
    choice = HistGradientBoostingClassifier(**trees)
    nuisances = {"model_regression": outcome, "model_propensity": choice, "random_state": seed}
    forest = CausalForestDML(
        model_y=outcome, model_t=choice, discrete_treatment=True, random_state=seed, n_jobs=1
    )
    effects = {
        "causal forest": forest.fit(rewards, treated, X=logged).effect(new),
        "DR learner": DRLearner(**nuisances).fit(rewards, treated, X=logged).effect(new),
    }
    # The tree is also given the limit's price, as a cost of treating, so that it splits there.
    price = max(float(np.quantile(effects["causal forest"], 1 - share)), 0)
    for name, cost in (("policy tree", 0), ("policy tree, priced", price)):
        tree = DRPolicyTree(max_depth=depth, **nuisances)
        values = tree.fit(rewards - cost * treated, treated, X=logged).predict_value(new)
        effects[name] = values[:, -1] + cost
    return {name: _top(each, share, seed) for name, each in effects.items()}
