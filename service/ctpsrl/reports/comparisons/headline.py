"""What a report begins with: the comparisons that most people want, picked from the data."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctpsrl.domain.requests import SideGiven
from ctpsrl.inference.bounds import at_gamma, weigh_evidence
from ctpsrl.inference.comparison.cells import Floats, ratio
from ctpsrl.inference.comparison.cost import seconds_for_an_end
from ctpsrl.inference.comparison.difference import Analysis, Risk
from ctpsrl.inference.comparison.policies import Logged, Shares
from ctpsrl.inference.counts import Table, known_outcomes, lines_per_pair
from ctpsrl.inference.values import safe_ranking
from ctpsrl.reports.comparisons.assumptions import assumptions_of, warnings_of
from ctpsrl.reports.comparisons.compare import ENDS_IN_A_COMPARISON, QUICK_END_SECONDS, Comparer
from ctpsrl.reports.comparisons.gamma_benchmarks import least_gammas
from ctpsrl.reports.comparisons.records import Comparison, Lead
from ctpsrl.reports.comparisons.requests import ComparisonOptions, question_on
from ctpsrl.reports.comparisons.subject import ComparisonData, Strata

_MOST_SECONDS = 3.0
_SHORTLIST, _RIVALS = 4, 3
# Among more policies than e to this power, a margin that pays for the pick leaves nothing to say.
_MOST_LOG_POLICIES = 200.0
_ERROR_OF_POLICIES = 0.25


def lead_of(subject: ComparisonData, terms: ComparisonOptions) -> Lead:
    shape, strata = subject.problem.shape, subject.strata_for(())
    if not subject.logged:
        return Lead("There are no logged lines, so there is nothing to compare.", [], [], [])
    assumptions, warnings = assumptions_of(subject, strata, terms), warnings_of(subject)
    if shape.actions == 1:
        return Lead("There is one action, so there is nothing to compare.", [], [], warnings)
    picker = _Picker(subject, terms)
    if ENDS_IN_A_COMPARISON * picker.seconds > _MOST_SECONDS:
        answer = "These logs are too large for the report to pick a comparison. Ask for one."
        return Lead(answer, [], assumptions, warnings)
    if not (comparers := picker.picks()):
        answer = "No action is available everywhere, so ask for a comparison of two policies."
        return Lead(answer, [], assumptions, warnings)
    least = least_gammas(subject, terms.confidence)
    first, *others = (comparer.answer(least) for comparer in comparers)
    if picker.seconds <= QUICK_END_SECONDS:
        first = replace(first, curve=comparers[0].curve(first))
    answer = first.statement
    if not _says_something(first):
        answer = f"Overall these logs decide nothing, not even for what looks best. {answer}"
    return Lead(answer, [first, *others], first.assumptions, first.warnings)


def _says_something(found: Comparison) -> bool:
    return found.verdict != "open" or found.breakdown_gamma is not None


class _Picker:
    """Any pair of actions, any action against the largest log, and any policy against that log
    could be picked. The margin pays for all of them, so how they are picked does not matter."""

    def __init__(self, subject: ComparisonData, terms: ComparisonOptions) -> None:
        self._subject, self._terms, self._strata = subject, terms, subject.strata_for(())
        confounded = [k for k in subject.logged if subject.is_confounded[k]]
        largest, logs = (confounded or subject.logged)[0], self._strata.logs
        self._logged: SideGiven = {"dataset": subject.datasets[largest].name}
        self._is_confounded = bool(confounded)
        most_taken = Shares.of_actions(logs.shape, int(_scores(self._strata)[0].argmax()))
        self.seconds = seconds_for_an_end(logs, (most_taken, Logged(largest)))
        self._is_quick = self.seconds <= QUICK_END_SECONDS
        choices = subject.by_segment.problem.shape.available.sum(axis=1)
        self._log_policies = float(np.log(choices).sum())
        self._tailors = len(choices) > 1 and self._log_policies <= _MOST_LOG_POLICIES

    def picks(self) -> list[Comparer]:
        """What stands as the logs are declared or, failing that, with no hidden bias."""
        subject, gamma = self._subject, self._terms.gamma
        is_hopeless = len(subject.logged) == 1 and subject.has_no_limit(gamma)
        if not (is_hopeless and self._is_confounded):
            found = self._picks_at(gamma)
            if not self._is_confounded or any(_is_decided(each, gamma) for each in found):
                return found
        return self._picks_at(1.0)

    def _picks_at(self, gamma: float | None) -> list[Comparer]:
        found = list(self._of_actions(gamma))
        tailored = self._of_policy(gamma)
        if tailored and (not found or _is_decided(tailored, gamma)):
            plain = (each for each in found if each.question.against.given == self._logged)
            leads = all(self._gain(tailored, gamma) > self._gain(each, gamma) for each in plain)
            found.insert(0 if leads else len(found), tailored)
        return sorted(found, key=lambda each: not _is_decided(each, gamma))

    def _gain(self, comparer: Comparer, gamma: float | None) -> float:
        difference, sign = comparer.difference(gamma), self._strata.problem.shape.sign
        return min(sign * difference.lower, sign * difference.upper)

    def _of_actions(self, gamma: float | None) -> Iterator[Comparer]:
        actions = self._strata.problem.actions
        if not (ranked := [actions[a] for a in self._ranked(gamma)]):
            return
        best, *rivals = ranked[: 1 + (_RIVALS if self._is_quick else 1)]
        # People who ran a test ask which arm won. Others ask whether to change what they do.
        against: list[SideGiven] = [*rivals]
        against.insert(0 if self._is_confounded else len(rivals), self._logged)
        candidates = math.comb(len(actions) + 1, 2) / (1 - _ERROR_OF_POLICIES * self._tailors)
        for rival in against:
            question = question_on(self._strata, best, rival)
            yield Comparer(self._subject, question, self._terms, candidates)

    def _ranked(self, gamma: float | None) -> list[int]:
        """The likeliest actions, by what each is sure of."""
        logs, shape = self._strata.logs, self._strata.logs.shape
        everywhere = np.flatnonzero(shape.available.all(axis=0))
        most = _SHORTLIST if self._is_quick else 1 + _RIVALS // 2
        tops = (everywhere[np.argsort(-each[everywhere])[:most]] for each in _scores(self._strata))
        analysis = Analysis(logs, self._subject.gammas(gamma), Risk(0.1))

        def assured(action: int) -> float:
            side = Shares.of_actions(shape, action)
            gain, loss = (side, None) if shape.sign > 0 else (None, side)
            return analysis.lower(gain, loss, None)

        return sorted(np.unique(np.concatenate(list(tops))).tolist(), key=assured, reverse=True)

    def _of_policy(self, gamma: float | None) -> Comparer | None:
        if not self._tailors:
            return None
        strata = self._subject.by_segment
        problem, datasets = strata.problem, at_gamma(strata.logs.datasets, gamma)
        best = safe_ranking(weigh_evidence(problem.shape, datasets, 0.5))[0, :, 0].tolist()
        if len(set(best)) == 1:
            return None
        policy = dict(zip(problem.observations, (problem.actions[a] for a in best), strict=True))
        question = question_on(strata, {"actions": policy}, self._logged)
        candidates = math.exp(self._log_policies) / _ERROR_OF_POLICIES
        return Comparer(self._subject, question, self._terms, candidates)


def _is_decided(comparer: Comparer, gamma: float | None) -> bool:
    return comparer.difference(gamma).verdict != "open"


def _scores(strata: Strata) -> tuple[Floats, Floats]:
    """(actions,) twice, to shortlist by: the lines that took each, and its mean one-step gain, with
    one more line at the worst."""
    shape, datasets = strata.logs.shape, strata.logs.datasets
    gains = shape.reward.position(np.asarray(shape.reward.values, np.float64))
    gains = gains if shape.sign > 0 else 1 - gains
    lines, totals = np.zeros((2, shape.pairs))
    for dataset in datasets:
        lines += lines_per_pair(shape, dataset.counts, Table.REWARDS)
        totals += known_outcomes(shape, dataset.counts, Table.REWARDS) @ gains
    lines, means = (each.reshape(-1, shape.actions) for each in (lines, ratio(totals, lines + 1)))
    return lines.sum(axis=0), lines.sum(axis=1) @ means
