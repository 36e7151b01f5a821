"""Warnings about how the rows, rewards, episodes and labels of a log were read."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.counts import Counts
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.decoder import SKIP, Decoder
from ctpsrl.ingest.parser.episodes import Linker
from ctpsrl.ingest.parser.summary import RewardSums
from ctpsrl.ingest.validation_errors import counted, listed, shown
from ctpsrl_client.messages import Message, Option, give

_TOTAL = re.compile(r"(?i)(.* |sub-?)?totals?( .*|:)?|gesamt\w*|summe|sum")
_OVERALL = re.compile(r"(?i)\(?all\)?|overall")


def about_rows(totals: Counter[str], decoder: Decoder) -> Iterator[str]:
    if rows := totals["skipped"]:
        spelled = sorted(decoder.skipped_labels)
        also = f", or with {listed(spelled, 5)} for one" if spelled else ""
        yield (
            f"Skipped {counted(rows, 'row')} with an empty label{also}. The bounds assume that "
            "whether a label is missing is unrelated to the outcome."
        )
    if rows := decoder.empty_counts:
        yield f"The count is empty on {counted(rows, 'row')}, and taken to be 1."


def about_rewards(totals: Counter[str], problem: ProblemSpec) -> Iterator[str]:
    declared = problem.reward
    if rows := totals["unknown_rewards"]:
        remedy = "If an empty reward means 0, as after a left join, {fix}."
        if not declared.admits(0):
            remedy = (
                "The bounds assume that each such reward is {declared}. If an empty reward means "
                "0, as after a left join, they may be wrong: create a problem whose reward allows "
                "0, and {fix}."
            )
        yield Message(
            "The reward is unknown on {where}, which widens the bounds. " + remedy,
            code="unknown_rewards",
            where=counted(rows, "row"),
            declared=declared,
            fix=give("missing_reward", 0),
        )
    if declared.is_range and (decisions := totals["summed"]):
        yield (
            f"For {counted(decisions, 'decision')} only the total of the rewards is known, so "
            f"their variance is assumed to be the largest possible for rewards {declared}."
        )


def about_episodes(totals: Counter[str], linker: Linker, options: ReadOptions) -> Iterator[str]:
    layout, found, horizon = linker.layout, linker.found, linker.decoder.problem.horizon
    if layout.splits_at_flags:
        yield Message(
            "The log has no episode ids, so its rows are taken {order} and cut into {episodes} "
            "after each {flags}. If the rows of several episodes are mixed, {fix}. If the rows "
            "are independent of each other, {alone}.",
            code="episodes_cut_at_flags",
            order="in time order" if found["reordered"] else "in file order",
            episodes=counted(found["episodes"], "episode"),
            flags=layout.flag_columns,
            fix=give("map", Field.EPISODE, ...),
            alone=give("map", Field.EPISODE),
        )
    is_marked = layout.is_marked_by_flags and not options.ignores(Field.EPISODE)
    if horizon == 1 and is_marked and 0 < totals["ends"] < totals["rows"]:
        yield Message(
            "The horizon is 1, but {flags} shows that episodes have several steps. An action's "
            "effect on later steps is ignored. To include it, create a problem with a longer "
            "{option}.",
            code="horizon_too_short",
            flags=layout.flag_columns,
            option=Option("horizon"),
        )
    if rows := totals["unknown_transitions"]:
        hint = ""
        if not layout.has_episodes:
            hint = " Give each row its episode, or its next_observation and terminated."
        elif not options.last_row_terminates:
            hint = " If an episode that stops early has ended, {fix}."
        yield Message(
            "The next observation is unknown on {where}, which widens the bounds." + hint,
            code="unknown_transitions",
            where=counted(rows, "row"),
            fix=give("last_row", "terminated"),
        )
    if rows := totals["past_horizon"]:
        hint = ""
        if layout.splits_at_flags:
            hint = " An episode that stops with no flag runs into the next: mark it as truncated."
        past = f"Past the horizon of {horizon}: {counted(rows, 'row')}"
        yield f"{past}, used for rewards only.{hint}"
    if rows := found["resumed"]:
        yield (
            f"An episode goes on after {counted(rows, 'row')} marked terminated or truncated. "
            "If ids are used again, join a column that tells the episodes apart."
        )
    if horizon > 1:
        yield from _about_order(linker)


def _about_order(linker: Linker) -> Iterator[str]:
    layout, found, time_column = linker.layout, linker.found, linker.layout.time_column
    if rows := found["gaps"]:
        column = layout.columns[Field.STEP]
        yield Message(
            "The step increases by more than 1 after {where}. The steps between are treated as "
            "missing, and count towards the horizon. If {column} only orders the rows, {fix} "
            "instead.",
            code="gaps_in_steps",
            where=counted(rows, "row"),
            column=shown(column),
            fix=give("map", Field.TIME, column),
        )
    if time_column and (rows := found["falls"]):
        yield Message(
            "Each episode's rows are taken in the log's order, but {column} goes back after "
            "{where}. If it records when each decision was made, the bounds may be wrong: {fix}.",
            code="time_goes_back",
            column=shown(time_column.column),
            where=counted(rows, "row"),
            fix=give("map", Field.TIME, time_column.column),
        )
    if time_column and (rows := found["ties"]):
        yield (
            f"On {counted(rows, 'row')}, {shown(time_column.column)} is the same as on the "
            "previous row of the episode. Such rows are taken in the log's order. If that may be "
            "wrong, give a finer time or a step."
        )
    if time_column and found["reordered"] and not layout.maps_time:
        yield Message(
            "The rows were sorted by {column}. To keep the order of the file, {fix}.",
            code="reordered_by_time",
            column=shown(time_column.column),
            fix=give("map", Field.TIME),
        )
    is_unordered = Field.STEP not in layout.columns and not layout.orders_by_time
    spans_parts = found["sorted"] or layout.splits_at_flags
    if is_unordered and found["links"] and spans_parts and len(layout.source.parts) > 1:
        yield Message(
            "The rows of each episode are ordered only by the names of their files, which is "
            "unreliable after a shuffle or a partitioning. {step} or {time}.",
            code="ordered_by_file_names",
            step=give("map", Field.STEP, ...),
            time=Option("map", Field.TIME, ...),
        )


def about_labels(counts: Counts, decoder: Decoder) -> Iterator[str]:
    problem = decoder.problem
    for kind, labels in (("observation", problem.observations), ("action", problem.actions)):
        sums = RewardSums.by(kind, counts, problem.reward)
        used = np.flatnonzero(sums.decisions).tolist()
        missing = values.seems_missing(labels) if kind in decoder.layout.columns else []
        if suspects := [index for index in used if missing and missing[index]]:
            yield Message(
                "Read as an {kind}, on {where}: {labels}. If that stands for a missing value, "
                "create the problem without it and {fix}.",
                code="label_seems_missing",
                kind=kind,
                where=counted(int(sums.decisions[suspects].sum()), "row"),
                labels=listed([labels[index] for index in suspects], 5),
                fix=SKIP,
            )
        if len(used) > 1 and (index := _row_of_totals(sums, labels, used)) is not None:
            yield (
                f"The {kind} {shown(labels[index])} looks like a row of totals, but is read as "
                "decisions. If it is one, remove it from the log and from the problem, whose "
                "reward range it may have widened."
            )
    datasets = decoder.datasets
    for label, name in zip(datasets.labels, datasets.names, strict=True):
        if label != name:
            yield f"The dataset {shown(label)} is stored as {name!r}, which is a valid name."


def _row_of_totals(sums: RewardSums, labels: Labels, used: list[int]) -> int | None:
    """Return the label that seems to be a row of totals, judging by its name or its reward."""
    adds_up = np.isclose(2 * sums.rewards, sums.rewards.sum(), rtol=1e-6) & (sums.rewards != 0)
    others = int(sums.decisions.sum()) - 1
    for index in used:
        is_alone, label = sums.decisions[index] == 1, labels[index]
        if _TOTAL.fullmatch(label) and (is_alone or adds_up[index]):
            return index
        is_large = is_alone and others > 4 and abs(sums.rewards[index]) > 1
        is_half = 2 * sums.decisions[index] == others + 1
        if adds_up[index] and (is_large or (_OVERALL.fullmatch(label) and (is_alone or is_half))):
            return index
    return None
