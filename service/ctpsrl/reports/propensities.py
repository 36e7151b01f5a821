"""Describe what is wrong with a dataset's propensities, for uploads and for reports."""

from collections.abc import Iterator

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import (
    Counts,
    Table,
    has_propensities,
    lacks_needed_propensities,
    least_propensity,
    lines_below,
)
from ctpsrl.inference.propensities import Imbalance, check_fit
from ctpsrl_client.messages import Message, Option, give

# A propensity is tiny below this share of what a uniform choice would give.
_TINY = 0.01


def about_propensities(problem: ProblemSpec, dataset: Dataset) -> Iterator[str]:
    """Yield a report's advice, which also depends on how the dataset is declared."""
    if not (dataset.counts["table"] == Table.PROPENSITIES).any():
        return
    if dataset.confounded and dataset.gamma is None:
        yield Message(
            "The propensities of {dataset!r} change nothing while it is confounded with no limit. "
            "If they are the true probabilities, {unconfounded}. If they are estimates, {gamma} "
            "to say how wrong they may be.",
            code="unused_propensities",
            dataset=dataset.name,
            unconfounded=give("confounded", False),
            gamma=give("gamma"),
        )
    else:
        yield from propensity_faults(problem, dataset.name, dataset.counts)


def propensity_faults(problem: ProblemSpec, name: str, counts: Counts) -> Iterator[str]:
    """Yield warnings about missing, inconsistent or tiny propensities."""
    with_propensity = counts["weight"][counts["table"] == Table.PROPENSITIES].sum()
    if not with_propensity:
        return
    if not has_propensities(counts):
        without = round(counts["weight"][counts["table"] == Table.REWARDS].sum() - with_propensity)
        effect = ""
        if lacks_needed_propensities(counts):
            effect = (
                " The others vary at one observation, so the dataset counts as confounded with "
                "no limit, however it is declared."
            )
        yield (
            f"The propensity is missing in {without:,} of the rows of {name!r}, so none is used."
            f"{effect} Fill them in or, if another policy made those rows, give them a dataset "
            "of their own."
        )
        return
    yield from _imbalance_warnings(problem, name, counts)
    if tiny := round(lines_below(counts, limit := _TINY / len(problem.actions))):
        least = least_propensity(problem.shape, counts).min()
        yield (
            f"The propensity is under {limit:.2g} in {tiny:,} of the rows of {name!r}, and as low "
            f"as about {least:.1g}. Such rows get very large weights, which widen the bounds. "
            "Keep them, because dropping or raising them would bias the result. In future logs, "
            "give every action a minimum probability."
        )


def _imbalance_warnings(problem: ProblemSpec, name: str, counts: Counts) -> Iterator[str]:
    def describe(found: Imbalance) -> str:
        where = ""
        if found.observation is not None and len(problem.observations) > 1:
            where = f" at {problem.observations[found.observation]!r}"
        return (
            f"weighted by 1 / propensity, the rows that took {problem.actions[found.action]!r}"
            f"{where} add up to {found.ratio:.0%} of all rows, instead of about 100%"
        )

    fit = check_fit(problem.shape, counts)
    if fit.excess or fit.too_high:
        too_high = "they leave too little for the other actions"
        evidence = describe(fit.excess) if fit.excess else too_high
        yield (
            f"The propensities of {name!r} do not fit how often each action was taken: {evidence}. "
            "Bounds that use them may be wrong. A propensity is the probability of the row's own "
            "action. If the column is the probability of treatment, use 1 minus it in untreated "
            "rows. If it is something else, or rows were sampled by their action, import the log "
            "without it."
        )
    elif fit.shortfall:
        yield Message(
            "In {dataset!r}, an action seems to have had no chance in some contexts: {evidence}. "
            "The log cannot show what it would have earned there. Give those contexts their own "
            "observation and, if the action does not exist there, say so in {available}. Also "
            "check that each propensity is that of the row's own action.",
            code="propensity_shortfall",
            dataset=name,
            evidence=describe(fit.shortfall),
            available=Option("available"),
        )
