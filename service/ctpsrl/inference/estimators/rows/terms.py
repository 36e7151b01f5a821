"""Write the difference between two policies as a sum of terms, one for each action and sign."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.comparison.policies import (
    AS_LOGGED,
    CasePolicy,
    FixedPolicy,
    LoggedPolicy,
    Placed,
    Policy,
    actions_of,
)
from ctpsrl.inference.estimators.rows.sources import Cases, Evidence, Source, action_source
from ctpsrl.jit import Flags, Floats, Integers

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

    def net_shifts(self, sign: int) -> Floats:
        """Return what the costs add to each case's score, where the reward is times `sign`."""
        shifts = sign * self.cases.shape.net_shifts
        if self.action is None:
            return self.sources[0].scores_of(shifts)
        return np.asarray(shifts[self.action] * self.cases.asked)

    def unseen_cost(self, sign: int, weights: Floats) -> float:
        """Return the change in the estimate if one more row of a log had the worst cost."""
        source, shifts = self.sources[0], sign * self.cases.shape.net_shifts
        if self.action is not None or self.cases.action is not None:
            return 0.0
        sizes = weights[source.taken] * source.row_weights
        own = shifts[self.cases.fit.sample.rows.actions[self.cases.rows[source.taken]]]
        return float(np.mean((sizes * (shifts.min() - own))[sizes > 0])) if sizes.any() else 0.0


def terms_of(
    placed: Placed,
    shape: Shape,
    policies: Sequence[Policy | None],
    weights: Floats,
    among_action: int | None,
) -> Iterator[Term]:
    """Where both policies take the same action, it cancels, and nothing need be known about it."""
    fit, rows = placed.fit, np.flatnonzero(weights)
    named = np.unique(np.concatenate([actions_of(each, shape) for each in policies])).tolist()
    followed = (each.dataset for each in policies if isinstance(each, LoggedPolicy | CasePolicy))
    choices = [*map(LoggedPolicy, dict.fromkeys(followed)), *named]
    for sign in (1, -1):
        for choice in choices:
            added, subtracted = (_share(each, choice, placed, rows, shape) for each in policies)
            own = sign * (added - subtracted)
            if not (used := own > _ROUNDING).any():
                continue
            at = rows[used]
            cases = Cases(fit, shape, at, weights[at] * own[used], among_action)
            if isinstance(choice, LoggedPolicy):
                yield Term(cases, sign, None, [Source(cases, choice.dataset)])
            else:
                sources = [action_source(cases, k, choice) for k in fit.memberships]
                yield Term(cases, sign, choice, sources)


def _share(
    policy: Policy | None, choice: int | LoggedPolicy, placed: Placed, rows: Integers, shape: Shape
) -> Floats:
    """Return the probability that a policy takes an action, or follows a log, in each row."""
    if isinstance(policy, CasePolicy):
        wanted = AS_LOGGED if choice == LoggedPolicy(policy.dataset) else choice
        if isinstance(wanted, int):
            return np.asarray(policy.actions[rows] == wanted, np.float64)
    elif isinstance(policy, FixedPolicy) and isinstance(choice, int):
        return policy.at(np.arange(shape.observations) * shape.actions + choice)[
            placed.strata[rows]
        ]
    return np.broadcast_to(float(policy == choice), len(rows))


def unseen_harm(source: Source, evidence: Evidence, weights: Floats) -> float:
    """Return the change in the estimate if one more row had the worst reward.

    Logged propensities show how much a row can weigh. Otherwise the row is a typical one.
    """
    weights = weights[source.taken]
    harms, sizes = weights * evidence.worst, weights * source.row_weights
    if not sizes.any():
        return 0.0
    return float(harms.min() if source.has_logged_weights else np.mean(harms[sizes > 0]))
