"""Describe what an audit found, and what to do about it."""

from collections.abc import Iterable, Iterator

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.records import Design, Finding, Suspect
from ctpsrl.inference.bounds import Dataset
from ctpsrl.jit import Floats
from ctpsrl_client.messages import Message, Operation, Option, give

# A smaller share of untried rows is not the reason for wide bounds.
_FEW_UNTRIED = 0.005


def suspect_of(problem: ProblemSpec, dataset: str, confounded: bool, finding: Finding) -> Suspect:
    """Describe a finding. In a dataset that is now confounded, the feature may be a cause."""
    name, is_certain = problem.features[finding.feature].name, finding.is_certain and not confounded
    meaning = "It was probably recorded after the action, so nothing uses it."
    if not is_certain:
        effect = "intervals allow for both"
        if problem.horizon > 1:
            effect = "in the second case the bounds may be wrong"
        meaning = (
            "Either it was recorded after the action, or the actions' shares depended on it. "
            f"Segments and agents do not use it, and {effect}."
        )
    text = Message(
        "In {dataset!r}, which {verb} declared unconfounded, the feature {feature!r} predicts the "
        "action. {evidence} {meaning} {remedy}",
        code="feature_predicts_action",
        dataset=dataset,
        verb="was" if confounded else "is",
        feature=name,
        evidence=finding.evidence,
        meaning=meaning,
        remedy=_remedy(problem, name),
    )
    if not (is_certain or confounded):
        column = Option("map", "propensity", ...)
        hint = " If the log has propensities, import it with them ({column})."
        return Suspect(finding.feature, dataset, False, text + Message(hint, column=column))
    return Suspect(finding.feature, dataset, is_certain, text)


def _remedy(problem: ProblemSpec, feature: str) -> Message:
    return Message(
        "If it was known before the action, {known} {where}. If not, {remove}.",
        known=give("known_beforehand", *problem.known_beforehand, feature),
        where=Operation("declare_features"),
        remove=give("removed_features", *problem.removed_features, feature),
    )


def _listed(problem: ProblemSpec, features: Iterable[int]) -> str:
    *first, last = (repr(problem.features[k].name) for k in dict.fromkeys(features))
    return f"{', '.join(first)} and {last}" if first else last


def _worst_action(problem: ProblemSpec, dataset: Dataset, shares: Floats) -> tuple[str, float]:
    """Average the pairs' shares over the labels at which each action occurs, and take the worst."""
    rows = dataset.rows(problem.shape)
    visits = rows.sum(axis=1, keepdims=True) * (rows > 0)
    means = (shares.reshape(rows.shape) * visits).sum(axis=0) / np.maximum(visits.sum(axis=0), 1)
    return problem.actions[int(means.argmax())], float(means.max())


def about_lost_rows(problem: ProblemSpec, dataset: Dataset, lost: Floats) -> Iterator[str]:
    if lost.any():
        action, share = _worst_action(problem, dataset, lost)
        yield (
            f"The propensities of {dataset.name!r} do not fit how often each action was taken: up "
            f"to {share:.1%} of the rows of {action!r} seem to be missing. They count as unknown "
            "outcomes, which widens the bounds. Look for a filter or a fault that dropped them. If "
            "none did, check that each propensity is the probability of the row's own action."
        )


def about_untried(
    problem: ProblemSpec, dataset: Dataset, design: Design, untried: Floats
) -> Iterator[str]:
    action, share = _worst_action(problem, dataset, untried)
    if not design.is_balanced:
        yield Message(
            "The actions of {dataset!r} depend on {features} in a way that {what} not "
            "capture. So its bounds are those of a confounded log, and agents treat it as one. "
            "Import it with its true propensities ({column}) to narrow them.",
            code="unexplained_actions",
            dataset=dataset.name,
            features=_listed(problem, design.strata + design.doubtful_strata),
            what="its propensities do" if design.is_weighted else "a few strata do",
            column=Option("map", "propensity", ...),
        )
    elif share > _FEW_UNTRIED:
        yield (
            f"In {dataset.name!r}, {share:.1%} of the rows are in periods or strata in which "
            f"{action!r} was never taken. What it would have earned there is unknown, which widens "
            "its bounds. For narrower ones, import only the rows that were part of the experiment."
        )


def about_weights(
    problem: ProblemSpec, dataset: Dataset, design: Design, has_periods: bool, effective: Floats
) -> Iterator[str]:
    name, causes = repr(dataset.name), []
    if design.is_clustered:
        causes.append("rows with the same unit or episode are not independent")
    if has_periods:
        causes.append("the actions' shares changed over time, so they are compared within periods")
    if design.strata and design.is_balanced:
        features = _listed(problem, design.strata)
        causes.append(f"the actions' shares differ by {features}, so they are compared in strata")
    if causes:
        yield (
            f"The bounds count the {dataset.size:,} rows of {name} as about "
            f"{round(effective.sum()):,} rows of a simple experiment: {'; '.join(causes)}."
        )


def about_strata_in_episodes(problem: ProblemSpec, dataset: str, design: Design) -> Iterator[str]:
    if design.strata:
        yield Message(
            "{dataset!r} is declared unconfounded, but its actions depend on {features}. Above "
            "horizon 1 the bounds do not allow for that, so they may be wrong. Import it with its "
            "propensities ({column}), or {fix}.",
            code="unexplained_actions",
            dataset=dataset,
            features=_listed(problem, design.strata),
            column=Option("map", "propensity", ...),
            fix=give("confounded", True),
        )
