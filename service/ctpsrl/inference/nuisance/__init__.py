"""Cross-fitted models of the propensity and the mean reward, which need no tuning.

`fitting.fit_logs` fits them once for a set of logs. The estimator in `estimators.rows` then answers
any question from the result.
"""
