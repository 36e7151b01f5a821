"""What the logs alone decide at each observation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.reports.advice import advise
from ctpsrl.reports.comparisons.records import NO_LEAD, Lead
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.summary import summarise


@dataclass(frozen=True)
class ActionValue:
    """The return of this action, acting best afterwards. `rows` logged lines took it here."""

    action: str
    lower: float
    upper: float
    ruled_out: bool
    conflict: bool
    rows: int


@dataclass(frozen=True)
class LoggedValue:
    """What a dataset's own policy `earned` from here on, as an estimate from its `rows`."""

    dataset: str
    rows: int
    earned: float | None


@dataclass(frozen=True)
class ObservationReport:
    """`decided` says that all actions but the safe one are ruled out."""

    observation: str
    safe_action: str
    decided: bool
    actions: list[ActionValue]
    logged: list[LoggedValue]
    safe_below_logged: bool


class Findings:
    def __init__(
        self,
        problem: ProblemSpec,
        evidence: Evidence,
        step: int,
        noun: str = "observation",
        lead: Lead = NO_LEAD,
    ) -> None:
        self.lead = lead
        self.facts = Facts(problem, evidence, step, noun)
        self.summary = summarise(self.facts)
        self.advice = advise(self.facts, self.summary, lead)

    def among(self, texts: Sequence[str]) -> Sequence[int]:
        return self.facts.problem.observations_among(texts)

    def items(self, observations: Iterable[int]) -> list[ObservationReport]:
        return [self._item(observation) for observation in observations]

    def _item(self, observation: int) -> ObservationReport:
        facts, problem = self.facts, self.facts.problem
        columns = (*facts.values, facts.ruled_out, facts.conflict)
        actions = zip(
            problem.actions,
            *(column[observation].tolist() for column in columns),
            map(round, facts.lines[observation].tolist()),
            strict=True,
        )
        logged = zip(
            facts.evidence.datasets,
            facts.visits[:, observation].tolist(),
            facts.earned[:, observation].tolist(),
            strict=True,
        )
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
