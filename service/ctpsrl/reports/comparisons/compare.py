"""Answer one comparison."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.comparison_requests import AmongGiven
from ctpsrl.domain.declaration import cost_labels
from ctpsrl.inference.comparison.breakdown import greatest_gamma
from ctpsrl.inference.comparison.difference import Analysis, Estimate
from ctpsrl.inference.comparison.policies import Policy, difference_range
from ctpsrl.inference.comparison.relative import relative
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.inference.sensitivity import MAX_GAMMA_IN_COMPARISONS
from ctpsrl.reports.comparisons.assumptions import PICKED, assumptions_of_question, warnings_of
from ctpsrl.reports.comparisons.causes import CONFLICT, causes_of
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.diagnostics import adjusted_for, balance_of, overlap_of
from ctpsrl.reports.comparisons.gamma_benchmarks import least_gammas, recorded_gammas
from ctpsrl.reports.comparisons.method import with_method
from ctpsrl.reports.comparisons.records import (
    Comparison,
    Difference,
    Gain,
    GammaInterval,
    LeastGamma,
    ObservationDifference,
    Overlap,
    Relative,
    SideValue,
    Verdict,
)
from ctpsrl.reports.comparisons.requests import (
    Asked,
    ComparisonOptions,
    NamedPolicy,
    Question,
    narrowed,
    question_of,
    question_on,
)
from ctpsrl.reports.comparisons.statements import Statement

# If `Estimator.work` exceeds this, a response omits its `curve`, its `items` and further rivals.
MAX_WORK_FOR_DETAILS = 2_000_000
# A comparison needs about 16 lower bounds, and each second allows about 10^8 units of work.
_WORK_PER_SECOND = 1e8 / 16
_MAX_ITEMS = 20
_CURVE_POINTS, _MIN_CURVE_END = 13, 3.0


def compare(
    data: ComparisonData,
    policy: Asked,
    against: Asked,
    options: ComparisonOptions,
    observations: Sequence[str] = (),
    among: AmongGiven = "all",
) -> Comparison:
    """Compare two policies at some observations, or at all of them."""
    question = narrowed(question_of(data, policy, against, observations), among)
    require_affordable(work := question.strata.work(question.policies))
    question = with_method(data, question, options.gamma)
    comparer = Comparer(data, question, options)
    result = comparer.compare(least_gammas(data, options.confidence))
    if work > MAX_WORK_FOR_DETAILS:
        return result
    items = list(_items(data, question, options, observations))
    return replace(result, curve=comparer.curve(result), items=items)


def require_affordable(work: float) -> None:
    """Raise `OverLimit` if a comparison would exceed the limit on the work of one request."""
    remedy = "Use fewer datasets, or policies that take fewer actions."
    limits.require_affordable("This comparison", work / _WORK_PER_SECOND, remedy)


class Comparer:
    """Compute the parts of one comparison.

    If the question was chosen from the data, `candidates` is the number of questions that could
    have been chosen. They share the error probability.
    """

    def __init__(
        self,
        data: ComparisonData,
        question: Question,
        options: ComparisonOptions,
        candidates: float | None = None,
    ) -> None:
        self._data, self.question, self._options = data, question, options
        self._candidates = candidates
        error = question.strata.error_share * (1 - options.confidence)
        risk = Risk(error if options.confidence else None, options.sequential)
        self._risk = risk.shared_by(candidates or 1)
        self._is_confounded = any(data.is_confounded)
        self._analyses: dict[tuple[float, ...], Analysis] = {}
        self._estimates: dict[tuple[object, ...], Estimate] = {}

    def _new_analysis(self, gamma: float | None) -> Analysis:
        return Analysis(self.question.strata.estimator, self._data.gammas(gamma), self._risk)

    def analysis(self, gamma: float | None) -> Analysis:
        if (key := self._data.gammas(gamma)) not in self._analyses:
            self._analyses[key] = self._new_analysis(gamma)
        return self._analyses[key]

    def _estimate(self, gamma: float | None, alone: Policy | None = None) -> Estimate:
        """Estimate the difference, or the value of one policy `alone`."""
        if (key := (self._data.gammas(gamma), alone)) not in self._estimates:
            policy, against = (alone, None) if alone else self.question.policies
            found = self.analysis(gamma).interval(policy, against, self.question.among)
            self._estimates[key] = found
        return self._estimates[key]

    def difference(self, gamma: float | None) -> Difference:
        return with_verdict(self._estimate(gamma), self.analysis(gamma), self._data)

    def _gain(self, gamma: float | None) -> Gain:
        policy, against = self.question.policies
        difference, base = self._estimate(gamma), self._estimate(gamma, against)
        is_exact = self._data.problem.horizon == 1 or self.question.strata.logs.episodes
        is_joint = difference.value is not None and is_exact
        found = relative(difference, base, self._estimate(gamma, policy) if is_joint else None)
        if found and difference_range(self.question.strata.logs.shape, policy, None)[0] >= 0:
            found = max(found[0], -100.0), *found[1:]
        return Gain(**vars(self.difference(gamma)), relative=found and Relative(*found))

    def _sensitivity(self) -> tuple[Gain, Gain | None, float | None]:
        """Return the difference as declared and without bias, and the breakdown point."""
        unbiased = self._gain(1.0) if self._is_confounded else None
        breakdown = self._breakdown(unbiased) if unbiased else None
        return self._gain(self._options.gamma), unbiased, breakdown

    @cached_property
    def _coverage(self) -> Overlap | None:
        return overlap_of(self._data, self.question)

    @cached_property
    def within_overlap(self) -> "Comparer | None":
        """The same comparison among the cases with overlap, if those are only some of them."""
        found, question = self._coverage, self.question
        if found is None or not 0 < found.share < 1 or question.cases != "all":
            return None
        return Comparer(self._data, narrowed(question, "overlap"), self._options, self._candidates)

    def _overlap(self) -> Overlap | None:
        if (found := self._coverage) is None or self.within_overlap is None:
            return found
        gain, unbiased, gamma = self.within_overlap._sensitivity()
        return replace(found, difference=gain, without_bias=unbiased, breakdown_gamma=gamma)

    def compare(self, least: list[LeastGamma]) -> Comparison:
        """Return the comparison, without its `curve` and `items`."""
        data, question, options = self._data, self.question, self._options
        gain, unbiased, breakdown = self._sensitivity()
        has_conflict = self._estimate(options.gamma).has_conflict
        warnings = [*warnings_of(data), *_refuted_gammas(data, options, least)]
        result = Comparison(
            **vars(gain),
            statement="",
            policy=self._policy_value(question.policy),
            against=self._policy_value(question.against),
            without_bias=unbiased,
            breakdown_gamma=breakdown,
            assumptions=assumptions_of_question(data, question, options)
            + [PICKED] * (self._candidates is not None),
            warnings=warnings + [CONFLICT.text] * has_conflict,
            curve=[],
            recorded_gammas=recorded_gammas(data, question, breakdown),
            least_gammas=least,
            items=[],
            among=question.cases,
            overlap=self._overlap(),
            balance=balance_of(data, question),
            adjusted_for=adjusted_for(data, question),
            causes=[*causes_of(data, question), *[CONFLICT] * has_conflict],
            datasets=[dataset.name for dataset in data.datasets],
            **vars(options),
            horizon=data.problem.horizon,
            goal=data.problem.goal,
            costs=cost_labels(data.problem),
            columns=dict(data.naming.columns),
            short_names=dict(data.naming.short_names),
            metric=data.metric.name if data.metric else None,
        )
        return replace(result, statement=str(self.statement(result)))

    def statement(self, result: Comparison) -> Statement:
        data, question = self._data, self.question
        names = question.policy.phrase, question.against.phrase
        return Statement(result, names, question.where, data.columns, data.is_rate)

    def _policy_value(self, named: NamedPolicy) -> SideValue:
        own = self._estimate(self._options.gamma, named.policy)
        return SideValue(named.given, named.name, own.lower, own.upper, own.value)

    def _breakdown(self, unbiased: Difference) -> float | None:
        if unbiased.verdict == "open":
            return None
        higher, lower = self.question.policies[:: 1 if unbiased.lower > 0 else -1]

        def lead(gamma: float) -> float:
            # Do not cache the search's analyses, because each one holds arrays for every step.
            analysis = self._analyses.get(self._data.gammas(gamma)) or self._new_analysis(gamma)
            return analysis.lower(higher, lower, self.question.among) - analysis.rounding

        return None if lead(math.inf) > 0 else greatest_gamma(lead)

    def curve(self, result: Comparison) -> list[GammaInterval]:
        """Compute intervals for gammas from 1 to beyond the breakdown point, including that."""
        if not self._is_confounded:
            return []
        question, gammas = self.question, self._data.gammas(self._options.gamma)
        own = (gamma for gamma in gammas if gamma <= MAX_GAMMA_IN_COMPARISONS)
        marked = {*own, result.breakdown_gamma or 1.0}
        shown = [*marked, *(min(each.gamma, 20) for each in result.recorded_gammas[:1])]
        last = max(_MIN_CURVE_END, max(shown) ** 1.3)
        even = (float(f"{gamma:.3g}") for gamma in np.geomspace(1, last, _CURVE_POINTS))
        points = sorted({*even, *marked})
        found = (self._new_analysis(g).interval(*question.policies, question.among) for g in points)
        return [GammaInterval(g, *each[:2]) for g, each in zip(points, found, strict=True)]


def with_verdict(estimate: Estimate, analysis: Analysis, data: ComparisonData) -> Difference:
    lower, upper, value, error, _ = estimate
    direction = (lower > analysis.rounding) - (upper < -analysis.rounding)
    verdicts: dict[int, Verdict] = {1: "better", -1: "worse", 0: "open"}
    return Difference(lower, upper, verdicts[direction * data.problem.shape.sign], value, error)


def _items(
    data: ComparisonData, whole: Question, options: ComparisonOptions, observations: Sequence[str]
) -> Iterator[ObservationDifference]:
    """Yield the difference at each of the largest strata, with intervals that hold together."""
    strata, question = data.by_segment, whole
    if len(strata.within) < 2:
        return
    if strata.problem is not whole.strata.problem:
        question = question_on(strata, whole.policy.request, whole.against.request, observations)
        question = narrowed(question, whole.cases)
    population = strata.logs.population.sum(axis=0)
    among = np.arange(len(population)) if question.among is None else question.among
    largest = among[np.argsort(-population[among], kind="stable")[:_MAX_ITEMS]]
    if len(shown := np.sort(largest[population[largest] > 0])) < 2:
        return
    analysis = Comparer(data, question, options, len(shown)).analysis(options.gamma)
    for at in shown:
        estimate = analysis.interval(*question.policies, np.array([at]))
        difference = with_verdict(estimate, analysis, data)
        name, rows = strata.problem.observations[at], round(population[at])
        yield ObservationDifference(**vars(difference), observation=name, rows=rows)


def _refuted_gammas(
    data: ComparisonData, options: ComparisonOptions, least: Sequence[LeastGamma]
) -> Iterator[str]:
    """Warn of the datasets whose gamma is contradicted by randomised outcomes."""
    names = (dataset.name for dataset in data.datasets)
    gammas = dict(zip(names, data.gammas(options.gamma), strict=True))
    for each in least:
        if each.gamma is None:
            yield (
                f"No hidden bias explains how {each.dataset!r} differs from the {each.source} "
                "outcomes. The world may have changed, or they may cover different contexts."
            )
        elif each.gamma > gammas[each.dataset]:
            yield (
                f"A gamma of {gammas[each.dataset]:g} is too low for {each.dataset!r}: the "
                f"{each.source} outcomes show a gamma of at least {each.gamma:g}."
            )
