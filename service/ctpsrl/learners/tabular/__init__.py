"""CT-PSRL: a posterior truncated by causal bounds, and policies drawn from it.

Counts and a source of randomness go in, and rankings come out. The source is Algorithm 1 of
"Leveraging diverse offline data in POMDPs with unobserved confounders", called the paper here.

    posterior/    sufficient statistics, their updating, and draws from them
    prior/        what the defaults add to the paper's flat prior, one part to a file
    planning      from a drawn model to rankings
    guard         the test that releases a pair from wrong bounds
    changes       the test that a pair's rewards have changed
    picks         a second learner, by the baseline's pick
    learner       the one object that callers use
"""

from ctpsrl.learners.tabular.learner import Draw, Release, TabularLearner, warm_up
from ctpsrl.learners.tabular.masks import Mask
from ctpsrl.learners.tabular.method import LearnerOptions, PriorOptions

__all__ = ["Draw", "LearnerOptions", "Mask", "PriorOptions", "Release", "TabularLearner", "warm_up"]
