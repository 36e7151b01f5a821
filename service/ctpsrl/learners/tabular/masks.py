"""The sets of allowed actions that each observation has had, which the planner averages over."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Flags, Floats, Integers


class Mask(NamedTuple):
    """A set of allowed actions (None for all), and how often it was `seen`."""

    allowed: tuple[int, ...] | None
    seen: float


class MaskArrays(NamedTuple):
    """All masks as flat arrays. Observation o has those from `starts[o]` to `starts[o + 1]`.

    An observation with no mask allows every action.
    """

    starts: Integers  # (observations + 1,)
    shares: Floats  # (masks,) summing to 1 at each observation
    allowed: Flags  # (masks, actions)


class Masks:
    def __init__(self, available: Flags) -> None:
        """`available` is (observations, actions), and limits what any mask allows."""
        self._available, (self._observations, self._actions) = available, available.shape
        self._by_observation: dict[int, tuple[Floats, Flags]] = {
            o: (np.ones(1), available[[o]]) for o in np.flatnonzero(~available.all(1)).tolist()
        }
        self._retired: list[int] = []
        self._arrays: MaskArrays | None = None

    def retire(self, actions: Collection[int]) -> None:
        self._retired, self._arrays = list(actions), None

    def replace(self, observation: int, masks: Sequence[Mask]) -> None:
        allowed = np.zeros((len(masks), self._actions), bool)
        for flags, mask in zip(allowed, masks, strict=True):
            flags[slice(None) if mask.allowed is None else list(mask.allowed)] = True
        allowed &= self._available[observation]
        # A mask from before the problem's available actions changed may now be empty.
        allowed[~allowed.any(axis=1)] = self._available[observation]
        seen = np.array([mask.seen for mask in masks], np.float64)
        self._by_observation[observation] = seen / seen.sum(), allowed
        self._arrays = None

    def arrays(self) -> MaskArrays:
        if self._arrays is None:
            counts = np.zeros(self._observations + 1, np.int64)
            shares, allowed = [np.empty(0)], [np.empty((0, self._actions), bool)]
            usual = np.ones(1), np.ones((1, self._actions), bool)
            everywhere = dict.fromkeys(range(self._observations) if self._retired else (), usual)
            for observation, (own_shares, own_allowed) in sorted(
                (everywhere | self._by_observation).items()
            ):
                counts[observation + 1] = len(own_shares)
                shares.append(own_shares)
                allowed.append(own_allowed)
            flags = np.vstack(allowed)
            left = flags & ~np.isin(range(self._actions), self._retired)
            flags = np.where(left.any(axis=1, keepdims=True), left, flags)
            self._arrays = MaskArrays(counts.cumsum(), np.concatenate(shares), flags)
        return self._arrays
