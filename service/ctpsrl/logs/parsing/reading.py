"""Reading one log: its lines as chunks to store, their counts, and what deserves a warning."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from ctpsrl import limits
from ctpsrl.causal.counts import Counts
from ctpsrl.errors import Invalid
from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.faults import counted
from ctpsrl.logs.formats.opening import with_source
from ctpsrl.logs.formats.source import Source
from ctpsrl.logs.options import Field, ReadOptions
from ctpsrl.logs.parsing.cells import FieldReader
from ctpsrl.logs.parsing.decoding import Decoder
from ctpsrl.logs.parsing.episodes import Linker, with_linked_lines
from ctpsrl.logs.parsing.lines import Lines
from ctpsrl.logs.parsing.summary import ActionSummary, RewardSums, by_action
from ctpsrl.logs.parsing.tally import Tally
from ctpsrl.logs.parsing.values import LARGEST_WHOLE
from ctpsrl.logs.stored import chunks
from ctpsrl.problem import Definition


@dataclass(frozen=True)
class LogPart:
    """One dataset's share of a log. `rows` counts decisions: a line with `count` is so many."""

    dataset: str
    rows: int
    counts: Counts
    chunks: list[Path]
    mean_reward: float | None
    actions: list[ActionSummary]


@dataclass(frozen=True)
class ParsedLog:
    rows: int
    warnings: list[str]
    parts: list[LogPart]
    # Completes "One line is ...".
    line_meaning: str
    # The column, as the log spells it, that each field was read from.
    columns: dict[Field, str]
    # The decisions with no reward in the log, and what they were given. None left them unknown.
    empty_rewards: int
    missing_reward: float | None


def read_log(path: Path, problem: Definition, options: ReadOptions, scratch: Path) -> ParsedLog:
    """Read the whole log or refuse it. The chunks are files in `scratch`."""
    wanted = Wanted.of(options, needs_observation=len(problem.observations) > 1)

    def read(source: Source) -> ParsedLog:
        return _read(
            Decoder(FieldReader(source, wanted), problem, options), problem, options, scratch
        )

    return with_source(read, path, options, wanted, scratch)


def _read(decoder: Decoder, problem: Definition, options: ReadOptions, scratch: Path) -> ParsedLog:
    def collect(linker: Linker) -> tuple[list[LogPart], Counter[str]]:
        collector = _Collector(problem, Path(mkdtemp(dir=scratch)))
        collector.take(linker)
        return collector.parts(list(decoder.datasets)), collector.totals() + linker.oddities

    parts, totals = with_linked_lines(
        collect, decoder, problem.horizon, options.last_row_terminates, scratch
    )
    if not totals["rows"]:
        skipped = " but those with an empty label" if totals["skipped"] else ""
        raise Invalid("empty_log", f"The log has no lines{skipped}.")
    limits.require_within("The sum of the counts", totals["rows"], LARGEST_WHOLE, "Check them.")
    totals["empty_counts"] = decoder.empty_counts
    has_episodes = Field.EPISODE in decoder.reader.columns
    warnings = _warnings(totals, problem, options, has_episodes)
    columns = decoder.reader.columns
    meaning = "a group of decisions" if Field.COUNT in columns else "one decision"
    return ParsedLog(
        totals["rows"],
        [*decoder.reader.source.warnings, *warnings],
        parts,
        "one step of an episode" if has_episodes else meaning,
        columns,
        totals["unknown_rewards"],
        None,
    )


class _Collector:
    def __init__(self, problem: Definition, folder: Path) -> None:
        self._problem = problem
        self._folder = folder
        self._tallies: dict[int, Tally] = {}
        self._chunks: dict[int, list[Path]] = {}
        self._skipped = 0

    def take(self, linker: Linker) -> None:
        """A second thread counts and writes each batch while the next one is read."""
        with ThreadPoolExecutor(1, "ctpsrl-chunks") as worker:
            busy: Future[None] | None = None
            for lines in linker:
                if busy:
                    busy.result()
                busy = worker.submit(self._add, lines)
            if busy:
                busy.result()

    def _add(self, lines: Lines) -> None:
        # Skipped only now, so that their neighbours were linked as the log has them.
        unlabelled = (lines.observation < 0) | (lines.action < 0)
        if unlabelled.any():
            self._skipped += int(lines.count[unlabelled].sum())
            lines = lines[np.flatnonzero(~unlabelled)]
        for dataset, own in _by_dataset(lines):
            if dataset not in self._tallies:
                self._tallies[dataset] = Tally(self._problem.shape)
            self._tallies[dataset].add(own)
            written = self._chunks.setdefault(dataset, [])
            for data in chunks.encode(own):
                written.append(self._folder / f"{dataset}-{len(written)}.parquet")
                written[-1].write_bytes(data)

    def parts(self, names: list[str]) -> list[LogPart]:
        return [self._part(index, names[index]) for index in sorted(self._tallies)]

    def _part(self, index: int, name: str) -> LogPart:
        counts, rows = self._tallies[index].counts(), self._tallies[index].totals["rows"]
        sums = RewardSums.by("action", counts, self._problem.reward)
        actions = by_action(sums, self._problem)
        return LogPart(name, rows, counts, self._chunks[index], sums.mean(), actions)

    def totals(self) -> Counter[str]:
        start = Counter(skipped=self._skipped)
        return sum((tally.totals for tally in self._tallies.values()), start)


def _by_dataset(lines: Lines) -> Iterator[tuple[int, Lines]]:
    if len(lines) and lines.dataset.min() == lines.dataset.max():
        yield int(lines.dataset[0]), lines
        return
    for dataset in np.flatnonzero(np.bincount(lines.dataset)):
        yield int(dataset), lines[np.flatnonzero(lines.dataset == dataset)]


def _warnings(
    totals: Counter[str], problem: Definition, options: ReadOptions, has_episodes: bool
) -> Iterator[str]:
    if lines := totals["skipped"]:
        yield (
            f"Skipped {counted(lines, 'line')} with an empty label. The bounds assume that "
            "a label's absence has nothing to do with the outcome."
        )
    if lines := totals["empty_counts"]:
        yield f"The count is empty on {counted(lines, 'line')}, and taken to be 1."
    if lines := totals["unknown_rewards"]:
        yield f"The reward is unknown on {counted(lines, 'line')}, which widens the bounds."
    if lines := totals["unknown_transitions"]:
        hint = ""
        if not has_episodes:
            hint = " Give each line its episode, or its next_observation and terminated."
        elif not options.last_row_terminates:
            hint = " If an episode that stops early has ended, say last_row=terminated."
        yield (
            f"The next observation is unknown on {counted(lines, 'line')}, which widens the "
            f"bounds.{hint}"
        )
    if lines := totals["past_horizon"]:
        yield (
            f"Past the horizon of {problem.horizon}: {counted(lines, 'line')}, "
            "used for rewards only."
        )
    if lines := totals["resumed"]:
        yield (
            f"An episode goes on after {counted(lines, 'line')} marked terminated or truncated. "
            "If ids are used again, join a column that tells the episodes apart."
        )
