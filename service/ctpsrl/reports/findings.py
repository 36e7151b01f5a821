"""What the logs alone decide at each observation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from ctpsrl.reports.advice import advise, answer_of
from ctpsrl.reports.comparisons.records import Lead
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.summary import summarise

_MAX_ADVICE = 2


@dataclass(frozen=True)
class ActionValue:
    """Bounds on the return of an action, if the best actions follow. `rows` logged rows took it."""

    action: str
    lower: float
    upper: float
    ruled_out: bool
    conflict: bool
    rows: int


@dataclass(frozen=True)
class LoggedValue:
    """What a dataset's own policy `earned` from this observation, estimated from its `rows`."""

    dataset: str
    rows: int
    earned: float | None


@dataclass(frozen=True)
class ObservationReport:
    """The findings at one observation. It is `decided` if all but one action are ruled out."""

    observation: str
    safe_action: str
    decided: bool
    actions: list[ActionValue]
    logged: list[LoggedValue]
    safe_below_logged: bool


class Findings:
    """A report's answer, summary and advice, from which any page of its items can be made.

    `advice` has the most important points, and `more_advice` the rest. A caller's `notes` come
    last.
    """

    def __init__(self, facts: Facts, lead: Lead, notes: Iterable[str] = ()) -> None:
        self.facts, self.summary = facts, summarise(facts)
        self.lead = replace(lead, answer=answer_of(lead, self.summary, facts.noun))
        advice = [
            each for each in advise(facts, self.summary, lead) if each not in self.lead.answer
        ]
        if facts.rows.any():
            advice = [*advice, *notes]
        self.advice, self.more_advice = advice[:_MAX_ADVICE], advice[_MAX_ADVICE:]

    def among(self, texts: Sequence[str]) -> Sequence[int]:
        """Return the indices of the observations that a filter names, or all if it is empty."""
        return self.facts.problem.observations_among(texts)

    def items(self, observations: Iterable[int]) -> list[ObservationReport]:
        return [self._item(observation) for observation in observations]

    def _item(self, observation: int) -> ObservationReport:
        facts, problem = self.facts, self.facts.problem
        columns = (*facts.values, facts.ruled_out, facts.conflict)
        figures = [column[observation].tolist() for column in columns]
        rows = map(round, facts.rows[observation].tolist())
        actions = zip(problem.actions, *figures, rows, strict=True)
        by_dataset = [each[:, observation].tolist() for each in (facts.visits, facts.earned)]
        logged = zip(facts.evidence.datasets, *by_dataset, strict=True)
        return ObservationReport(
            problem.observations[observation],
            problem.actions[facts.safe[observation]],
            bool(facts.decided[observation]),
            [ActionValue(*action) for action in compress(actions, facts.available[observation])],
            [
                LoggedValue(dataset.name, round(rows), None if math.isnan(earned) else earned)
                for dataset, rows, earned in logged
                if rows
            ],
            bool(facts.safe_below_logged[observation]),
        )
