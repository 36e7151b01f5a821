"""Safe mode, which serves the logged action with the best worst case."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.values import action_values, safe_ranking
from ctpsrl.jit import Floats
from ctpsrl.learners.base import Policy, Release, widest_gap

_LOGGED, _DEFAULT, _UNKNOWN, _REFUTED = range(4)
# Equal worst cases are kept in their order by this share of the rewards' range.
_LEAST_GAP = 1e-7


def worst_cases(evidence: Evidence) -> Floats:
    """Return the worst net value (observations, actions) that the bounds allow."""
    lower, upper = action_values(evidence)
    return lower if evidence.shape.goal == "max" else upper


class SafeMode:
    """Safe mode's rankings of the actions, in four tiers.

    Actions that occur in the logs come first, then the default action, then the other actions, and
    last those whose logs were refuted by live outcomes. Only the first two tiers are `servable`. If
    a request allows none of those, the agent serves the request's baseline, or else the action with
    the best posterior mean.
    """

    def __init__(
        self, evidence: Evidence, version: int, released: frozenset[Release], default: int | None
    ) -> None:
        self.basis, self._evidence, shape = (version, released, default), evidence, evidence.shape
        each = (lines_per_pair(shape, d.counts, Table.REWARDS) for d in evidence.datasets)
        rows = sum(each, np.zeros(shape.pairs)).reshape(-1, shape.actions)
        self._tiers = tiers = np.where(rows > 0, _LOGGED, _UNKNOWN)
        if default is not None:
            tiers[:, default] = np.minimum(tiers[:, default], _DEFAULT)
        for _, observation, action in released:
            tiers[observation, action] = _REFUTED
        self.servable = tiers <= _DEFAULT
        ranking = self.reordered(safe_ranking(evidence), range(shape.observations))
        self.policy = Policy(ranking, "safe", version)

    @cached_property
    def _worst_cases(self) -> Floats:
        return worst_cases(self._evidence)

    def values(
        self,
        rankings: NDArray[np.unsignedinteger],
        observations: Sequence[int],
        worst: Floats | None,
    ) -> Floats:
        """Return the values (cases, actions) against which a limit's price is set, at horizon 1.

        They are the `worst` cases, or else the observation's. Each lower tier is so much worse that
        it is served only if the limit cannot be met otherwise.
        """
        shape, worst = (
            self._evidence.shape,
            self._worst_cases[observations] if worst is None else worst,
        )
        gaps = 2 * self._tiers[observations] + _LEAST_GAP * rankings.argsort()
        return np.asarray(worst - shape.sign * widest_gap(shape) * gaps)

    def reordered(
        self, rankings: NDArray[np.uint16], observations: Sequence[int]
    ) -> NDArray[np.uint16]:
        """Sort `rankings` (..., observations, actions) stably into those tiers."""
        tiers = self._tiers[np.array(observations, int)[:, None], rankings]
        return np.take_along_axis(rankings, tiers.argsort(kind="stable"), -1)
