"""The cross-fitted doubly robust estimator, with sharp bounds under hidden bias.

It adjusts for features, times and propensities, and clusters its errors. The models that it needs
are fitted beforehand, in `inference.nuisance`.
"""
