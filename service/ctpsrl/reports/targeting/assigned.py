"""What a stored policy did with a table of cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctpsrl.domain.problem import Labels
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.reports.targeting.records import PolicySummary

_STANDARD_ERRORS = 3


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
        most, largest = limit["cost"], max(policy.costs.values())
        used = sum(cost * counts.get(action, 0) for action, cost in policy.costs.items()) / rows
        found = f"The mean cost of these cases is {used:.4g}, over the limit of {most:.4g}."
    else:
        labels, most, largest = Labels(counts), limit["share"], 1
        limited = [*dict.fromkeys(labels[labels.require(a, "action")] for a in limit["actions"])]
        used, names = sum(map(counts.__getitem__, limited)) / rows, listed(limited, "or")
        found = f"{used:.1%} of these cases get {names}, over the limit of {most:.1%}."
    # The logs and these cases are both samples, so a small excess is only chance.
    logged = policy.training_rows + policy.held_out_rows
    variance = most * max(largest - most, 0) * (1 / rows + 1 / logged)
    if used > most + _STANDARD_ERRORS * variance**0.5 + 1e-9:
        yield f"{found} It is met on the logged cases, and these differ from them."
