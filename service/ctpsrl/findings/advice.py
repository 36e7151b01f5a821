"""A report's findings in plain words. It says so when the logs decide nothing."""

from collections.abc import Iterator

import numpy as np

from ctpsrl.causal.counts import Table, known_outcomes
from ctpsrl.findings.facts import Facts
from ctpsrl.findings.summary import Summary

_EXAMPLES = 3
# A mean reward within this share of the range from its lower end is a rare one.
_RARE = 0.1


def advise(facts: Facts, summary: Summary) -> list[str]:
    if not facts.lines.any():
        return [
            "There are no logged lines, so nothing is decided. Import logs, or let an agent "
            "learn from live traffic alone."
        ]
    if len(facts.problem.actions) == 1:
        return ["The problem has one action, so there is nothing to decide."]
    return [
        *_conflicts(facts, summary),
        _verdict(summary),
        *_why_wide(facts, summary),
        *_safety(facts, summary),
        *_next_logs(summary),
        *_assumptions(facts),
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _conflicts(facts: Facts, summary: Summary) -> Iterator[str]:
    if not summary.conflicts:
        return
    first = summary.conflicts[0]
    noise = " With no margin, chance alone can do this." if facts.evidence.confidence == 0 else ""
    yield (
        f"The datasets contradict each other in {_count(summary.conflict_count, 'place')}: "
        f"{' and '.join(map(repr, first.datasets))} disagree on the {first.table} of "
        f"{first.action!r} at {first.observation!r}.{noise} Either the world changed between "
        "them, or they saw different cases, as when hard ones were routed to people: such logs "
        "belong in one dataset. There, the bounds shown hold if any one dataset is right."
    )


def _verdict(summary: Summary) -> str:
    if not summary.ruled_out:
        return (
            "These logs decide nothing: no action is ruled out anywhere, and the median interval "
            f"is {summary.median_width:.3g} wide. Which action is best must be learned live."
        )
    if summary.decided == summary.observations:
        return "These logs decide the best action at every observation."
    return (
        f"These logs decide the best action at {summary.decided:,} of "
        f"{_count(summary.observations, 'observation')}, and rule out "
        f"{_count(summary.ruled_out, 'action')} in all. The rest must be learned live."
    )


def _why_wide(facts: Facts, summary: Summary) -> Iterator[str]:
    if summary.decided == summary.observations:
        return
    problem, datasets = facts.problem, facts.evidence.datasets
    used = [d for d, visits in zip(datasets, facts.visits, strict=True) if visits.any()]
    if len(used) == 1 and used[0].confounded and problem.horizon == 1:
        yield (
            "One confounded dataset alone can never rule an action out, however long it is: what "
            "the other actions would have earned on the same cases is unknown. Add a log from a "
            f"policy that favours other actions or, if {used[0].name!r} chose by the observation "
            "or by chance alone, declare it unconfounded."
        )
    reward = problem.reward
    seen = sum(
        np.asarray(known_outcomes(problem.shape, d.counts, Table.REWARDS).sum(axis=0)) for d in used
    )
    if not np.any(seen):
        yield "No line has a known reward."
        return
    mean = float(np.average(reward.values, weights=seen))
    width = float(np.median(facts.reward_widths))
    if mean - reward.low < min(_RARE * (reward.high - reward.low), width):
        yield (
            f"The reward is rare: it averages {mean:.3g}, while the median bounds on it are "
            f"{width:.3g} wide, since every case that an action did not get might have paid "
            f"{reward.high:.3g}. Only much more data from a randomised test, or from a policy that "
            "nearly always takes one action, narrows bounds that far."
        )
    if unseen := int((facts.lines.sum(axis=1) == 0).sum()):
        yield f"The logs have no line at {_count(unseen, 'observation')}."


def _safety(facts: Facts, summary: Summary) -> Iterator[str]:
    if not summary.safe_below_logged:
        return
    floor = facts.values.lower.max(axis=1)
    shortfall = (facts.earned - floor) * facts.visits
    dataset, observation = np.unravel_index(np.nanargmax(shortfall), shortfall.shape)
    yield (
        "The safe action is the best worst case, not an improvement. At "
        f"{_count(summary.safe_below_logged, 'observation')} it is sure of less than a logged "
        f"policy earned: at {facts.problem.observations[observation]!r} it is sure of "
        f"{floor[observation]:.4g}, and {facts.evidence.datasets[dataset].name!r} earned "
        f"{facts.earned[dataset, observation]:.4g}."
    )


def _next_logs(summary: Summary) -> Iterator[str]:
    if wanted := summary.wanted_logs[:_EXAMPLES]:
        places = ", ".join(
            f"{each.action!r} at {each.observation!r} ({each.share:.0%} of the lines so far)"
            for each in wanted
        )
        yield f"Another log would help most if it favoured {places}."


def _assumptions(facts: Facts) -> Iterator[str]:
    if facts.evidence.confidence == 0:
        yield "At confidence 0 the bounds have no margin for chance, so small logs can mislead."
    if facts.problem.reward.is_range:
        yield f"The bounds rest on the assumption that every reward is {facts.problem.reward}."
