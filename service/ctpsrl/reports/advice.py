"""Explain a report's findings in sentences, with the most important first."""

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np

from ctpsrl.domain.declaration import about_costs
from ctpsrl.domain.problem import REWARD_TOLERANCE
from ctpsrl.inference.counts import UNKNOWN, Table, known_outcomes
from ctpsrl.inference.values import action_values
from ctpsrl.reports.comparisons.records import Lead
from ctpsrl.reports.comparisons.statements import about_violation, lack_of_overlap, strength_of
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.propensities import about_propensities
from ctpsrl.reports.summary import Summary
from ctpsrl_client.display.charts import counted
from ctpsrl_client.display.naming import net_of_costs
from ctpsrl_client.messages import Message, give, join

_EXAMPLES = 3
# A reward is rare if its mean is within this share of the range from the lowest value.
_RARE = 0.1
# Unknown outcomes in a smaller share of the rows are not the reason for wide bounds.
_MANY_UNKNOWN = 0.05


def answer_of(lead: Lead, summary: Summary, noun: str) -> str:
    """Return a report's headline: its first comparison, and what the bounds add to that."""
    sentences = [lead.answer or verdict(summary, noun, lead)]
    for first in lead.comparisons[:1]:
        if not any(strength_of(first)):
            nothing = "Overall, these logs decide nothing, even about what looks best."
            sentences.insert(0, verdict(summary, noun, lead) if summary.ruled_out else nothing)
            # A comparison with a log's own policy can have overlap where two actions have none.
            reasons = [each for each in map(lack_of_overlap, lead.comparisons) if each]
            sentences += reasons[0] if reasons and not lack_of_overlap(first) else []
    # With a lasting trait, logs can differ in their single steps although both are right.
    if summary.conflict_count and _causes(lead).isdisjoint({"conflict", "history_matters"}):
        places = counted(summary.conflict_count, "place")
        sentences.insert(0, f"The datasets contradict each other in {places}.")
    return join(" ", sentences)


def _causes(lead: Lead) -> set[str]:
    return {cause.code for first in lead.comparisons[:1] for cause in first.causes}


def advise(facts: Facts, summary: Summary, lead: Lead) -> list[str]:
    """Return reasons to doubt the report, then its verdict, then explanations and next steps."""
    if not facts.rows.any():
        return [
            "There are no logged rows, so nothing is decided. Import logs, or let an agent "
            "learn from live traffic alone."
        ]
    if len(facts.problem.actions) == 1:
        return ["The problem has one action, so there is nothing to decide."]
    is_open = summary.decided < summary.observations
    return [
        *(text for dataset in facts.evidence.datasets for text in dataset.warnings),
        *_whole_episodes(facts),
        *_conflicts(facts, summary),
        *_impossible_returns(facts),
        *(text for d in facts.evidence.datasets for text in about_propensities(facts.problem, d)),
        verdict(summary, facts.noun, lead),
        *(text for dataset in facts.evidence.datasets for text in dataset.notes),
        *((*_why_wide(facts, lead), *_unknown_outcomes(facts)) if is_open else ()),
        *_safe_action_advice(facts, summary),
        *_next_logs(facts, summary),
        # The answer's own assumptions already include these.
        *(() if lead.assumptions else _assumptions(facts)),
    ]


def _rounded(value: float, digits: int) -> str:
    """Format a number with some significant digits, and never with an exponent."""
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def _at_observation(facts: Facts, observation: str) -> str:
    is_one_of_several = len(facts.problem.observations) > 1
    return f" at {facts.naming.observation(observation)}" * is_one_of_several


def _pair(facts: Facts, observation: str, action: str) -> str:
    return facts.naming.action(action) + _at_observation(facts, observation)


def _whole_episodes(facts: Facts) -> Iterator[str]:
    if facts.whole_episodes:
        noun, step = facts.noun, facts.step
        reason = "they keep their first action, and so cannot show what follows a change of action"
        if facts.episodes and facts.episodes.check.split_changes:
            reason = "the actions' shares changed over time"
        reason = about_violation(facts.violation) if facts.violation else reason
        unseen = f" If no episode had some {noun} at step {step}, any return is possible there."
        yield (
            f"These values come from whole episodes, because {reason}."
            f"{unseen * (len(facts.problem.observations) > 1)} Comparisons decide more."
        )


