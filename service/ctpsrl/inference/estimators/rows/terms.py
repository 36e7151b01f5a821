"""Write the difference between two policies as a sum of terms, one for each action and sign."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy, Placed, Policy
from ctpsrl.inference.estimators.rows.sources import Cases, Evidence, Source, action_source
from ctpsrl.jit import Flags, Floats

_ROUNDING = 1e-12
_MIN_COMMON_CASES = 100


@dataclass(frozen=True, eq=False)
class Term:
    """The mean reward of one `action`, or of a log's own policy, in the cases that it applies to.

    The cases' weights include the policies' share of the action. `sign` is -1 if it is subtracted.
    """

    cases: Cases
    sign: int
    action: int | None
    sources: list[Source]

    @cached_property
    def common(self) -> Flags:
        """The cases that all logs cover, or all the cases if they have too few in common."""
        outside = [each.outside for each in self.sources if not each.outside.all()]
        common = ~np.any([np.zeros(len(self.cases.rows), bool), *outside], axis=0)
        return np.asarray(common | (common.sum() < _MIN_COMMON_CASES))


def terms_of(
    placed: Placed,
    shape: Shape,
    policies: Sequence[Policy | None],
    weights: Floats,
    among_action: int | None,
) -> Iterator[Term]:
    """Where both policies take the same action, it cancels, and nothing need be known about it."""
    fit, rows, shares = placed.fit, np.flatnonzero(weights), np.zeros(shape.pairs)
    for sign, policy in zip((1, -1), policies, strict=True):
        if isinstance(policy, FixedPolicy):
            shares[policy.pairs] += sign * policy.shares
        elif isinstance(policy, LoggedPolicy):
            cases = Cases(fit, shape.reward, rows, weights[rows], among_action)
            yield Term(cases, sign, None, [Source(cases, policy.dataset)])
    table, strata = shares.reshape(-1, shape.actions), placed.strata[rows]
    for sign in (1, -1):
        for action in np.flatnonzero((sign * table > _ROUNDING).any(axis=0)).tolist():
            own = sign * table[strata, action]
            if (used := own > _ROUNDING).any():
                at = rows[used]
                cases = Cases(fit, shape.reward, at, weights[at] * own[used], among_action)
                sources = [action_source(cases, k, action) for k in fit.memberships]
                yield Term(cases, sign, action, sources)


def unseen_harm(source: Source, evidence: Evidence, weights: Floats) -> float:
    """Return the change in the estimate if one more row had the worst reward.

    Logged propensities show how much a row can weigh. Otherwise the row is a typical one.
    """
    weights = weights[source.taken]
    harms, sizes = weights * evidence.worst, weights * source.row_weights
    if not sizes.any():
        return 0.0
    return float(harms.min() if source.has_logged_weights else np.mean(harms[sizes > 0]))
