"""Parse the costs of actions, typed as `ACTION=COST`."""

from collections.abc import Iterable

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.validation_errors import shown


def parse_costs(specs: Iterable[str]) -> dict[str, float]:
    """Parse the specs. The cost follows the last equals sign, so a label needs no quotes."""
    costs: dict[str, float] = {}
    for spec in specs:
        action, _, text = (part.strip() for part in spec.rpartition("="))
        try:
            cost = float(text)
        except ValueError:
            cost = None
        if not action or cost is None:
            detail = "does not give the cost of an action. Write ACTION=COST, as in coupon=0.30."
            raise Invalid("invalid_request", f"{shown(spec)} {detail}")
        if not 0 <= cost <= limits.REWARD_MAGNITUDE:
            detail = f"The cost of {shown(action)} must be from 0 to {limits.REWARD_MAGNITUDE:g}."
            raise Invalid("invalid_request", detail)
        if action in costs:
            raise Invalid("invalid_request", f"The cost of {shown(action)} is given twice.")
        costs[action] = cost
    return costs
