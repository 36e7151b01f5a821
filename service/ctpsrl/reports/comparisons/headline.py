"""Choose from the data the comparisons that a report begins with."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctpsrl.domain.comparison_requests import SideGiven
from ctpsrl.domain.errors import OverLimit
from ctpsrl.inference.bounds import at_gamma, weigh_evidence
from ctpsrl.inference.comparison.difference import Analysis
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.inference.counts import Table, known_outcomes
from ctpsrl.inference.values import safe_ranking
from ctpsrl.jit import Floats
from ctpsrl.reports.comparisons.assumptions import assumptions_of, warnings_of
from ctpsrl.reports.comparisons.compare import MAX_WORK_FOR_DETAILS, Comparer, require_affordable
from ctpsrl.reports.comparisons.data import ComparisonData, Strata
from ctpsrl.reports.comparisons.gamma_benchmarks import least_gammas
from ctpsrl.reports.comparisons.method import with_method
from ctpsrl.reports.comparisons.records import Lead
from ctpsrl.reports.comparisons.requests import ComparisonOptions, Question, question_on
from ctpsrl_client.messages import join

_SHORTLIST, _RIVALS = 4, 3
# Policies that choose by observation get one part in this many of the error probability.
_PARTS_OF_ERROR = 4


def lead_of(data: ComparisonData, options: ComparisonOptions) -> Lead:
    """Compare the best-looking action and policy with their rivals and with the largest log.

    The answer is the first comparison's statement, or empty if none can be made. `Findings` adds
    what the bounds decide.
    """
    shape, strata = data.problem.shape, data.strata_for(())
    if not data.logged:
        reasons = [cause.text for cause in data.causes]
        nothing = "There are no logged rows, so there is nothing to compare."
        return Lead(join(" ", reasons) if reasons else nothing, [], [], [])
    assumptions, warnings = assumptions_of(data, strata, options), warnings_of(data)
    if shape.actions == 1:
        return Lead("There is one action, so there is nothing to compare.", [], [], warnings)
    chooser = _Chooser(data, options)
    try:
        require_affordable(chooser.work)
    except OverLimit as refusal:
        warning = "The report has no overall comparison. " + refusal.detail
        return Lead("", [], assumptions, [*warnings, warning])
    if not (comparers := chooser.choose()):
        return Lead("", [], assumptions, warnings)
    least = least_gammas(data, options.confidence)
    first, others = comparers[0].compare(least), []
    if chooser.work <= MAX_WORK_FOR_DETAILS:
        first = replace(first, curve=comparers[0].curve(first))
        others = [comparer.compare(least) for comparer in comparers[1:]]
    return Lead(first.statement, [first, *others], first.assumptions, first.warnings)


class _Chooser:
    """Choose the comparisons.

    The candidates are every pair of actions, and every action or policy against the largest log.
    The intervals are corrected for all of them, so they are valid however the choice is made.
    """

    def __init__(self, data: ComparisonData, options: ComparisonOptions) -> None:
        self._data, self._options, self._strata = data, options, data.strata_for(())
        confounded = [k for k in data.logged if data.is_confounded[k]]
        largest, logs = (confounded or data.logged)[0], self._strata.logs
        self._logged: SideGiven = {"dataset": data.datasets[largest].name}
        self._is_confounded = bool(confounded)
        self._totals = _action_totals(self._strata)
        most_taken = FixedPolicy.of_actions(logs.shape, int(self._totals[0].argmax()))
        self.work = self._strata.work((most_taken, LoggedPolicy(largest)))
        choices = data.by_segment.problem.shape.available.sum(axis=1)
        # This stays an integer, because a few hundred observations take it beyond any float.
        self._policies = math.prod(choices.tolist())
        self._tries_policies = len(choices) > 1

    def choose(self) -> list[Comparer]:
        """Choose the comparisons at the declared gammas or, if none has a verdict, at gamma 1."""
        data, gamma = self._data, self._options.gamma
        is_undecidable = len(data.logged) == 1 and data.has_no_limit(gamma)
        if not (is_undecidable and self._is_confounded):
            found = self._choose_at(gamma)
            if not self._is_confounded or any(_reach(each, gamma) for each in found):
                return found
        return self._choose_at(1.0)

    def _choose_at(self, gamma: float | None) -> list[Comparer]:
        found = list(self._of_actions(gamma))
        by_observation = self._of_policy(gamma)
        if by_observation and (not found or _reach(by_observation, gamma)):
            plain = (each for each in found if each.question.against.given == self._logged)
            gain = self._gain(by_observation, gamma)
            leads = all(gain > self._gain(each, gamma) for each in plain)
            found.insert(0 if leads else len(found), by_observation)
        found.sort(key=lambda each: -_reach(each, gamma))
        # An action can look best only because its rival was not tried everywhere. That it loses to
        # the log then says less than how the two compare where both were tried.
        if found and found[0].difference(gamma).verdict == "worse":
            found.sort(key=lambda each: _reach(each, gamma) != 1)
        return found

    def _question(self, strata: Strata, policy: SideGiven, against: SideGiven) -> Question:
        return with_method(self._data, question_on(strata, policy, against), self._options.gamma)

    def _gain(self, comparer: Comparer, gamma: float | None) -> float:
        """Return the gain that the comparison guarantees."""
        difference, sign = comparer.difference(gamma), self._strata.problem.shape.sign
        return min(sign * difference.lower, sign * difference.upper)

    def _of_actions(self, gamma: float | None) -> Iterator[Comparer]:
        """Compare the best action with the next best, and with the logged policy."""
        actions = self._strata.problem.actions
        if not (ranked := [actions[a] for a in self._ranked(gamma)]):
            return
        best, *rivals = ranked[: 1 + _RIVALS]
        # After a randomised test, people ask which arm won. Otherwise they ask whether to change.
        against: list[SideGiven] = [*rivals]
        against.insert(0 if self._is_confounded else len(rivals), self._logged)
        error_share = 1 - self._tries_policies / _PARTS_OF_ERROR
        candidates = math.comb(len(actions) + 1, 2) / error_share
        for rival in against:
            question = self._question(self._strata, best, rival)
            yield Comparer(self._data, question, self._options, candidates)

    def _ranked(self, gamma: float | None) -> list[int]:
        """Shortlist the most promising actions, and rank them by their lower limits."""
        shape = self._strata.logs.shape
        everywhere = np.flatnonzero(shape.available.all(axis=0))
        tops = (everywhere[np.argsort(-each[everywhere])[:_SHORTLIST]] for each in self._totals)
        # Any ranking is valid, and single steps still give one where few episodes follow a policy.
        estimator = (self._strata.single_steps or self._strata).estimator
        analysis = Analysis(estimator, self._data.gammas(gamma), Risk(0.1))

        def lower_limit(action: int) -> float:
            policy = FixedPolicy.of_actions(shape, action)
            gain, loss = (policy, None) if shape.sign > 0 else (None, policy)
            return analysis.lower(gain, loss, None)

        return sorted(np.unique(np.concatenate(list(tops))).tolist(), key=lower_limit, reverse=True)

    def _of_policy(self, gamma: float | None) -> Comparer | None:
        """Compare the log with the policy of safest actions, unless that takes only one action."""
        if not self._tries_policies:
            return None
        strata = self._data.by_segment
        problem, datasets = strata.problem, at_gamma(strata.logs.datasets, gamma)
        best = safe_ranking(weigh_evidence(problem.shape, datasets, 0.5))[0, :, 0].tolist()
        if len(set(best)) == 1:
            return None
        policy = dict(zip(problem.observations, (problem.actions[a] for a in best), strict=True))
        question = self._question(strata, {"actions": policy}, self._logged)
        return Comparer(self._data, question, self._options, self._policies * _PARTS_OF_ERROR)


def _reach(comparer: Comparer, gamma: float | None) -> int:
    """Return 2 for a verdict on all cases, 1 for one on those with overlap, and 0 for none."""
    if comparer.difference(gamma).verdict != "open":
        return 2
    inside = comparer.within_overlap
    return int(inside is not None and inside.difference(gamma).verdict != "open")


def _action_totals(strata: Strata) -> tuple[Floats, Floats]:
    """Return each action's number of rows, and its total one-step net gain, for shortlisting.

    Each pair's mean gain includes one extra row with the worst reward.
    """
    shape, datasets = strata.logs.shape, strata.logs.datasets
    gains = shape.reward.position(np.asarray(shape.reward.values, np.float64))
    gains = gains if shape.sign > 0 else 1 - gains
    rows = np.sum([dataset.rows(shape) for dataset in datasets], axis=0)
    totals = np.sum([known_outcomes(shape, d.counts, Table.REWARDS) @ gains for d in datasets], 0)
    costs = shape.action_costs / ((shape.reward.high - shape.reward.low) or 1.0)
    return rows.sum(axis=0), rows.sum(axis=1) @ (totals.reshape(rows.shape) / (rows + 1) - costs)
