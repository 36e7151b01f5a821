"""The flaws of the logs that changed a comparison's answer."""

from collections.abc import Iterator

from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.diagnostics import contrast_of
from ctpsrl.reports.comparisons.records import Cause
from ctpsrl.reports.comparisons.requests import Question
from ctpsrl.reports.comparisons.statements import listed

CONFLICT = Cause(
    "conflict",
    "The datasets contradict each other, at these limits on their bias. Where they do, the "
    "interval holds if any one of them is right.",
)


def causes_of(data: ComparisonData, question: Question) -> Iterator[Cause]:
    yield from data.causes
    yield from _samples(data)
    for text in dict.fromkeys(each.text for each in data.suspects):
        yield Cause("recorded_after_action", text)
    if not data.fits:
        if (names := data.partition.without_rows) and data.problem.horizon == 1:
            yield Cause(
                "counts_only",
                f"The features are not allowed for, because a saved agent has only the counts of "
                f"{listed(names)}. Any bias from them counts as hidden bias.",
            )
        return
    fit, terms = data.fits[0], contrast_of(question)[0].terms
    actions = {term.action for term in terms}
    arms = [(key, arm) for key, arm in fit.arms.items() if key[1] in actions]
    for (dataset, action), arm in sorted(arms, key=lambda each: -each[1].missing)[:1]:
        if arm.missing:
            yield Cause(
                "missing_rows",
                f"{data.datasets[dataset].name!r} has too few rows of "
                f"{data.naming.action(data.problem.actions[action])} for its propensities. Up to "
                f"{arm.missing:.0%} of its outcomes are missing, and count as unknown.",
            )
    adjusted = {action for (_, action), arm in arms if arm.is_adjusted}
    for action in sorted({action for (_, action), _ in arms} - adjusted)[:1]:
        yield Cause(
            "too_few_rows",
            f"There are too few rows of {data.naming.action(data.problem.actions[action])} to "
            "allow for the differences between the cases that got it and the others.",
        )


def _samples(data: ComparisonData) -> Iterator[Cause]:
    """Name each dataset of which the answer uses a sample, and not the counts of all the rows."""
    is_divided = data.problem.horizon > 1 and data.by_segment.noun != "observation"
    for index, dataset in enumerate(data.datasets):
        if dataset.sampling_rate < 1 and (data.fits or is_divided):
            rows = f"about {float(f'{dataset.sample_size:.2g}'):,.0f}"
            if data.fits:
                rows = f"{data.fits[0].sample.sizes[index]:,.0f}"
            yield Cause(
                "sampled",
                f"A random sample of {rows} of the {dataset.size:,} rows of {dataset.name!r} "
                "serves the estimates, because the others were uploaded only as counts.",
            )
