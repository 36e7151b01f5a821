"""The interface between estimators and the routine that turns their scores into intervals.

To add an estimator, implement `Estimator` and list it in `inference.estimators.ESTIMATORS`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ctpsrl.inference.comparison.policies import Logs, Policy
from ctpsrl.inference.comparison.sampling_error import Risk, Scores
from ctpsrl.jit import Integers


class LowerBound(NamedTuple):
    """An estimate of the smallest difference that the logs allow, before sampling error.

    Attributes:
        value: The estimated bound.
        scores: The influence of each row on `value`. Parts that come from the same rows but
            cannot be matched row by row are listed separately, and their errors are added.
        bias: The amount by which `value` is estimated to be too high. A negative bias corrects
            the point estimate, but never narrows the interval.
        has_conflict: Whether the datasets contradict each other.
    """

    value: float
    scores: Sequence[Scores]
    bias: float = 0.0
    has_conflict: bool = False


Scorer = Callable[[Policy | None, Policy | None, Integers | None], Sequence[LowerBound]]
"""A function that bounds the mean net return of one policy minus that of another from below.

A policy that is None earns 0. The last argument selects observations, or is None for all. If there
are several bounds they share the error probability, the highest limit is used, and the first one
gives the point estimate.
"""


class Estimator(Protocol):
    """A method of bounding the difference between two policies, from counts or from rows.

    One instance serves every question of a request, so it can fit its models once.
    """

    logs: Logs

    def __init__(self, logs: Logs) -> None: ...

    @staticmethod
    def applies_to(logs: Logs) -> bool:
        """Return whether this estimator can handle the logs."""

    def work(self, policies: Sequence[Policy]) -> float:
        """Estimate the work of one lower bound, in units of adding up one number."""

    def scorer(self, gammas: Sequence[float], risk: Risk) -> Scorer:
        """Return a scorer that assumes these limits on hidden bias, one for each dataset."""
