"""The answer from single steps that cannot be linked into episodes, which is that any is possible.

Worlds with and without a lasting trait can have the same counts of single steps, and rank two
policies in opposite orders.
"""

from collections.abc import Sequence

from ctpsrl.inference.comparison.estimator import LowerBound, Scorer
from ctpsrl.inference.comparison.policies import Logs, Policy, are_the_same, difference_range
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.jit import Integers


class UnlinkedEstimator:
    """Allow each policy the whole range of returns."""

    def __init__(self, logs: Logs) -> None:
        self.logs = logs

    @staticmethod
    def applies_to(logs: Logs) -> bool:
        return logs.is_unlinked

    def work(self, policies: Sequence[Policy]) -> float:
        return 0.0

    def scorer(self, gammas: Sequence[float], risk: Risk) -> Scorer:
        def score(
            policy: Policy | None, against: Policy | None, among: Integers | None
        ) -> Sequence[LowerBound]:
            worst = difference_range(self.logs.shape, policy, against)[0]
            return [LowerBound(0.0 if are_the_same(policy, against) else worst, [])]

        return score
