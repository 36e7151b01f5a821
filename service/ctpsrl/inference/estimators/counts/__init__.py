"""The estimator that needs only counts.

Once a few choices are fixed, its lower bound is linear in the rows. `returns` computes the bound by
backward induction, and then each row's influence on it by the chain rule.
"""