def _conflicts(facts: Facts, summary: Summary) -> Iterator[str]:
    for first in summary.conflicts[:1]:
        noise = " At confidence 0, sampling error alone can cause this."
        trait = " A lasting trait can cause this, since a policy affects who reaches a step."
        yield (
            f"The datasets contradict each other in {counted(summary.conflict_count, 'place')}: "
            f"{' and '.join(map(repr, first.datasets))} disagree on the {first.table} of "
            f"{_pair(facts, first.observation, first.action)}."
            f"{trait * bool(facts.violation)}"
            f"{noise * (facts.evidence.confidence == 0)} The world may have changed between them, "
            "or one may be wrongly declared unconfounded. They may also cover different contexts, "
            "as when hard ones were routed to people, and such logs belong in one dataset. Where "
            "they conflict, the bounds hold if any one dataset is right."
        )


def _impossible_returns(facts: Facts) -> Iterator[str]:
    shape = facts.evidence.shape
    if shape.returns is None or facts.whole_episodes:
        return
    (least, most), slack = shape.returns, REWARD_TOLERANCE * shape.horizon
    unlimited = replace(shape, returns=None, costs=())
    lower, upper = action_values(replace(facts.evidence, shape=unlimited))
    outside = ((lower > most + slack) | (upper < least - slack)) & shape.available
    for o, a in np.argwhere(outside)[:1]:
        yield Message(
            "The returns are declared to be {least:.15g} to {most:.15g}, but the logs put that of "
            "{pair} outside those limits, at {lower} to {upper}. If episodes can "
            "begin there, this report is wrong: {fix} with wider limits.",
            code="impossible_returns",
            least=least,
            most=most,
            pair=_pair(facts, facts.problem.observations[o], facts.problem.actions[a]),
            lower=_rounded(lower[o, a], 4),
            upper=_rounded(upper[o, a], 4),
            fix=give("returns", ...),
        )


def verdict(summary: Summary, noun: str, lead: Lead) -> str:
    """Say how much the bounds decide."""
    ruled_out = counted(summary.ruled_out, "action")
    if summary.ruled_out and "unlinked_steps" in _causes(lead):
        return (
            f"Do not rely on the values by {noun}, or on the {ruled_out} that they rule out, "
            "unless you know that no unrecorded trait lasts from step to step."
        )
    if not summary.ruled_out:
        if any(strength_of(each)[0] for each in lead.comparisons):
            return (
                f"No action is ruled out at any one {noun}. Those bounds must all hold at once, so "
                "they are wider than the interval of a single comparison."
            )
        nothing = (
            "logs decide nothing: no action is ruled out anywhere, and the median interval is "
            f"{_rounded(summary.median_width, 3)} wide."
        )
        if any(strength_of(each)[1] for each in lead.comparisons):
            return f"Unless hidden bias is limited further, these {nothing}"
        return f"These {nothing} The best action must be learned from live traffic."
    if summary.decided == summary.observations:
        return f"These logs decide the best action at every {noun}."
    if not summary.decided:
        return (
            f"These logs rule out {ruled_out}, but do not show which of the others is best. That "
            "must be learned from live traffic."
        )
    return (
        f"These logs decide the best action at {summary.decided:,} of "
        f"{counted(summary.observations, noun)}, and rule out {ruled_out} in all. The rest must be "
        "learned from live traffic."
    )


def _why_wide(facts: Facts, lead: Lead) -> Iterator[str]:
    problem, reward = facts.problem, facts.problem.reward
    used = [dataset for dataset in facts.evidence.datasets if dataset.size]
    is_unlimited = all(dataset.bias_limit == math.inf for dataset in used)
    if len(used) == 1 and is_unlimited and problem.horizon == 1:
        basis = "observation" if facts.noun == "observation" else "observation label"
        unbiased = f"depended only on the {basis} or were random", give("confounded", False)
        recorded = (each for first in lead.comparisons[:1] for each in first.recorded_gammas)
        # Where a feature predicts the action, the log itself shows that it was not randomised.
        if any(each.column != "observation" for each in recorded):
            unbiased = "depended only on the recorded columns", give("gamma", 1)
        yield Message(
            "With no limit on its bias, a single confounded dataset can never rule an action out, "
            "because it does not show what the other actions would have earned. If the actions in "
            "{dataset!r} {condition}, {unconfounded}. If you can say how much else mattered, "
            "{gamma}. Otherwise add a log from a policy that favours other actions.",
            code="one_confounded_dataset",
            dataset=used[0].name,
            condition=unbiased[0],
            unconfounded=unbiased[1],
            gamma=give("gamma"),
        )
    tables = (known_outcomes(problem.shape, dataset.counts, Table.REWARDS) for dataset in used)
    seen = sum(np.asarray(table.sum(axis=0)) for table in tables)
    if not np.any(seen):
        yield "No row has a known reward."
        return
    mean = float(np.average(reward.values, weights=seen))
    width = float(np.median((facts.rewards.upper - facts.rewards.lower)[facts.available]))
    if mean - reward.low < min(_RARE * (reward.high - reward.low), width):
        why = (
            f", because an action might have paid {reward.high:.15g} wherever it was not taken. "
            "A limit on hidden bias or a randomised test would narrow them."
            if is_unlimited
            else ". It takes many more rows for each action to tell them apart."
        )
        yield (
            f"The reward is rare: it averages {_rounded(mean, 3)}, while the median bounds on "
            f"it are {_rounded(width, 3)} wide{why}"
        )
    if unseen := int((facts.rows.sum(axis=1) == 0).sum()):
        yield f"The logs have no rows at {counted(unseen, facts.noun)}."


