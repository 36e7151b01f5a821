"""The regressors that predict the live reward or return. For a context x and an action a,

    r = own(x) . theta_a + [own(x)[:common], signals(x, a)] . w + noise.

own(x) holds 1, the basis functions, and a summary of what the logs say about all actions at x. The
summary lets an action benefit from a log that distinguishes contexts well but acts badly on them.
The weights w are shared by all actions, so every outcome informs them.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, compiled
from ctpsrl.learners.linear.archive import pack, require, require_shape
from ctpsrl.learners.linear.basis import Basis, empty_basis
from ctpsrl.learners.linear.cases import Contexts
from ctpsrl.learners.linear.encoder import Encoder
from ctpsrl.learners.linear.signals import SIGNALS, LogModel, Signal
from ctpsrl.learners.linear.tuning import TUNING

MAX_BATCH_CELLS = 500_000


class Regressors(NamedTuple):
    """`own` is (n, Design.own), and `signals` (n, actions, Design.signals)."""

    own: Floats
    signals: Floats

    def values(self, weights: NDArray[np.floating]) -> Floats:
        """Return the values (n, actions) under `weights` (actions, Design.width)."""
        own, shared = np.hsplit(weights, [self.own.shape[1]])
        return np.asarray(self.own @ own.T + np.einsum("nai,ai->na", self.signals, shared))

    def vectors(self) -> Floats:
        """Return each action's regressors, as (n, actions, Design.width)."""
        (n, actions, signals), own = self.signals.shape, self.own.shape[1]
        vectors = np.empty((n, actions, own + signals))
        vectors[:, :, :own], vectors[:, :, own:] = self.own[:, None], self.signals
        return vectors


@dataclass(frozen=True)
class Design:
    """Everything that maps a context to its regressors.

    The summary is L(x) @ `summary` - `summary_offset`, the principal components of the logs' lower
    bounds L(x), which are ordered by action and then by log.
    """

    actions: int
    encoder: Encoder
    basis: Basis
    logs: tuple[LogModel, ...]
    summary: Floats
    summary_offset: Floats
    horizon: int = 1

    @classmethod
    def blank(cls, actions: int, horizon: int = 1) -> "Design":
        """Return a design that ignores the context."""
        none, no_indices = np.empty(0), np.empty(0, np.int64)
        encoder = Encoder(0, 0, no_indices, none, none, no_indices, no_indices, ())
        return cls(actions, encoder, empty_basis(), (), np.empty((0, 0)), none, horizon)

    def __post_init__(self) -> None:
        require(self.actions > 0, "there is no action")
        require_shape(self.basis.stretch, self.encoder.width)
        require_shape(self.summary_offset, self.summary_offset.size)
        require_shape(self.summary, self.actions * len(self.logs), self.summary_offset.size)
        for log in self.logs:
            require(log.forest.width == self.encoder.width, "a forest is for other columns")
            require_shape(log.coefficients, 1 + self.basis.size, self.actions)

    @cached_property
    def digest(self) -> str:
        """Identify this design, since sums made under another one are meaningless here."""
        return hashlib.sha256(pack(self)).hexdigest()

    @cached_property
    def own(self) -> int:
        return 1 + self.basis.size + self.summary_offset.size

    @cached_property
    def common(self) -> int:
        # Above horizon 1, most of a target is the state's value, which all actions share.
        return self.own if self.horizon > 1 else 1 + min(self.basis.size, TUNING.common_functions)

    @cached_property
    def width(self) -> int:
        return self.own + self.signals

    @cached_property
    def signals(self) -> int:
        return SIGNALS * len(self.logs)

    @cached_property
    def batch_size(self) -> int:
        """Return the number of contexts whose regressors take a few megabytes to compute."""
        cells = len(self.basis.centres) + self.encoder.width + self.actions * (1 + self.signals)
        return max(1, MAX_BATCH_CELLS // cells)

    def regressors(self, contexts: Contexts, actions: int) -> Regressors:
        """Compute the regressors. Actions that were declared after the fit have signals of 0."""
        return self.regressors_of(self.encoder.encode(contexts), actions)

    def regressors_of(self, matrix: Floats, actions: int) -> Regressors:
        n, basis = len(matrix), self.basis.evaluate(matrix)
        signals = np.zeros((n, actions, self.signals))
        for index, log in enumerate(self.logs):
            place = slice(SIGNALS * index, SIGNALS * (index + 1))
            signals[:, : self.actions, place] = log.signals(matrix, basis)
        own = _own(basis, signals, self.actions, self.summary, self.summary_offset)
        return Regressors(own, signals)


@compiled
def _own(basis: Floats, signals: Floats, actions: int, summary: Floats, offset: Floats) -> Floats:
    (n, size), logs = basis.shape, signals.shape[2] // SIGNALS
    own = np.ones((n, 1 + size + len(offset)))
    for i in range(n):
        for j in range(size):
            own[i, 1 + j] = basis[i, j]
        components = own[i, 1 + size :]
        for j in range(len(offset)):
            components[j] = -offset[j]
        for action in range(actions):
            for log in range(logs):
                bound = signals[i, action, SIGNALS * log + Signal.LOWER_BOUND.value]
                for j in range(len(offset)):
                    components[j] += bound * summary[action * logs + log, j]
    return own
