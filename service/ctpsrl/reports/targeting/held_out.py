"""Comparisons on the rows that did not choose a policy."""

from collections.abc import Sequence
from dataclasses import replace

from ctpsrl.inference.comparison.difference import Analysis
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.jit import Flags
from ctpsrl.reports.comparisons.compare import Comparer
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.gamma_benchmarks import least_gammas
from ctpsrl.reports.comparisons.records import Comparison
from ctpsrl.reports.comparisons.requests import ComparisonOptions, NamedPolicy, Question
from ctpsrl.reports.targeting.records import PolicyGain

CONFIDENCE = 0.95


class HeldOut:
    """The `unseen` rows of the logs. Gains are judged at the policy's `gamma`, if it has one."""

    def __init__(self, data: ComparisonData, unseen: Flags, gamma: float | None) -> None:
        self.data, self.unseen = data, unseen
        self._strata, self._options = (
            data.by_label.only(unseen),
            ComparisonOptions(CONFIDENCE, gamma),
        )
        self._least = least_gammas(data, CONFIDENCE)

    def gain(self, policy: NamedPolicy, against: NamedPolicy) -> tuple[PolicyGain, Comparison]:
        return self._gain(
            Comparer(self.data, Question(self._strata, policy, against), self._options)
        )

    def gain_on_all_rows(
        self, policy: NamedPolicy, against: NamedPolicy, candidates: int
    ) -> PolicyGain:
        """Compare two untargeted policies, which were picked from so many `candidates`."""
        question = Question(self.data.by_label, policy, against)
        return self._gain(Comparer(self.data, question, self._options, candidates))[0]

    def _gain(self, comparer: Comparer) -> tuple[PolicyGain, Comparison]:
        against = comparer.question.against
        found = comparer.compare(self._least)
        figures = found.lower, found.upper, found.verdict, found.estimate, found.standard_error
        sensitivity = found.without_bias, found.breakdown_gamma
        brief = comparer.statement(found).brief()
        gain = PolicyGain(
            *figures, found.relative, against.given, against.name, *sensitivity, brief
        )
        return gain, found

    def analysis(
        self, gammas: Sequence[float], rows: Flags | None = None, intervals: int = 1
    ) -> Analysis:
        """Analyse some of the `rows`, with an error probability that several `intervals` share."""
        strata = self._strata
        if rows is not None:
            fits = [replace(each, weights=each.weights * rows) for each in strata.logs.fits]
            strata = replace(strata, logs=replace(strata.logs, fits=fits))
        return Analysis(strata.estimator, gammas, Risk(1 - CONFIDENCE, False).shared_by(intervals))
