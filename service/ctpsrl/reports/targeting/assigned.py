"""What a stored policy did with a table of cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctpsrl.domain.problem import Labels
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.reports.targeting.records import PolicySummary

# Rounding, or the chance of which cases were logged, often explains a smaller excess.
_VISIBLE_EXCESS = 1.01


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
    excess = list(_excess(policy, by_action, rows)) if rows else []
    return AssignmentSummary(
        rows,
        by_action,
        counts[None],
        action_column,
        out_of_date,
        bool(excess),
        [*excess, *warnings],
    )


def _excess(policy: PolicySummary, counts: dict[str, int], rows: int) -> Iterator[str]:
    if not (limit := policy.limit):
        return
    if "cost" in limit:
        most = limit["cost"]
        used = sum(cost * counts.get(action, 0) for action, cost in policy.costs.items()) / rows
        found = f"The mean cost of these cases is {used:.4g}, over the limit of {most:.4g}."
    else:
        labels, most = Labels(counts), limit["share"]
        limited = [*dict.fromkeys(labels[labels.require(a, "action")] for a in limit["actions"])]
        used, names = sum(map(counts.__getitem__, limited)) / rows, listed(limited, "or")
        found = f"{used:.1%} of these cases get {names}, over the limit of {most:.1%}."
    if used > most * _VISIBLE_EXCESS:
        yield f"{found} It is met on the logged cases, and these differ from them."
