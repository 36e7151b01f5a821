"""Add unknown observations to the problem, for agents with `unknown_observations: "add"`."""

from contextlib import suppress

from ctpsrl.app.catalog.problems import put_problem
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import ProblemChange
from ctpsrl.domain.errors import OverLimit


def add_observations(context: Context, problem: str, labels: list[str]) -> None:
    """Append labels. If there is no room, only the requests that name them will be refused."""
    with suppress(OverLimit):
        put_problem(context, problem, ProblemChange(observations=labels))