def _unknown_outcomes(facts: Facts) -> Iterator[str]:
    counts = np.concatenate([dataset.logged_counts for dataset in facts.evidence.datasets])
    has_ended = "an episode that stops early has ended"
    for table, outcome, condition, fix in (
        (Table.REWARDS, "reward", "an empty reward means 0", give("missing_reward", 0)),
        (Table.TRANSITIONS, "next observation", has_ended, give("last_row", "terminated")),
    ):
        own = counts[counts["table"] == table]
        unknown, rows = own["weight"][own["outcome"] == UNKNOWN].sum(), own["weight"].sum()
        if unknown > _MANY_UNKNOWN * rows:
            yield Message(
                "The {outcome} is unknown in {share:.0%} of the rows, which widens the bounds. If "
                "{condition}, withdraw the upload, and {fix} when you import it again.",
                code="unknown_outcomes",
                outcome=outcome,
                share=unknown / rows,
                condition=condition,
                fix=fix,
            )


def _safe_action_advice(facts: Facts, summary: Summary) -> Iterator[str]:
    # In randomised logs, this would only mean that sampling error exceeds the actions' difference.
    if not summary.safe_below_logged or all(d.bias_limit == 1 for d in facts.evidence.datasets):
        return
    shortfall = facts.shortfall * facts.visits
    dataset, observation = np.unravel_index(np.nanargmax(shortfall), shortfall.shape)
    is_gain, subject = facts.problem.goal == "max", "It"
    if summary.observations > 1:
        places = counted(summary.safe_below_logged, facts.noun)
        at = _at_observation(facts, facts.problem.observations[observation])
        subject = f"It may do worse than a logged policy at {places}. For example,{at} it"
    net = net_of_costs(facts.problem.goal, facts.problem.costs)
    earns, earned = ("earns at least", "earned") if is_gain else ("costs at most", "cost")
    yield (
        f"The safe action has the best worst case, and need not be an improvement. {subject} "
        f"{earns} {_rounded(facts.assured[observation], 4)}{net}, while "
        f"{facts.evidence.datasets[dataset].name!r} {earned} "
        f"{_rounded(facts.earned[dataset, observation], 4)}."
    )


def _next_logs(facts: Facts, summary: Summary) -> Iterator[str]:
    if not (wanted := summary.wanted_logs[:_EXAMPLES]):
        return
    places = {_pair(facts, each.observation, each.action): each.share for each in wanted}
    if any(dataset.bias_limit == 1 and dataset.size for dataset in facts.evidence.datasets):
        yield f"More randomised rows would help most for {', '.join(places)}."
    else:
        shares = (f"{place} ({share:.0%} of the rows so far)" for place, share in places.items())
        yield f"Another log would help most if it favoured {', '.join(shares)}."


def _assumptions(facts: Facts) -> Iterator[str]:
    if facts.evidence.confidence == 0:
        yield "At confidence 0 the bounds ignore sampling error, so small logs can mislead."
    if facts.problem.costs:
        yield about_costs(facts.problem)
    if facts.problem.reward.is_range:
        yield f"The bounds assume that every reward is {facts.problem.reward}."
    if returns := facts.evidence.shape.returns:
        least, most = returns
        yield f"The bounds assume that every episode returns between {least:.15g} and {most:.15g}."
