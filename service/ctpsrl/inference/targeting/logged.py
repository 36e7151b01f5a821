"""Apply a policy to logged rows, so that it can be compared."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.comparison.policies import AS_LOGGED
from ctpsrl.jit import Integers


def action_indices(
    problem: ProblemSpec, actions: Sequence[str | None], choices: Integers
) -> Integers:
    """Convert indices into `actions` to the problem's own indices, or to `AS_LOGGED`."""
    own = (
        AS_LOGGED if each is None else problem.actions.require(each, "action") for each in actions
    )
    return np.fromiter(own, np.int64)[choices]
