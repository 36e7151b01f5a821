"""CT-PSRL: posterior sampling from a Dirichlet posterior that is truncated by causal bounds.

The method is Algorithm 1 of "Leveraging diverse offline data in POMDPs with unobserved
confounders", which these modules call "the paper". Start with `learner`. `posterior` holds the
statistics and the sampler, `prior` what the defaults add to the paper's flat prior, `planner` turns
a drawn model into rankings, and `guard` detects bounds that are wrong.

Throughout, a pair is an observation with an action, and a table holds either the rewards or the
transitions of all pairs. A reward's position is the reward scaled to [0, 1], x = (r - low) / (high
- low).
"""

from ctpsrl.learners.tabular.learner import TabularLearner, warm_up, warm_up_draws, warm_up_updates
from ctpsrl.learners.tabular.options import LearnerOptions, PriorOptions

__all__ = [
    "LearnerOptions",
    "PriorOptions",
    "TabularLearner",
    "warm_up",
    "warm_up_draws",
    "warm_up_updates",
]
