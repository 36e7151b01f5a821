"""Observations that an agent with `unknown_observations: "add"` meets for the first time."""

from collections.abc import Iterable
from contextlib import suppress

from ctpsrl.agent.journal import Journal
from ctpsrl.app.catalog.problems import put_problem
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import ProblemChange
from ctpsrl.domain.errors import OverLimit


class NewLabels(Exception):
    """From work that has stored nothing, and should begin again once these are declared."""

    def __init__(self, labels: list[str]) -> None:
        self.labels = labels

    def declare(self, context: Context, problem: str) -> None:
        # Past the limits, only the items that name them are refused.
        with suppress(OverLimit):
            put_problem(context, problem, ProblemChange(observations=self.labels))


def require_known(journal: Journal, met: Iterable[str | None]) -> None:
    if labels := journal.settings.labels_to_add(journal.problem, met):
        raise NewLabels(labels)
