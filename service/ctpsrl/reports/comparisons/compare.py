"""The answer to one comparison."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.requests import SideGiven
from ctpsrl.inference.comparison.breakdown import GREATEST_GAMMA, greatest_gamma
from ctpsrl.inference.comparison.cost import seconds_for_an_end
from ctpsrl.inference.comparison.difference import Analysis, Estimate, Risk
from ctpsrl.reports.comparisons.assumptions import PICKED, assumptions_of_question, warnings_of
from ctpsrl.reports.comparisons.gamma_benchmarks import least_gammas, recorded_gammas
from ctpsrl.reports.comparisons.records import (
    Comparison,
    Difference,
    GammaInterval,
    LeastGamma,
    ObservationDifference,
    SideValue,
    Verdict,
)
from ctpsrl.reports.comparisons.requests import (
    ComparisonOptions,
    Named,
    Question,
    question_of,
    question_on,
)
from ctpsrl.reports.comparisons.statements import statement_of
from ctpsrl.reports.comparisons.subject import ComparisonData

# The two sides, their difference with and without bias, and the search for the breakdown point.
ENDS_IN_A_COMPARISON = 16
# The curve and the items take some 60 ends more, so they are left out where one is slower.
QUICK_END_SECONDS = 0.02
_ITEMS = 20
_CURVE_POINTS, _LEAST_CURVE_END = 13, 3.0
_CONFLICT = (
    "The datasets contradict each other, at these limits on their bias. Where they do, the "
    "interval holds if any one of them is right. The report names the places."
)


def compare(
    subject: ComparisonData,
    policy: SideGiven,
    against: SideGiven,
    terms: ComparisonOptions,
    observations: Sequence[str] = (),
) -> Comparison:
    question = question_of(subject, policy, against, observations)
    seconds = seconds_for_an_end(question.strata.logs, question.sides)
    remedy = "Use fewer datasets, or policies that take fewer actions."
    limits.require_affordable("This comparison", ENDS_IN_A_COMPARISON * seconds, remedy)
    comparer = Comparer(subject, question, terms)
    found = comparer.answer(least_gammas(subject, terms.confidence))
    if seconds > QUICK_END_SECONDS:
        return found
    items = list(_items(subject, question, terms, observations))
    return replace(found, curve=comparer.curve(found), items=items)


class Comparer:
    """The question was picked from the data among `candidates`, which share the chance of error."""

    def __init__(
        self,
        subject: ComparisonData,
        question: Question,
        terms: ComparisonOptions,
        candidates: float | None = None,
    ) -> None:
        self._subject, self.question, self._terms = subject, question, terms
        self._is_picked = candidates is not None
        error = question.strata.error_share * (1 - terms.confidence) if terms.confidence else None
        self._risk = Risk(error, terms.sequential).shared_by(candidates or 1)
        self._is_confounded = any(subject.is_confounded)
        self._analyses: dict[tuple[float, ...], Analysis] = {}
        self._estimates: dict[tuple[float, ...], Estimate] = {}

    def _new_analysis(self, gamma: float | None) -> Analysis:
        return Analysis(self.question.strata.logs, self._subject.gammas(gamma), self._risk)

    def analysis(self, gamma: float | None) -> Analysis:
        if (key := self._subject.gammas(gamma)) not in self._analyses:
            self._analyses[key] = self._new_analysis(gamma)
        return self._analyses[key]

    def _estimate(self, gamma: float | None) -> Estimate:
        if (key := self._subject.gammas(gamma)) not in self._estimates:
            question = self.question
            self._estimates[key] = self.analysis(gamma).interval(*question.sides, question.among)
        return self._estimates[key]

    def difference(self, gamma: float | None) -> Difference:
        return _judged(self._estimate(gamma), self.analysis(gamma), self._subject)

    def answer(self, least: list[LeastGamma]) -> Comparison:
        """Without the curve and the items."""
        subject, question, terms = self._subject, self.question, self._terms
        unbiased = self.difference(1.0) if self._is_confounded else None
        warnings = [*warnings_of(subject), *_refuted(subject, terms, least)]
        found = Comparison(
            **vars(self.difference(terms.gamma)),
            statement="",
            policy=self._side(question.policy),
            against=self._side(question.against),
            without_bias=unbiased,
            breakdown_gamma=self._breakdown(unbiased) if unbiased else None,
            assumptions=assumptions_of_question(subject, question, terms)
            + [PICKED] * self._is_picked,
            warnings=warnings + [_CONFLICT] * self._estimate(terms.gamma).has_conflict,
            curve=[],
            recorded_gammas=recorded_gammas(subject, question),
            least_gammas=least,
            items=[],
            datasets=[dataset.name for dataset in subject.datasets],
            **vars(terms),
            horizon=subject.problem.horizon,
            goal=subject.problem.goal,
        )
        return replace(found, statement=statement_of(found, question.where))

    def _side(self, named: Named) -> SideValue:
        own = self.analysis(self._terms.gamma).interval(named.side, None, self.question.among)
        return SideValue(named.given, named.name, own.lower, own.upper, own.value)

    def _breakdown(self, unbiased: Difference) -> float | None:
        if unbiased.verdict == "open":
            return None
        higher, lower = self.question.sides[:: 1 if unbiased.lower > 0 else -1]

        def lead(gamma: float) -> float:
            # The search would otherwise keep every step of every analysis that it makes.
            analysis = self._analyses.get(self._subject.gammas(gamma)) or self._new_analysis(gamma)
            return analysis.lower(higher, lower, self.question.among) - analysis.rounding

        return None if lead(math.inf) > 0 else greatest_gamma(lead)

    def curve(self, found: Comparison) -> list[GammaInterval]:
        """From 1 to past the breakdown point, and through it."""
        if not self._is_confounded:
            return []
        subject, question = self._subject, self.question
        own = (gamma for gamma in subject.gammas(self._terms.gamma) if gamma <= GREATEST_GAMMA)
        marked = {*own, found.breakdown_gamma or 1.0}
        shown = [*marked, *(min(each.gamma, 20) for each in found.recorded_gammas[:1])]
        last = max(_LEAST_CURVE_END, max(shown) ** 1.3)
        even = (float(f"{gamma:.3g}") for gamma in np.geomspace(1, last, _CURVE_POINTS))
        return [
            GammaInterval(g, *self._new_analysis(g).interval(*question.sides, question.among)[:2])
            for g in sorted({*even, *marked})
        ]


def _judged(estimate: Estimate, analysis: Analysis, subject: ComparisonData) -> Difference:
    lower, upper, value, error, _ = estimate
    direction = (lower > analysis.rounding) - (upper < -analysis.rounding)
    verdicts: dict[int, Verdict] = {1: "better", -1: "worse", 0: "open"}
    return Difference(lower, upper, verdicts[direction * subject.problem.shape.sign], value, error)


def _items(
    subject: ComparisonData, whole: Question, terms: ComparisonOptions, observations: Sequence[str]
) -> Iterator[ObservationDifference]:
    """The observations or segments with the most cases. Their intervals hold together."""
    strata, question = subject.by_segment, whole
    if strata is not whole.strata:
        question = question_on(strata, whole.policy.given, whole.against.given, observations)
    cases = strata.logs.cases.sum(axis=0)
    among = np.arange(len(cases)) if question.among is None else question.among
    largest = among[np.argsort(-cases[among], kind="stable")[:_ITEMS]]
    if len(shown := np.sort(largest[cases[largest] > 0])) < 2:
        return
    analysis = Comparer(subject, question, terms, len(shown)).analysis(terms.gamma)
    for at in shown:
        difference = _judged(analysis.interval(*question.sides, np.array([at])), analysis, subject)
        name, rows = strata.problem.observations[at], round(cases[at])
        yield ObservationDifference(**vars(difference), observation=name, rows=rows)


def _refuted(
    subject: ComparisonData, terms: ComparisonOptions, least: Sequence[LeastGamma]
) -> Iterator[str]:
    names = (dataset.name for dataset in subject.datasets)
    gammas = dict(zip(names, subject.gammas(terms.gamma), strict=True))
    for each in least:
        if each.gamma is None:
            yield (
                f"No hidden bias explains how {each.dataset!r} differs from the {each.source} "
                "outcomes. The world has changed, or they met different cases."
            )
        elif each.gamma > gammas[each.dataset]:
            yield (
                f"A gamma of {gammas[each.dataset]:g} is too low for {each.dataset!r}: the "
                f"{each.source} outcomes show a bias of at least {each.gamma:g}."
            )
