"""The learner for feature columns at horizon 1: Thompson sampling on a Bayesian linear regression.

`fit` builds a `model` from the logs and the live outcomes, and `learner` serves and updates it. The
regressors are described in `design`. Rewards are positions, which means that they are scaled to [0,
1] so that higher is better.
"""
