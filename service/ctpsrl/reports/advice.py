"""A report's findings in plain words. It says so when the logs decide nothing."""

import math
from collections.abc import Iterator

import numpy as np

from ctpsrl.inference.counts import UNKNOWN, Table, known_outcomes
from ctpsrl.reports.comparisons.records import Lead
from ctpsrl.reports.constraints import about_returns
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.propensities import about_propensities
from ctpsrl.reports.summary import Summary

_EXAMPLES = 3
# A mean reward within this share of the range from its lower end is a rare one.
_RARE = 0.1
# Unknown outcomes on a smaller share of the lines are not what keeps the bounds wide.
_MANY_UNKNOWN = 0.05


def advise(facts: Facts, summary: Summary, lead: Lead) -> list[str]:
    if not facts.lines.any():
        return [
            "There are no logged lines, so nothing is decided. Import logs, or let an agent "
            "learn from live traffic alone."
        ]
    if len(facts.problem.actions) == 1:
        return ["The problem has one action, so there is nothing to decide."]
    return [
        *_conflicts(facts, summary),
        _verdict(summary, facts.noun, lead),
        *(told for d in facts.evidence.datasets for told in about_propensities(facts.problem, d)),
        *_why_wide(facts, summary),
        *_unknown_outcomes(facts, summary),
        *_safety(facts, summary),
        *_next_logs(facts, summary),
        *_assumptions(facts),
        *about_returns(facts),
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _at(facts: Facts, observation: str) -> str:
    return f" at {observation!r}" if len(facts.problem.observations) > 1 else ""


def _conflicts(facts: Facts, summary: Summary) -> Iterator[str]:
    if not summary.conflicts:
        return
    first = summary.conflicts[0]
    noise = " With no margin, chance alone can do this." if facts.evidence.confidence == 0 else ""
    yield (
        f"The datasets contradict each other in {_count(summary.conflict_count, 'place')}: "
        f"{' and '.join(map(repr, first.datasets))} disagree on the {first.table} of "
        f"{first.action!r}{_at(facts, first.observation)}.{noise} Either the world changed "
        "between them, or they saw different cases, as when hard ones were routed to people: such "
        "logs belong in one dataset. Or one is wrongly declared unconfounded. Where they conflict, "
        "the bounds shown hold if any one dataset is right."
    )


def _verdict(summary: Summary, noun: str, lead: Lead) -> str:
    if not summary.ruled_out and any(each.verdict != "open" for each in lead.comparisons):
        return (
            f"No action is ruled out at any one {noun}. Those bounds must all hold together, so "
            "they are wider than a comparison, which pays for one question alone."
        )
    if not summary.ruled_out and any(each.breakdown_gamma for each in lead.comparisons):
        return (
            "Unless hidden bias is limited further, these logs decide nothing: no action is ruled "
            f"out anywhere, and the median interval is {summary.median_width:.3g} wide."
        )
    if not summary.ruled_out:
        return (
            "These logs decide nothing: no action is ruled out anywhere, and the median interval "
            f"is {summary.median_width:.3g} wide. Which action is best must be learned live."
        )
    if summary.decided == summary.observations:
        return f"These logs decide the best action at every {noun}."
    if not summary.decided:
        return (
            f"These logs rule out {_count(summary.ruled_out, 'action')}, but prove none the best. "
            "The best of the rest must be learned live."
        )
    return (
        f"These logs decide the best action at {summary.decided:,} of "
        f"{_count(summary.observations, noun)}, and rule out "
        f"{_count(summary.ruled_out, 'action')} in all. The rest must be learned live."
    )


def _why_wide(facts: Facts, summary: Summary) -> Iterator[str]:
    if summary.decided == summary.observations:
        return
    problem, datasets = facts.problem, facts.evidence.datasets
    used = [d for d, visits in zip(datasets, facts.visits, strict=True) if visits.any()]
    is_unlimited = all(dataset.bias_limit == math.inf for dataset in used)
    if len(used) == 1 and is_unlimited and problem.horizon == 1:
        basis = "observation" if facts.noun == "observation" else "observation label (no feature)"
        yield (
            "With no limit on its bias, one confounded dataset can never rule an action out, "
            "however long it is: what the other actions would have earned on the same cases is "
            f"unknown. If {used[0].name!r} chose by the {basis} or by chance alone, declare it "
            "unconfounded. If you can say how much else mattered, declare its `gamma`. Or add a "
            "log from a policy that favours other actions."
        )
    reward = problem.reward
    seen = sum(
        np.asarray(known_outcomes(problem.shape, d.counts, Table.REWARDS).sum(axis=0)) for d in used
    )
    if not np.any(seen):
        yield "No line has a known reward."
        return
    mean = float(np.average(reward.values, weights=seen))
    width = float(np.median(facts.reward_widths[facts.available]))
    if mean - reward.low < min(_RARE * (reward.high - reward.low), width):
        why = (
            f", since every case that an action did not get might have paid {reward.high:.15g}. "
            "A `gamma` or a randomised test narrows them."
            if is_unlimited
            else ". It takes many more lines for each action to tell them apart."
        )
        yield (
            f"The reward is rare: it averages {mean:.3g}, while the median bounds on it are "
            f"{width:.3g} wide{why}"
        )
    if unseen := int((facts.lines.sum(axis=1) == 0).sum()):
        yield f"The logs have no line at {_count(unseen, facts.noun)}."


def _unknown_outcomes(facts: Facts, summary: Summary) -> Iterator[str]:
    if summary.decided == summary.observations:
        return
    remedies = {
        Table.REWARDS: ("reward", "If an empty reward means 0, give `missing_reward=0`"),
        Table.TRANSITIONS: (
            "next observation",
            "If an episode that stops early has ended, give `last_row=terminated`",
        ),
    }
    counts = np.concatenate([dataset.counts for dataset in facts.evidence.datasets])
    for table, (what, remedy) in remedies.items():
        own = counts[counts["table"] == table]
        unknown, lines = own["weight"][own["outcome"] == UNKNOWN].sum(), own["weight"].sum()
        if unknown > _MANY_UNKNOWN * lines:
            yield (
                f"The {what} is unknown on {unknown / lines:.0%} of the lines, which widens the "
                f"bounds. {remedy}: withdraw the upload, and import it again."
            )


def _safety(facts: Facts, summary: Summary) -> Iterator[str]:
    # In a randomised log that only says that the margin is wider than the actions' difference.
    if not summary.safe_below_logged or all(d.bias_limit == 1 for d in facts.evidence.datasets):
        return
    shortfall = facts.shortfall * facts.visits
    dataset, observation = np.unravel_index(np.nanargmax(shortfall), shortfall.shape)
    is_gain = facts.problem.goal == "max"
    where = "It"
    if summary.observations > 1:
        worse = "is sure of less than a logged policy earned"
        where = (
            f"At {_count(summary.safe_below_logged, facts.noun)} it "
            f"{worse if is_gain else 'may cost more than a logged policy did'}: "
            f"at {facts.problem.observations[observation]!r} it"
        )
    yield (
        f"The safe action is the best worst case, not an improvement. {where} "
        f"{'is sure of' if is_gain else 'costs at most'} {facts.assured[observation]:.4g}, and "
        f"{facts.evidence.datasets[dataset].name!r} {'earned' if is_gain else 'cost'} "
        f"{facts.earned[dataset, observation]:.4g}."
    )


def _next_logs(facts: Facts, summary: Summary) -> Iterator[str]:
    if not (wanted := summary.wanted_logs[:_EXAMPLES]):
        return
    used = zip(facts.evidence.datasets, facts.visits, strict=True)
    if any(dataset.bias_limit == 1 for dataset, visits in used if visits.any()):
        places = ", ".join(f"{each.action!r}{_at(facts, each.observation)}" for each in wanted)
        yield f"More randomised lines would help most for {places}."
    else:
        places = ", ".join(
            f"{each.action!r}{_at(facts, each.observation)} ({each.share:.0%} of the lines so far)"
            for each in wanted
        )
        yield f"Another log would help most if it favoured {places}."


def _assumptions(facts: Facts) -> Iterator[str]:
    if facts.evidence.confidence == 0:
        yield "At confidence 0 the bounds have no margin for chance, so small logs can mislead."
    if facts.problem.reward.is_range:
        yield f"The bounds rest on the assumption that every reward is {facts.problem.reward}."
