"""What a report says of the problem's `returns`."""

from collections.abc import Iterator
from dataclasses import replace

from ctpsrl.domain.problem import REWARD_TOLERANCE
from ctpsrl.inference.values import action_values
from ctpsrl.reports.facts import Facts


def about_returns(facts: Facts) -> Iterator[str]:
    shape = facts.evidence.shape
    if shape.returns is None:
        return
    least, most = shape.returns
    claim = f"every episode returns between {least:.15g} and {most:.15g}"
    yield f"The intervals rest on the assumption that {claim}."
    free = action_values(replace(facts.evidence, shape=replace(shape, returns=None)))
    slack = REWARD_TOLERANCE * shape.horizon
    outside = ((free.lower > most + slack) | (free.upper < least - slack)) & shape.available
    if outside.any():
        observation, action = divmod(int(outside.argmax()), shape.actions)
        yield (
            f"The logs put the return of {facts.problem.actions[action]!r} from "
            f"{facts.problem.observations[observation]!r} outside those limits, at "
            f"{free.lower[observation, action]:.4g} to {free.upper[observation, action]:.4g}. "
            "If episodes can begin there, this report is wrong: declare wider `returns`."
        )
