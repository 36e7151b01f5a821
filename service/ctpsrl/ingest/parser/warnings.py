"""What a user should know of how a log's lines were read."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.inference.counts import Counts
from ctpsrl.ingest.options import Field, ReadOptions, map_option
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.decoder import SKIP_OPTION, Decoder
from ctpsrl.ingest.parser.episodes import Linker
from ctpsrl.ingest.parser.summary import RewardSums
from ctpsrl.ingest.validation_errors import counted, listed, shown

_TOTAL = re.compile(r"(?i)(.* |sub-?)?totals?( .*|:)?|gesamt\w*|summe|sum")
_MARGIN = re.compile(r"(?i)\(?all\)?|overall")
_ID_OPTION = map_option(Field.EPISODE, "COLUMN")


def about_lines(totals: Counter[str], decoder: Decoder) -> Iterator[str]:
    if lines := totals["skipped"]:
        spelled = sorted(decoder.skipped_labels)
        also = f", or with {listed(spelled, 5)} for one" if spelled else ""
        yield (
            f"Skipped {counted(lines, 'line')} with an empty label{also}. The bounds assume that "
            "a label's absence has nothing to do with the outcome."
        )
    if lines := decoder.empty_counts:
        yield f"The count is empty on {counted(lines, 'line')}, and taken to be 1."


def about_rewards(totals: Counter[str], problem: ProblemSpec) -> Iterator[str]:
    declared = problem.reward
    if lines := totals["unknown_rewards"]:
        remedy = "If an empty reward means 0, as after a left join, give `missing_reward=0`."
        if not declared.admits(0):
            remedy = (
                f"They allow only for a reward that is {declared}. If an empty reward means 0, as "
                "after a left join, they may be wrong: create a problem whose reward admits 0, "
                "and give `missing_reward=0`."
            )
        yield (
            f"The reward is unknown on {counted(lines, 'line')}, which widens the bounds. {remedy}"
        )
    if declared.is_range and (decisions := totals["summed"]):
        yield (
            f"For {counted(decisions, 'decision')} only the total of the rewards is known, so "
            f"their spread is taken to be the widest possible {declared}."
        )


def about_episodes(totals: Counter[str], linker: Linker, options: ReadOptions) -> Iterator[str]:
    layout, found, horizon = linker.layout, linker.found, linker.decoder.problem.horizon
    if layout.splits_at_flags:
        order = "by time" if found["reordered"] else "as they come"
        yield (
            f"The log has no episode ids, so its lines are taken {order} and cut into "
            f"{counted(found['episodes'], 'episode')} after each {layout.flag_columns}. If the "
            f"lines of several episodes are mixed, give {_ID_OPTION}. If each line stands alone, "
            f"give {map_option(Field.EPISODE)}."
        )
    is_marked = layout.is_marked_by_flags and not options.ignores(Field.EPISODE)
    if horizon == 1 and is_marked and 0 < totals["ends"] < totals["rows"]:
        yield (
            f"The horizon is 1, but {layout.flag_columns} says that episodes have several steps. "
            "Each reward counts on its own, and what it leads to is not weighed. For that, create "
            "a problem with a longer `horizon`."
        )
    if lines := totals["unknown_transitions"]:
        hint = ""
        if not layout.has_episodes:
            hint = " Give each line its episode, or its next_observation and terminated."
        elif not options.last_row_terminates:
            hint = " If an episode that stops early has ended, give `last_row=terminated`."
        yield (
            f"The next observation is unknown on {counted(lines, 'line')}, which widens the "
            f"bounds.{hint}"
        )
    if lines := totals["past_horizon"]:
        hint = ""
        if layout.splits_at_flags:
            hint = " An episode that stops with no flag runs into the next: mark it as truncated."
        past = f"Past the horizon of {horizon}: {counted(lines, 'line')}"
        yield f"{past}, used for rewards only.{hint}"
    if lines := found["resumed"]:
        yield (
            f"An episode goes on after {counted(lines, 'line')} marked terminated or truncated. "
            "If ids are used again, join a column that tells the episodes apart."
        )
    if horizon > 1:
        yield from _about_order(linker)


def _about_order(linker: Linker) -> Iterator[str]:
    layout, found, clock = linker.layout, linker.found, linker.layout.clock
    if lines := found["gaps"]:
        column = layout.columns[Field.STEP]
        yield (
            f"The step rises by more than 1 after {counted(lines, 'line')}. The steps between are "
            f"taken to be missing, and count toward the horizon. If {shown(column)} only orders "
            f"the lines, give {map_option(Field.TIME, column)} instead."
        )
    if clock and (lines := found["falls"]):
        yield (
            f"Each episode's lines are taken in the log's order, but {shown(clock.column)} goes "
            f"back after {counted(lines, 'line')}. If it tells when a line happened, the bounds "
            f"may be wrong: give {map_option(Field.TIME, clock.column)}."
        )
    if clock and (lines := found["ties"]):
        yield (
            f"On {counted(lines, 'line')}, {shown(clock.column)} is the same as on the episode's "
            "line before. Such lines are taken in the log's order. If that may be wrong, give a "
            "finer time or a step."
        )
    if clock and found["reordered"] and not clock.is_mapped:
        yield (
            f"The lines were put in the order of {shown(clock.column)}. To take them as they come, "
            f"give {map_option(Field.TIME)}."
        )
    is_unordered = Field.STEP not in layout.columns and not layout.goes_by_time
    spans_parts = found["sorted"] or layout.splits_at_flags
    if is_unordered and found["links"] and spans_parts and len(layout.source.parts) > 1:
        yield (
            "Only the order of the files' names orders the episodes, and after a shuffle or a "
            f"partitioning it means nothing. Give {map_option(Field.STEP, 'COLUMN')} or "
            f"{map_option(Field.TIME, 'COLUMN')}."
        )


def about_labels(counts: Counts, decoder: Decoder) -> Iterator[str]:
    problem = decoder.problem
    for kind, labels in (("observation", problem.observations), ("action", problem.actions)):
        sums = RewardSums.by(kind, counts, problem.reward)
        used = np.flatnonzero(sums.decisions).tolist()
        missing = values.seems_missing(labels) if kind in decoder.layout.columns else []
        if suspects := [index for index in used if missing and missing[index]]:
            lines = counted(int(sums.decisions[suspects].sum()), "line")
            yield (
                f"Read as an {kind}, on {lines}: {listed([labels[i] for i in suspects], 5)}. If "
                f"that stands for a missing value, create the problem without it and give "
                f"{SKIP_OPTION}."
            )
        if len(used) > 1 and (index := _row_of_totals(sums, labels, used)) is not None:
            yield (
                f"The {kind} {shown(labels[index])} looks like a row of totals, but is read as "
                "decisions. If it is one, remove it from the log and from the problem, whose "
                "range it may stretch."
            )
    datasets = decoder.datasets
    for label, name in zip(datasets.labels, datasets.names, strict=True):
        if label != name:
            yield f"The dataset {shown(label)} is stored as {name!r}, which is a valid name."


def _row_of_totals(sums: RewardSums, labels: Labels, used: list[int]) -> int | None:
    """A label that is called a total, or whose one reward is the sum of many others."""
    adds_up = np.isclose(2 * sums.rewards, sums.rewards.sum(), rtol=1e-6) & (sums.rewards != 0)
    others = int(sums.decisions.sum()) - 1
    for index in used:
        is_alone, label = sums.decisions[index] == 1, labels[index]
        if _TOTAL.fullmatch(label) and (is_alone or adds_up[index]):
            return index
        is_large = is_alone and others > 4 and abs(sums.rewards[index]) > 1
        is_half = 2 * sums.decisions[index] == others + 1
        if adds_up[index] and (is_large or (_MARGIN.fullmatch(label) and (is_alone or is_half))):
            return index
    return None
