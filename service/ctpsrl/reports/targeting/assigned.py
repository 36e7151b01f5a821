"""What a stored policy did with a table of cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ctpsrl.domain.problem import Labels
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.reports.targeting.records import PolicySummary

_STANDARD_ERRORS, _FAR_BELOW = 3, 0.5


@dataclass(frozen=True)
class AssignmentSummary:
    """`counts` are the cases that got each action, and `unchanged` are left to today's decision.

    `action_column` is `action`, unless the cases had a column of that name.
    """

    rows: int
    counts: dict[str, int]
    unchanged: int
    action_column: str
    out_of_date: bool
    over_limit: bool
    warnings: list[str]


def summarise_assignments(
    policy: PolicySummary,
    counts: Counter[str | None],
    action_column: str,
    warnings: Sequence[str],
    out_of_date: bool,
) -> AssignmentSummary:
    by_action, rows = {action: counts[action] for action in policy.shares}, counts.total()
    is_over, notes = _about_limit(policy, by_action, rows)
    return AssignmentSummary(
        rows,
        by_action,
        counts[None],
        action_column,
        out_of_date,
        is_over,
        [*notes, *warnings],
    )


def _about_limit(
    policy: PolicySummary, counts: dict[str, int], rows: int
) -> tuple[bool, list[str]]:
    """Return whether the cases exceed the limit, and a warning if they use much more or less."""
    if not (limit := policy.limit) or not rows:
        return False, []
    if "cost" in limit:
        most, usage, form = limit["cost"], policy.costs, ".4g"
    else:
        labels = Labels(counts)
        usage = dict.fromkeys((labels[labels.require(a, "action")] for a in limit["actions"]), 1.0)
        most, form = limit["share"], ".1%"
    used = sum(amount * counts.get(action, 0) for action, amount in usage.items()) / rows
    usual = sum(amount * policy.shares.get(action, 0) for action, amount in usage.items())
    found = f"The mean cost of these cases is {used:{form}}"
    if "cost" not in limit:
        found = f"{used:{form}} of these cases get {listed([*usage], 'or')}"

    def chance(mean: float) -> float:
        """The logs and these cases are both samples, so a small difference is only chance."""
        logged = policy.training_rows + policy.held_out_rows
        variance = mean * max(max(usage.values()) - mean, 0) * (1 / rows + 1 / logged)
        return float(_STANDARD_ERRORS * variance**0.5 + 1e-9)

    if used > most + chance(most):
        reason = "It is met on the logged cases, and these differ from them."
        return True, [f"{found}, over the limit of {most:{form}}. {reason}"]
    if used < _FAR_BELOW * usual - chance(usual):
        reason = "They differ from those, so most of the limit goes unused."
        return False, [f"{found}, against {usual:{form}} for the logged cases. {reason}"]
    return False, []
