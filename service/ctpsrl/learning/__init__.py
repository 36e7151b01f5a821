"""CT-PSRL: a posterior truncated by causal bounds, and policies drawn from it.

Pure: counts and a Generator in, rankings out.
"""

from ctpsrl.learning.learner import Draw, Learner, Mask, Release, warm_up
from ctpsrl.learning.method import Method, Recipe

__all__ = ["Draw", "Learner", "Mask", "Method", "Recipe", "Release", "warm_up"]
