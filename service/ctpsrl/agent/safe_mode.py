"""Safe mode: the best worst case among the actions that the logs can vouch for."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctpsrl.agent.records import Policy
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.values import safe_ranking
from ctpsrl.learners.tabular import Release

_LOGGED, _DEFAULT, _UNKNOWN, _REFUTED = range(4)


class SafeMode:
    """Logged actions come first, then the default, then unlogged ones, and refuted ones last.
    Only the first two kinds are `servable`."""

    def __init__(
        self, evidence: Evidence, version: int, released: frozenset[Release], default: int | None
    ) -> None:
        self.basis, shape = (version, released, default), evidence.shape
        each = (lines_per_pair(shape, d.counts, Table.REWARDS) for d in evidence.datasets)
        lines = sum(each, np.zeros(shape.pairs)).reshape(-1, shape.actions)
        self._tiers = tiers = np.where(lines > 0, _LOGGED, _UNKNOWN)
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
        """`rankings` is (..., observations, actions)."""
        tiers = self._tiers[np.array(observations)[:, None], rankings]
        return np.take_along_axis(rankings, tiers.argsort(kind="stable"), -1)
