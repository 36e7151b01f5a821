"""A problem that fits some logs, for a user who has not declared one."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np

from ctpsrl import limits
from ctpsrl.errors import Invalid, OverLimit
from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.faults import Faults, Rule, shown
from ctpsrl.logs.formats.opening import with_source
from ctpsrl.logs.importing.previews import fields_of
from ctpsrl.logs.options import Field, ReadOptions
from ctpsrl.logs.parsing import values
from ctpsrl.logs.parsing.cells import Batch, Cells, FieldReader
from ctpsrl.logs.parsing.decoding import Decoder
from ctpsrl.logs.parsing.episodes import Linker, with_linked_lines
from ctpsrl.problem import UNPRINTABLE, Definition, Goal, Labels, Reward

T = TypeVar("T")

_UNFIT_LABEL = Rule(
    "invalid_label",
    "cannot be a label",
    f"A label is printable text of at most {limits.LABEL_LENGTH} characters.",
)
_HUGE_REWARD = Rule(
    "reward_out_of_range", f"is beyond ±{limits.REWARD_MAGNITUDE:g}", "Use a larger unit."
)


def extend_problem(
    problem: Definition,
    logs: Sequence[tuple[Path, ReadOptions]],
    about: Callable[[int], AbstractContextManager[object]] = nullcontext,
) -> Definition:
    """With the labels that these logs have and it lacks."""
    found = propose_problem(logs, horizon=problem.horizon, reward=problem.reward, about=about)

    def extended(labels: Labels, seen: Labels) -> Labels:
        return labels.extended(label for label in seen if labels.find(label) is None)

    longer = replace(problem, actions=extended(problem.actions, found.actions))
    if any(Field.OBSERVATION in fields_of(*log) for log in logs):
        longer = replace(longer, observations=extended(problem.observations, found.observations))
    longer.shape.require_within_limits()
    return longer


def propose_problem(
    logs: Sequence[tuple[Path, ReadOptions]],
    *,
    horizon: int | None = None,
    reward: Reward | None = None,
    goal: Goal = "max",
    about: Callable[[int], AbstractContextManager[object]] = nullcontext,
) -> Definition:
    """The labels that occur, the longest episode, and the rewards' range, unless stated.

    The range is only what these logs happen to show. The bounds rest on it, so say so.
    Each log is read within `about(its index)`, which can say whose a refusal is.
    """
    survey = _Survey()

    def each(work: Callable[[Path, ReadOptions], T]) -> list[T]:
        results = []
        for index, log in enumerate(logs):
            with about(index):
                results.append(work(*log))
        return results

    each(partial(_read, use=lambda reader, _: survey.add(reader)))
    if not survey.actions:
        raise Invalid("empty_log", "The log has no line with an action.")
    if survey.has_empty_observations and len(survey.observations) == 1:
        # With one observation it may be left out, so those lines would be taken for it.
        raise Invalid(
            "empty_label",
            f"The observation is {shown(min(survey.observations))} or else empty. Give the empty "
            "cells a label of their own, or remove those lines.",
        )
    problem = Definition(
        _ordered(survey.observations | (set() if horizon == 1 else survey.next_observations)),
        _ordered(survey.actions),
        horizon or 1,
        reward or survey.reward(),
        goal,
    )
    if horizon is None and survey.has_sequences:
        longest = max(each(partial(_longest_episode, problem=problem)))
        remedy = "State a shorter horizon: later lines then inform rewards only."
        limits.require_within("The length of the longest episode", longest, limits.HORIZON, remedy)
        if not longest and survey.next_observations:
            raise Invalid(
                "unknown_horizon",
                "The log has next observations, but no episodes or steps that would tell how "
                "long an episode is. State the horizon.",
            )
        problem = replace(problem, horizon=max(longest, 1))
    problem.shape.require_within_limits()
    return problem


def _read(path: Path, options: ReadOptions, use: Callable[[FieldReader, Path], T]) -> T:
    wanted = Wanted.of(options, needs_observation=False)
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        scratch = Path(folder)
        return with_source(
            lambda source: use(FieldReader(source, wanted), scratch), path, options, wanted, scratch
        )


class _Survey:
    def __init__(self) -> None:
        self.observations: set[str] = set()
        self.next_observations: set[str] = set()
        self.actions: set[str] = set()
        self.has_sequences = self.has_empty_observations = False
        self._low, self._high, self._binary = np.inf, -np.inf, True

    def add(self, reader: FieldReader) -> None:
        telling = {Field.EPISODE, Field.STEP, Field.EPISODE_POSITION, Field.NEXT_OBSERVATION}
        self.has_sequences |= not telling.isdisjoint(reader.columns)
        faults = Faults()
        decimals = values.Decimals(reader.source.decimal_mark)
        for batch in reader:
            self._add_labels(batch, faults)
            cells = batch.fields[Field.REWARD]
            rewards = decimals.read(cells, faults)
            cells.blame(faults, _HUGE_REWARD, np.abs(rewards) > limits.REWARD_MAGNITUDE)
            known = rewards[~np.isnan(rewards)]
            self._low, self._high = known.min(initial=self._low), known.max(initial=self._high)
            self._binary &= bool(np.isin(known, (0, 1)).all())
            if faults.overflowed:
                break
        decimals.settle(faults)
        if faults:
            raise faults.refusal(reader.source.locate, reader.source.unit)

    def _add_labels(self, batch: Batch, faults: Faults) -> None:
        given = batch.fields
        _gather(given[Field.ACTION], self.actions, limits.ACTIONS, faults)
        if cells := given.get(Field.OBSERVATION):
            _gather(cells, self.observations, limits.OBSERVATIONS, faults)
            self.has_empty_observations |= not all(
                map(values.label_text, cells.distinct.to_pylist())
            )
        if cells := given.get(Field.NEXT_OBSERVATION):
            used = ~cells.spread(cells.each(values.is_missing, np.bool_))
            if terminated := given.get(Field.TERMINATED):
                used &= ~values.read_flags(terminated, faults)
            cells = Cells(cells.column, cells.texts.filter(used), cells.records[used])
            _gather(cells, self.next_observations, limits.OBSERVATIONS, faults)

    def reward(self) -> Reward:
        """A range admits values that these logs lack, so only 0 and 1 are proposed as values."""
        low, high = float(self._low), float(self._high)
        if low > high:
            raise Invalid("unknown_reward", "No line of the log has a reward. State its range.")
        if self._binary:
            return Reward((0.0, 1.0))
        return Reward((low, high) if low < high else (min(low, 0.0), max(high, 0.0)), is_range=True)


def _gather(cells: Cells, labels: set[str], limit: int, faults: Faults) -> None:
    texts = [values.plainer(values.label_text(text)) for text in cells.distinct.to_pylist()]
    unfit = [len(text) > limits.LABEL_LENGTH or bool(UNPRINTABLE.search(text)) for text in texts]
    cells.blame(faults, _UNFIT_LABEL, np.array(unfit, np.bool_))
    labels.update(filter(None, texts))
    if len(labels) > limit:
        raise OverLimit(
            f"The column {shown(cells.column)} has more than the limit of {limit:,} labels. "
            "Map another column, or group its values into fewer."
        )


def look_alikes(labels: Sequence[str], new_from: int = 0) -> list[list[str]]:
    """Labels that a reader would take for one, of which some come at `new_from` or later."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        spelled = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        visible = "".join(char for char in spelled if unicodedata.category(char) != "Cf")
        groups.setdefault(" ".join(visible.split()), []).append(label)
    new = set(labels[new_from:])
    return [group for group in groups.values() if len(group) > 1 and new.intersection(group)]


def _ordered(labels: set[str]) -> Labels:
    """`item 2` comes before `item 10`."""

    def key(label: str) -> tuple[str, str]:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), label.casefold()), label

    return Labels(sorted(labels, key=key) or ["all"])


def _longest_episode(path: Path, options: ReadOptions, problem: Definition) -> int:
    """In steps, or 0 if no line has a position."""

    def measure(linker: Linker) -> int:
        ends = (np.fmax.reduce(lines.episode_position, initial=-1) for lines in linker)
        return int(max(ends, default=-1)) + 1

    def link(reader: FieldReader, scratch: Path) -> int:
        # Datasets matter here only where a column of them tells episodes apart.
        named = replace(options, dataset=None if Field.DATASET in reader.columns else "any")
        decoder = Decoder(reader, problem, named)
        return with_linked_lines(measure, decoder, problem.horizon, False, scratch)

    return _read(path, options, link)
