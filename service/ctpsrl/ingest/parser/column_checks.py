"""Warn about columns that seem to mean something other than what they were read as."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import Goal, folded
from ctpsrl.ingest.columns import words_of
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.messages import Message, Option, give


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LOWER_IS_BETTER = _words(
    """cost costs latency delay delays error errors loss losses lost churn churned regret penalty
    failure failures failed fail bounce bounced bounces refund refunds refunded complaint complaints
    unsubscribe unsubscribed unsubscribes cancelled canceled cancellation cancellations fraud
    defaulted defect defects crash crashes crashed death deaths died dead mortality readmission
    readmitted relapse relapsed recidivism reoffended rearrest rearrested arrests dropout abandoned
    downtime wait waiting expense expenses cpa cpc mse rmse mae risk"""
)
_HIGHER_IS_BETTER = _words(
    """revenue profit margin click clicks clicked conversion conversions converted purchase
    purchased sales success retained retention survived accuracy ctr"""
)
# These words reverse the meaning of the others, as in `cost_saved`.
_REVERSING = _words(
    """no not non neg negative minus without free saved saving savings avoided prevented reduction
    less weight"""
)
_TOTALS = _words(
    """total totals sum clicks conversions successes orders purchases opens signups installs
    transactions wins"""
)
_MEANS = _words("rate ratio ctr cvr mean avg average pct percent share per proportion")
_EXPOSURES = _words(
    """impressions impr views pageviews visitors visits users sessions sends sent delivered
    trials exposures recipients participants n"""
)
# The names that SQL, dplyr, R's tables, Stata, pandas and Polars give to a group's row count.
_GROUP_SIZES = _words("count counts cnt num rows records freq frequency size len total nn obs")
_UNNAMED_RESULT = re.compile(r"f\d+_|_c(ol)?\d+")
_FLAG_NAMES = {
    Field.TERMINATED: _words("terminal terminals terminations done dones is_terminal is_done"),
    Field.TRUNCATED: _words("timeout timeouts truncation truncations is_last"),
}
# Rows with a smaller count than this reveal little about how a log was grouped.
_LARGE_GROUP = 10


@dataclass(frozen=True)
class Aggregate:
    """Evidence that a reward column holds the total or the mean of each row's decisions."""

    message: str
    # Whether all its values lie between 0 and 1, and some strictly so.
    is_share: bool
    # Whether two independent kinds of evidence agree.
    is_evident: bool


def aggregate_in(layout: Layout, options: ReadOptions) -> Aggregate | None:
    columns = layout.columns
    is_export = Field.EPISODE_POSITION in columns
    if is_export or options.ignores(Field.REWARD_SUM) or Field.REWARD not in columns:
        return None
    if Field.COUNT not in columns:
        return None
    rewards, counts = _known(
        layout, layout.indices[Field.REWARD][0], layout.indices[Field.COUNT][0]
    )
    name = columns[Field.REWARD]
    signs = [
        bool(words_of(name) & (_TOTALS | _MEANS)),
        bool(words_of(columns[Field.COUNT]) & (_EXPOSURES - {"n"})),
    ]
    is_binary = np.isin(rewards, (0, 1)).all()
    signs.append(not is_binary and _varies_by_group(rewards, counts))
    if not (counts > 1).any() or sum(signs) < 1 + is_binary:
        return None
    message = Message(
        "The reward {column} looks like the total or the mean of a row's decisions, but a reward "
        "is what each of them earned. For a total, {total} in its place. For a mean, the problem's "
        "range must be that of one decision's reward ({range}). If each decision did earn it, "
        "{confirm}.",
        code="reward_seems_aggregated",
        column=shown(name),
        total=give("map", Field.REWARD_SUM, name),
        range=Option("reward", ...),
        confirm=give("map", Field.REWARD_SUM),
    )
    is_share = not is_binary and rewards.min() >= 0 and rewards.max() <= 1
    return Aggregate(message, bool(is_share), not is_binary and signs[0] and sum(signs) > 1)


def _known(layout: Layout, *columns: int) -> list[NDArray[np.float64]]:
    """Return these columns of the sample, keeping the rows in which all of them are numbers."""
    numbers = [layout.sample.numbers(column) for column in columns]
    known = ~np.isnan(numbers).any(axis=0)
    return [each[known] for each in numbers]


