"""Bound returns from whole episodes, with no Markov assumption.

`paths` follows a policy through a log and weights the episodes that agree with it. `scores` turns
that into one score for each episode, and `estimator` and `values` turn scores into intervals.
"""
