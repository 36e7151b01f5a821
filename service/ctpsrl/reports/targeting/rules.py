"""Describe each rule of a policy, with what the held-out rows show about its cases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.inference.comparison.difference import Analysis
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
    weights, chosen = fit.expansions[fit.sample.datasets], rules.choose(cases)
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
            values = list(_values(held_out, held_out.analysis(gammas, own, intervals), actions))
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


def _values(held_out: HeldOut, analysis: Analysis, actions: Sequence[int]) -> Iterator[RuleValue]:
    problem = held_out.data.problem
    policies = [FixedPolicy.of_actions(problem.shape, each) for each in actions]
    for action, policy in zip(actions, policies, strict=True):
        value, verdict = analysis.interval(policy), None
        if action != actions[0]:
            difference = analysis.interval(policies[0], policy)
            verdict = with_verdict(difference, analysis, held_out.data).verdict
        yield RuleValue(problem.actions[action], value.value, value.lower, value.upper, verdict)
