"""Propose a problem that fits some logs, for a user who has not declared one."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Goal, Labels, ProblemSpec, Reward
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.episodes import Linker, with_linked_lines
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.reward_join import Join, RewardLog
from ctpsrl.ingest.parser.survey import RewardsSeen, Survey
from ctpsrl.ingest.parser.times import EPOCH_SECONDS
from ctpsrl.ingest.previews import inspect_log
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.messages import Message, Option, give

T = TypeVar("T")
Logs = Sequence[tuple[Log, ReadOptions]]
About = Callable[[int], AbstractContextManager[object]]

_ANY_REWARD = Reward((-limits.REWARD_MAGNITUDE, limits.REWARD_MAGNITUDE), is_range=True)
_HORIZON = give("horizon", ...)
_SEQUENCE_FIELDS = (Field.EPISODE, Field.STEP, Field.EPISODE_POSITION, Field.NEXT_OBSERVATION)


def extend_problem(problem: ProblemSpec, logs: Logs, about: About = nullcontext) -> ProblemSpec:
    """Append to the problem the labels that these logs have and it lacks."""
    survey, fields = _surveyed(logs, about, (*problem.observations, *problem.actions))
    found = _labelled(survey, problem.horizon)

    def extended(labels: Labels, seen: Labels) -> Labels:
        return labels.extended(label for label in seen if labels.find(label) is None)

    longer = replace(problem, actions=extended(problem.actions, found.actions))
    if Field.OBSERVATION in fields:
        longer = replace(longer, observations=extended(problem.observations, found.observations))
    longer.shape.require_within_limits()
    return longer


def propose_problem(
    logs: Logs,
    *,
    horizon: int | None = None,
    reward: Reward | None = None,
    goal: Goal = "max",
    about: About = nullcontext,
) -> ProblemSpec:
    """Propose a problem from the logs' labels, longest episode and range of rewards.

    The range is only what these logs happen to show. The bounds rest on it, so callers should tell
    the user. Each log is read inside `about(index)`, which can add its name to an error.
    """
    meanings = {options.missing_reward for _, options in logs if options.missing_reward is not None}
    if not all(math.fabs(meaning) <= limits.REWARD_MAGNITUDE for meaning in meanings):
        raise Invalid(
            "reward_out_of_range",
            Message("The value of {option} is too large.", option=Option("missing_reward")),
        )
    survey, fields = _surveyed(logs, about)
    seen, problem = survey.seen, _labelled(survey, horizon)
    lacks_rewards = reward is None and any(options.rewards for _, options in logs)
    if lacks_rewards or (horizon is None and Field.EPISODE in fields):
        link = partial(_link, problem=problem, horizon=horizon, rewards=seen.rewards)
        longest = max(_each(link, logs, about, horizon))
        if horizon is None and not longest and seen.next_observations:
            raise Invalid(
                "unknown_horizon",
                Message(
                    "The log has next observations, but no episodes or steps that would tell how "
                    "long an episode is. {fix} to state it.",
                    fix=_HORIZON,
                ),
            )
        problem = replace(problem, horizon=horizon or max(longest, 1))
    reward = reward or seen.rewards.proposed(meanings, survey.aggregates)
    problem = replace(problem, reward=reward, goal=goal)
    problem.shape.require_within_limits()
    return problem


def _each(
    work: Callable[[Layout, ReadOptions, Path], T], logs: Logs, about: About, horizon: int | None
) -> list[T]:
    def read(index: int, log: Log, options: ReadOptions) -> T:
        def use(source: Source, wanted: Wanted, scratch: Path) -> T:
            return work(Layout.of(source, wanted, options, horizon), options, scratch)

        with about(index):
            return inspect_log(log, options, use)

    return [read(index, *log) for index, log in enumerate(logs)]


def _surveyed(
    logs: Logs, about: About, declared: Collection[str] = ()
) -> tuple[Survey, set[Field]]:
    """Survey the logs, and list their fields. Any sign of sequences counts as `episode`."""
    survey = Survey(declared)

    def add(layout: Layout, options: ReadOptions, _: Path) -> set[Field]:
        survey.add(layout, options)
        fields = set(layout.indices)
        if layout.is_marked_by_flags or not fields.isdisjoint(_SEQUENCE_FIELDS):
            fields.add(Field.EPISODE)
        return fields

    return survey, set().union(*_each(add, logs, about, horizon=1))


def _labelled(survey: Survey, horizon: int | None) -> ProblemSpec:
    seen = survey.seen
    observations = seen.observations | (set() if horizon == 1 else seen.next_observations)
    return ProblemSpec(_ordered(observations), _ordered(seen.actions), horizon or 1, _ANY_REWARD)


def _link(
    layout: Layout,
    options: ReadOptions,
    scratch: Path,
    problem: ProblemSpec,
    horizon: int | None,
    rewards: RewardsSeen,
) -> int:
    """Return the length of the longest episode, or 0 if no row has a position.

    Rewards that are joined from a second log are added to `rewards`.
    """
    second = RewardLog(layout, options, scratch) if options.rewards else None

    def measure(linker: Linker) -> tuple[int, RewardsSeen]:
        last, least_step, joined = -1.0, np.inf, RewardsSeen()
        for rows in Join(linker, second, horizon != 1) if second else linker:
            # A skipped row still takes up a step within its episode.
            kept = ~rows.unlabelled
            placed = kept | ~rows.is_last
            last = np.fmax.reduce(rows.episode_position[placed], initial=last)
            least_step = np.fmin.reduce(rows.step, initial=least_step)
            if second:
                joined.add(rows.reward[kept])
        if horizon is None:
            _require_steps(linker, int(last) + 1, least_step)
        return int(last) + 1, joined

    # Datasets matter here only where a column of them tells episodes apart.
    named = replace(options, dataset=None if Field.DATASET in layout.indices else "any")
    longest, joined = with_linked_lines(measure, layout, problem, named, scratch)
    rewards.include(joined)
    return longest


def _require_steps(linker: Linker, longest: int, least_step: float) -> None:
    """Refuse to infer the horizon, which can never change, from steps that are really times."""
    remedy: str = Message(
        "{fix} with fewer steps: later rows then inform rewards only.", fix=_HORIZON
    )
    if linker.found["gaps"]:
        column = linker.layout.columns[Field.STEP]
        fix = give("map", Field.TIME, column)
        if least_step >= EPOCH_SECONDS[0]:
            raise Invalid(
                "unknown_horizon",
                Message(
                    "The steps in {column} look like times. To order each episode by them, {fix} "
                    "instead. If they do count steps, {horizon}.",
                    column=shown(column),
                    fix=fix,
                    horizon=_HORIZON,
                ),
            )
        remedy += Message(
            " The steps have gaps, which count. If they only order the rows, {fix} instead.",
            fix=fix,
        )
    elif linker.layout.splits_at_flags:
        remedy += Message(" If each row stands alone, {fix}.", fix=give("map", Field.EPISODE))
    limits.require_within("The length of the longest episode", longest, limits.HORIZON, remedy)


def look_alikes(labels: Sequence[str], new_from: int = 0) -> list[list[str]]:
    """Group the labels that look the same, keeping groups with one at `new_from` or later."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        spelled = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        visible = "".join(char for char in spelled if unicodedata.category(char) != "Cf")
        groups.setdefault(" ".join(visible.split()), []).append(label)
    new = set(labels[new_from:])
    return [group for group in groups.values() if len(group) > 1 and new.intersection(group)]


def _ordered(labels: set[str]) -> Labels:
    """Sort labels naturally, so that `item 2` comes before `item 10`."""

    def key(label: str) -> tuple[str, str]:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), label.casefold()), label

    return Labels(sorted(labels, key=key) or ["all"])
