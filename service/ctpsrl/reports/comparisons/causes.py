"""The flaws of the logs that changed a comparison's answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctpsrl.inference.estimators.rows.terms import Term
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.diagnostics import absent_features, contrast_of
from ctpsrl.reports.comparisons.records import Cause
from ctpsrl.reports.comparisons.requests import Question
from ctpsrl.reports.comparisons.statements import about_violation, listed

CONFLICT = Cause(
    "conflict",
    "The datasets contradict each other, at these limits on their bias. Where they do, the "
    "interval holds if any one of them is right.",
)


def causes_of(data: ComparisonData, question: Question) -> Iterator[Cause]:
    yield from dict.fromkeys([*question.policy.causes, *question.against.causes])
    yield from _held_out(question)
    yield from data.causes
    yield from _samples(data)
    if data.problem.horizon > 1 and data.logged:
        yield from _method(data, question)
        yield from _late_starts(data)
    for text in dict.fromkeys(each.text for each in data.suspects):
        yield Cause("recorded_after_action", text)
    yield from _absent_features(data)
    if not data.fits:
        if (names := data.partition.without_rows) and data.problem.horizon == 1:
            yield Cause(
                "counts_only",
                f"The features are not allowed for, because a saved agent has only the counts of "
                f"{listed(names)}. Any bias from them counts as hidden bias.",
            )
        return
    fit, terms = data.fits[0], contrast_of(question)[0].terms
    yield from _erased_rows(data, question)
    yield from _limits_of_logs(data, terms)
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


def _held_out(question: Question) -> Iterator[Cause]:
    if (unseen := question.unseen) is not None:
        sides = [each for each in (question.policy, question.against) if each.unseen is not None]
        yield Cause(
            "held_out",
            f"Only the {int(unseen.sum()):,} held-out rows are used, which had no part in choosing "
            f"{' or '.join(dict.fromkeys(each.phrase for each in sides))}.",
        )


def _absent_features(data: ComparisonData) -> Iterator[Cause]:
    if absent := absent_features(data):
        names = listed([data.problem.features[k].name for k in absent])
        yield Cause(
            "absent_features",
            f"Rows of {listed(sorted(set(absent.values())))} were uploaded without {names}, so any "
            "bias from that counts as hidden bias.",
        )


def _erased_rows(data: ComparisonData, question: Question) -> Iterator[Cause]:
    for dataset, size in zip(data.datasets, data.fits[0].sample.sizes, strict=True):
        is_whole = dataset.sampling_rate == 1 and not question.where
        if is_whole and dataset.confounded and (left_out := round(dataset.size - size)) > 0:
            text = (
                f"Erased rows have no features, so {left_out:,} of {dataset.name!r} are left out."
            )
            yield Cause("erased_rows", text)


def _limits_of_logs(data: ComparisonData, terms: Sequence[Term]) -> Iterator[Cause]:
    sources = [source for term in terms for source in term.sources]
    if any(source.has_unrecorded_propensities for source in sources):
        yield Cause(
            "unrecorded_propensities",
            "The propensities depend on something that is not a feature, so the log cannot tell "
            "which of the other rows are like those that got this action.",
        )
    if any(data.is_confounded):
        trials = (each for each in sources if not data.datasets[each.dataset].confounded)
        for trial in [each for each in trials if each.outside.any() and each.reach.any()][:1]:
            if trial.cases.action is None:
                share = np.average(~trial.outside, weights=trial.cases.weights)
                yield Cause(
                    "different_cases",
                    f"The experiment {data.datasets[trial.dataset].name!r} is like only "
                    f"{share:.0%} of the cases. For its own answer, use only that dataset.",
                )


def _method(data: ComparisonData, question: Question) -> Iterator[Cause]:
    """Say where the Markov assumption was rejected, or where the answer rests on it."""
    logs = question.strata.logs
    if data.violation:
        text = f"Only whole episodes are compared, because {about_violation(data.violation)}."
        yield Cause("history_matters", text)
    if (logs.episodes or logs.is_unlinked) and (unlinked := logs.without_episodes):
        yield Cause(
            "unlinked_steps",
            f"There are no whole episodes in {listed([data.datasets[k].name for k in unlinked])}. "
            "Single steps are not joined, because a lasting trait of the cases could reverse the "
            "result. Upload the original rows, each with its episode and step, instead of counts, "
            "separate steps or a saved agent.",
        )
    elif logs.tested_on:
        yield Cause(
            "steps_joined",
            "Too few logged episodes follow these policies to the end, so the figures assume that "
            "the earlier steps tell nothing more about an outcome than the current one does. A "
            "test found nothing against that, but cannot prove it.",
        )


def _late_starts(data: ComparisonData) -> Iterator[Cause]:
    late = data.episodes.sample.late_starts if data.episodes else np.zeros(0)
    if names := [data.datasets[k].name for k in np.flatnonzero(late).tolist()]:
        yield Cause(
            "late_starts",
            f"Some episodes of {listed(names)} begin at a later step than the others. They are "
            "taken to have begun before the log did, and the answer is about the others.",
        )


def _samples(data: ComparisonData) -> Iterator[Cause]:
    """Name each dataset of which the answer uses a sample, and not the counts of all the rows."""
    is_divided = data.problem.horizon > 1 and data.by_segment.noun != "observation"
    sample = data.episodes and data.episodes.sample
    for index, dataset in enumerate(data.datasets):
        size = np.count_nonzero(sample.datasets == index) if sample else 0
        if sample and size and sample.continues.any() and sample.expansions[index] > 1:
            yield Cause(
                "sampled",
                f"The interval has the precision of a random sample of episodes, with {size:,} of "
                f"the {dataset.size:,} rows of {dataset.name!r}.",
            )
        elif dataset.sampling_rate < 1 and (data.fits or is_divided):
            rows = f"about {float(f'{dataset.sample_size:.2g}'):,.0f}"
            if data.fits:
                rows = f"{data.fits[0].sample.sizes[index]:,.0f}"
            yield Cause(
                "sampled",
                f"A random sample of {rows} of the {dataset.size:,} rows of {dataset.name!r} "
                "serves the estimates, because the others were uploaded only as counts.",
            )
