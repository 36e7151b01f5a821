"""Describe each rule of a policy, with what the held-out rows show about its cases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.inference.comparison.difference import Analysis, Estimate
from ctpsrl.inference.comparison.policies import FixedPolicy
from ctpsrl.inference.segments.rules import Among, Between
from ctpsrl.inference.targeting.cases import Cases, Clause, describe
from ctpsrl.inference.targeting.policy import Rule, Rules
from ctpsrl.jit import Flags, Floats
from ctpsrl.reports.comparisons.compare import with_verdict
from ctpsrl.reports.targeting.held_out import HeldOut
from ctpsrl.reports.targeting.records import PolicyRule, RuleValue
from ctpsrl.reports.targeting.wording import Wording

_MAX_RIVALS = 3
# With fewer held-out rows of an action, its figure would rest on a model of the rows that chose
# the rule.
_MIN_ROWS = 10
_Figures = tuple[float | None, float, float]


def describe_rules(
    rules: Rules,
    cases: Cases,
    gains: Floats,
    held_out: HeldOut,
    gammas: Sequence[float],
    wording: Wording,
) -> Iterator[PolicyRule]:
    """`gains` are the model's, and choose the actions that each rule's own is compared with."""
    problem, fit = held_out.data.problem, held_out.data.fits[0]
    weights, chosen = fit.weights, rules.choose(cases)
    listed = [*rules.rules, Rule((), rules.otherwise)]
    for index, rule in enumerate(listed):
        own, met = chosen == index, (chosen >= index) & cases.all_hold(rule.clauses)
        values = []
        if rule.action is not None and (own & held_out.unseen).any():
            exists = problem.shape.available[fit.sample.rows.observations[own]].all(axis=0)
            ranked = [
                problem.actions[k] for k in np.argsort(-weights[own] @ gains[own]) if exists[k]
            ]
            ranked.sort(key=lambda each: (each != rule.action, each != rules.otherwise))
            actions = [problem.actions.index(each) for each in ranked[: 1 + _MAX_RIVALS]]
            intervals = len(listed) * max(len(actions) - 1, 1)
            analysis = held_out.analysis(gammas, own, intervals)
            values = list(_values(held_out, analysis, actions, own))
        drawn = _share(weights, own, met) if rule.by_lot else None
        share = _share(weights, own, np.ones(len(own), bool))
        found = PolicyRule(
            describe(_with_flags(rule.clauses, cases)) or None,
            rule.action,
            drawn,
            share,
            values,
            "",
        )
        yield replace(found, statement=wording.rule(found, is_first=not index))


def _with_flags(clauses: Sequence[Clause], cases: Cases) -> Iterator[Clause]:
    """Write `member < 1` as `member = 0`, for a number that is always 0 or 1."""
    for clause in clauses:
        column, own = cases.columns[clause.column], clause.condition
        if isinstance(own, Between) and isinstance(column, np.ndarray):
            held = frozenset(str(value) for value in (0, 1) if own.low <= value < own.high)
            if len(held) == 1 and np.isin(column[~np.isnan(column)], (0, 1)).all():
                clause = Clause(clause.column, Among(held, missing=own.missing))
        yield clause


def _share(weights: Floats, part: Flags, whole: Flags) -> float:
    return float(weights @ part / (weights @ whole or 1))


def _values(
    held_out: HeldOut, analysis: Analysis, actions: Sequence[int], cases: Flags
) -> Iterator[RuleValue]:
    """Yield the mean reward of each action in some `cases`. The first is the rule's own."""
    problem, rows = held_out.data.problem, held_out.data.fits[0].sample.rows
    tried = np.bincount(rows.actions[cases & held_out.unseen], minlength=len(problem.actions))
    first, span = FixedPolicy.of_actions(problem.shape, actions[0]), problem.shape.net_range()
    own = analysis.interval(first) if tried[actions[0]] >= _MIN_ROWS else None
    figures: _Figures = (own.value, own.lower, own.upper) if own else (None, *span)
    yield RuleValue(problem.actions[actions[0]], *figures, None)
    is_pooled = len(held_out.data.logged) > 1
    for action in actions[1:]:
        if tried[action] < _MIN_ROWS:
            yield RuleValue(problem.actions[action], None, *span, "open")
            continue
        policy = FixedPolicy.of_actions(problem.shape, action)
        value, difference = analysis.interval(policy), analysis.interval(first, policy)
        verdict = with_verdict(difference, analysis, held_out.data).verdict if own else "open"
        figures = value.value, value.lower, value.upper
        if is_pooled and own and own.value is not None and difference.value is not None:
            figures = _moved(value, own.value - difference.value, span)
        yield RuleValue(problem.actions[action], *figures, verdict)


def _moved(found: Estimate, to: float, span: tuple[float, float]) -> _Figures:
    """Put a rival at the base rate of the rule's own action, as experiments may differ in that."""
    if found.value is None:
        return None, found.lower, found.upper
    moved = np.array([found.value, found.lower, found.upper]) + (to - found.value)
    value, lower, upper = np.clip(moved, *span).tolist()
    return value, lower, upper
