"""Safe mode, which serves the logged action with the best worst case."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.values import safe_ranking
from ctpsrl.learners.base import Policy, Release

_LOGGED, _DEFAULT, _UNKNOWN, _REFUTED = range(4)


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
        self.basis, shape = (version, released, default), evidence.shape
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

    def reordered(
        self, rankings: NDArray[np.uint16], observations: Sequence[int]
    ) -> NDArray[np.uint16]:
        """Sort `rankings` (..., observations, actions) stably into those tiers."""
        tiers = self._tiers[np.array(observations, int)[:, None], rankings]
        return np.take_along_axis(rankings, tiers.argsort(kind="stable"), -1)
