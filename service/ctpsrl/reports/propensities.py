"""What is wrong with a dataset's propensities, in words for an upload and for a report."""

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

# Of the chance that an even choice would give.
_TINY = 0.01


def about_propensities(problem: ProblemSpec, dataset: Dataset) -> Iterator[str]:
    """For a report, which knows how the dataset is declared."""
    if not (dataset.counts["table"] == Table.PROPENSITIES).any():
        return
    if dataset.confounded and dataset.gamma is None:
        yield (
            f"The propensities of {dataset.name!r} change nothing while it is confounded with no "
            "limit. If they are the true probabilities, give `confounded=false`. If they are "
            "estimates, give `gamma` for how far off they may be."
        )
    else:
        yield from propensity_faults(problem, dataset.name, dataset.counts)


def propensity_faults(problem: ProblemSpec, name: str, counts: Counts) -> Iterator[str]:
    with_one = counts["weight"][counts["table"] == Table.PROPENSITIES].sum()
    if not with_one:
        return
    if not has_propensities(counts):
        without = round(counts["weight"][counts["table"] == Table.REWARDS].sum() - with_one)
        effect = ""
        if lacks_needed_propensities(counts):
            effect = (
                " The others vary at one observation, so the dataset counts as confounded with "
                "no limit, however it is declared."
            )
        yield (
            f"The propensity is missing on {without:,} of the lines of {name!r}, so none is used."
            f"{effect} Fill them in or, if another policy made those lines, give them a dataset "
            "of their own."
        )
        return
    yield from _misfits(problem, name, counts)
    if tiny := round(lines_below(counts, limit := _TINY / len(problem.actions))):
        least = least_propensity(problem.shape, counts).min()
        yield (
            f"The propensity is under {limit:.2g} on {tiny:,} of the lines of {name!r}, and as low "
            f"as about {least:.1g}. Such a line stands for very many, which widens the bounds. "
            "Keep them, as dropping or raising them would bias the answer, and give each action a "
            "least chance in future logs."
        )


def _misfits(problem: ProblemSpec, name: str, counts: Counts) -> Iterator[str]:
    def told(found: Imbalance) -> str:
        where = ""
        if found.observation is not None and len(problem.observations) > 1:
            where = f" at {problem.observations[found.observation]!r}"
        return (
            f"weighted by 1 / propensity, the lines that took {problem.actions[found.action]!r}"
            f"{where} come to {found.ratio:.0%} of all, and should come to about 100%"
        )

    fit = check_fit(problem.shape, counts)
    if fit.excess or fit.too_high:
        sign = told(fit.excess) if fit.excess else "they leave the other actions too little chance"
        yield (
            f"The propensities of {name!r} do not fit how often each action was taken: {sign}. "
            "Bounds that use them may be wrong. A propensity is the probability of the line's own "
            "action: if the column is the chance of treatment, write 1 minus it on untreated "
            "lines. If it is something else, or lines were sampled by their action, import the "
            "log without it."
        )
    elif fit.shortfall:
        yield (
            f"In {name!r}, some action seems to have had no chance in some cases: "
            f"{told(fit.shortfall)}. The log cannot tell what it would have earned there. Give "
            "those cases an observation of their own and, if the action does not exist there, "
            "say so in `available`. Check too that each propensity is of the line's own action."
        )