def _varies_by_group(rewards: NDArray[np.float64], counts: NDArray[np.float64]) -> bool:
    """Return whether the rewards look like aggregates.

    In a log that is grouped by reward, values repeat and the largest groups have a reward of 0.
    """
    large = rewards[counts >= _LARGE_GROUP]
    distinct = len(np.unique(large))
    could_count = ((rewards == np.floor(rewards)) & (rewards >= 0) & (rewards <= counts)).all()
    are_unique = distinct > 1 and distinct > 0.55 * len(large) and 2 * len(large) >= len(rewards)
    return bool((are_unique and large.all()) or (distinct > 20 and could_count))


def about_columns(layout: Layout, options: ReadOptions, horizon: int) -> Iterator[str]:
    if aggregate := aggregate_in(layout, options):
        yield aggregate.message
    yield from _unread_counts(layout, options)
    for field, names in _FLAG_NAMES.items():
        is_unread = field not in layout.columns and not options.ignores(field)
        if is_unread and (horizon > 1 or field == Field.TERMINATED):
            yield from _unread_flags(layout, field, names)


def _unread_counts(layout: Layout, options: ReadOptions) -> Iterator[str]:
    columns = layout.columns
    if Field.COUNT in columns or Field.REWARD not in columns or layout.has_episodes:
        return
    if options.ignores(Field.COUNT) or options.ignores(Field.REWARD_SUM):
        return
    reward = columns[Field.REWARD]
    for index, name in layout.unread.items():
        if not (words_of(name) & (_EXPOSURES | _GROUP_SIZES) or _UNNAMED_RESULT.fullmatch(name)):
            continue
        rewards, counts = _known(layout, layout.indices[Field.REWARD][0], index)
        if (counts != np.floor(counts)).any() or not (counts >= _LARGE_GROUP).any():
            continue
        is_binary = np.isin(rewards, (0, 1)).all()
        fits = words_of(reward) & (_TOTALS | _MEANS) or (rewards <= counts).all()
        is_aggregate = words_of(name) & _EXPOSURES and fits and not is_binary
        if not (is_aggregate or _has_one_row_per_group(layout, index)):
            continue
        if is_binary:
            remedy = "If it is, {fix}."
        elif words_of(reward) & _MEANS:
            remedy = (
                "If {reward} is their mean, {fix}, and set the problem's range to that of one "
                "decision's reward ({range})."
            )
        else:
            remedy = (
                "If each of them earned {reward}, {fix}. If that is their total, also {total} "
                "in place of the reward."
            )
        yield Message(
            "Each row is read as one decision, but {column} looks like a count of them. " + remedy,
            code="unread_counts",
            column=shown(name),
            reward=shown(reward),
            fix=give("map", Field.COUNT, name),
            total=give("map", Field.REWARD_SUM, reward),
            range=Option("reward", ...),
        )
        return


def _has_one_row_per_group(layout: Layout, count: int) -> bool:
    """Return whether the rows look like the result of GROUP BY: all distinct, but without an id."""
    layout = layout.without(Field.UNIT, Field.CLUSTER, Field.TIME)
    others = {i: layout.sample.texts(i) for i in layout.unread if i != count}
    read = [layout.sample.texts(i) for f in layout.columns for i in layout.indices.get(f, ())]
    rows = list(zip(*read, *others.values(), strict=True))
    has_id = any(2 * len(set(texts)) > len(rows) for texts in others.values())
    return len(set(rows)) == len(rows) and not has_id


def _unread_flags(layout: Layout, field: Field, names: frozenset[str]) -> Iterator[str]:
    for index, name in layout.unread.items():
        if folded(name) in names:
            [flags] = _known(layout, index)
            if np.isin(flags, (0, 1)).all() and (flags == 0).any():
                yield Message(
                    "The column {column} is not read. If it marks where an episode stops, {fix}.",
                    code="unread_flags",
                    column=shown(name),
                    fix=give("map", field, name),
                )


def about_goal(column: str, goal: Goal) -> Iterator[str]:
    words = words_of(column)
    if words & _REVERSING or (
        words & _LOWER_IS_BETTER and words & _HIGHER_IS_BETTER and goal == "min"
    ):
        return
    if words & (_LOWER_IS_BETTER if goal == "max" else _HIGHER_IS_BETTER):
        taken, other = ("higher", "min") if goal == "max" else ("lower", "max")
        yield Message(
            "A {taken} reward counts as better, but its column is called {column}. If that is "
            "reversed, the worst action will be chosen: create the problem with {option}.",
            code="goal_seems_reversed",
            taken=taken,
            column=shown(column),
            option=Option("goal", other),
        )
