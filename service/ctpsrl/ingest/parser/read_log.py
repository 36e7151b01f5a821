"""Read one log into chunks to store, counts for the bounds, and warnings for the user."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.counts import Counts
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.open_source import add_nested_fields, with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser import column_checks, warnings
from ctpsrl.ingest.parser.cluster_candidates import candidates_in
from ctpsrl.ingest.parser.clusters import Assumption, ClusterSearch, OtherClustersError
from ctpsrl.ingest.parser.dataset_counter import DatasetCounter
from ctpsrl.ingest.parser.decision_exports import learned_by
from ctpsrl.ingest.parser.decision_times import (
    IncompleteTimesError,
    about_unread_time,
    with_guessed_time,
)
from ctpsrl.ingest.parser.episodes import Linker, with_linked_lines
from ctpsrl.ingest.parser.feature_checks import FeatureChecks, FeatureSummary
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.propensities import unread_propensities
from ctpsrl.ingest.parser.recent import Cutoff, Delays, about_recent
from ctpsrl.ingest.parser.returns import ReturnCheck
from ctpsrl.ingest.parser.reward_join import Join, RewardLog
from ctpsrl.ingest.parser.reward_times import (
    NoRewardTimesError,
    RewardTimeCheck,
    with_decision_time,
    with_reward_time,
)
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.sampling_rates import SampleTally
from ctpsrl.ingest.parser.summary import ActionSummary, RewardSums, by_action, row_meaning
from ctpsrl.ingest.stored import chunks
from ctpsrl.reports.propensities import propensity_faults
from ctpsrl_client.column_names import Candidate
from ctpsrl_client.fields import LARGEST_WHOLE
from ctpsrl_client.messages import Message, give


@dataclass(frozen=True)
class LogPart:
    """The part of a log that belongs to one dataset. `rows` is its number of decisions.

    If the log has a sample, `sampling_rate` is the lowest rate of its rows, and `summarised` is the
    number of decisions outside it.
    """

    dataset: str
    rows: int
    counts: Counts
    chunks: list[Path]
    mean_reward: float | None
    actions: list[ActionSummary]
    sampling_rate: float | None
    summarised: int


@dataclass(frozen=True)
class ParsedLog:
    rows: int
    warnings: list[str]
    parts: list[LogPart]
    # The end of the sentence "One row is ...".
    row_meaning: str
    # The column, as the log spells it, that each field was read from.
    columns: dict[Field, str]
    # The number of decisions with an empty reward, and the value that they were given, if any.
    empty_rewards: int
    missing_reward: float | None
    features: list[FeatureSummary]
    # The problem whose labels and features the counts and chunks refer to by index.
    problem: ProblemSpec
    # In an export of decisions, the marks of the agents that have learned from them.
    learned_by: frozenset[str]
    # Whether the column of times was guessed. Such times are not trusted to identify rows.
    guesses_time: bool
    # The names of the metrics that it has a column for.
    metrics: list[str]


def read_log(log: Log, problem: ProblemSpec, options: ReadOptions, scratch: Path) -> ParsedLog:
    """Read the whole log or refuse it. The chunks are files in `scratch`."""
    wanted = Wanted.of(
        options, needs_observation=len(problem.observations) > 1, features=problem.features
    )
    wanted = replace(wanted, metrics=problem.metrics)
    _require_allowed(options.missing_reward, problem.reward)

    def read(source: Source) -> ParsedLog:
        layout = Layout.of(source, wanted, options, problem.horizon)
        is_single_step = problem.horizon == 1
        if is_single_step and layout.unread and add_nested_fields(source, layout.sample.rows):
            layout = Layout.of(source, wanted, options, problem.horizon)
        rewards = RewardLog(layout, options, scratch) if options.rewards else None
        if is_single_step and (timed := with_reward_time(layout, options)) is not layout:
            with suppress(NoRewardTimesError):
                return read_as(timed, rewards)
        return read_as(layout, rewards)

    def read_as(layout: Layout, rewards: RewardLog | None) -> ParsedLog:
        # The dates may also be the clusters, as in a test that switches its action from day to day.
        candidates = candidates_in(layout, options)
        if problem.horizon > 1:
            # Other columns may follow the step, and so share an action without being units.
            candidates = [c for c in candidates if c.is_read or c.names_units or c.names_ids]
            candidates = [] if all(each.is_read for each in candidates) else candidates
        elif layout.reward_time or (rewards and rewards.style):
            layout = with_decision_time(layout, options)
        if (timed := with_guessed_time(layout, options)) is not layout:
            with suppress(IncompleteTimesError):
                return read_clustered(timed, rewards, candidates)
        layout = replace(layout, warnings=[*layout.warnings, *about_unread_time(layout, options)])
        return read_clustered(layout, rewards, candidates)

    def read_clustered(
        layout: Layout, rewards: RewardLog | None, candidates: list[Candidate]
    ) -> ParsedLog:
        assumed = Assumption.guessed(candidates)
        while True:
            collect = partial(_collect, assumed, rewards, options, scratch)
            try:
                clustered = assumed.applied_to(layout)
                return with_linked_lines(collect, clustered, problem, options, scratch)
            except OtherClustersError as error:
                assumed = assumed.corrected(error)

    return with_source(read, log, options, wanted, scratch)


def _require_allowed(missing_reward: float | None, declared: Reward) -> None:
    if missing_reward is not None and not declared.admits(missing_reward):
        raise Invalid(
            "reward_out_of_range",
            Message(
                "An empty reward cannot mean {value:.15g}, as the problem's reward is {declared}. "
                "{fix} with another value, or create a problem that allows it.",
                value=missing_reward,
                declared=declared,
                fix=give("missing_reward"),
            ),
        )


def _collect(
    assumed: Assumption,
    rewards: RewardLog | None,
    options: ReadOptions,
    scratch: Path,
    linker: Linker,
) -> ParsedLog:
    decoder, layout, problem = linker.decoder, linker.layout, linker.decoder.problem
    join = Join(linker, rewards, problem.horizon > 1) if rewards else None
    joined = rewards.columns if rewards else {}
    columns = layout.columns | {
        field: joined[field] for field in (Field.REWARD, Field.REWARD_TIME) if field in joined
    }
    checks, search = FeatureChecks(layout, problem.removed_features), ClusterSearch(assumed)
    style = (rewards and rewards.style) or layout.reward_time
    # An export has the marks that each of its uploads gave, which no one cutoff could restore.
    is_marked = Field.TOO_RECENT in columns or layout.is_export_of_logs
    delays = Delays(problem, layout, style) if style and not is_marked else None
    folder = Path(mkdtemp(dir=scratch))
    collector = _Collector(problem, options.missing_reward, checks, search, delays, folder)
    batches: Iterable[Rows] = join or linker
    measured = [each for each, own in rewards.metrics.items() if own] if rewards else []
    for metric in measured:
        log = RewardLog(layout, options, scratch, metric)
        batches = Join(linker, log, problem.horizon > 1, batches)
    collector.consume(map(_with_times, batches) if layout.guesses_time else batches)
    if layout.guesses_reward_time:
        collector.reward_times.require_fit()
    search.finish()
    cutoffs = dict(delays.cutoffs()) if delays else {}
    collector.leave_out(cutoffs)
    totals = collector.totals()
    if not totals["rows"]:
        skipped = " but those with an empty label" if totals["skipped"] else ""
        raise Invalid("empty_log", f"The log has no rows{skipped}.")
    limits.require_within("The sum of the counts", totals["rows"], LARGEST_WHOLE, "Check them.")
    parts = collector.parts(decoder.datasets.names)
    found = [
        *layout.source.warnings,
        *_about_samples(parts),
        *column_checks.about_goal(
            columns.get(Field.REWARD) or columns[Field.REWARD_SUM], problem.goal
        ),
        *column_checks.about_columns(layout, options, problem.horizon),
        *unread_propensities(layout, options),
        *layout.warnings,
        *(search.clustering.warnings() if search.clustering else ()),
        *(delays.warnings(columns, collector.reward_times) if delays else ()),
        *(
            about_recent(decoder.datasets.names[index], size, cutoffs.get(index), columns)
            for index, size in collector.too_recent()
        ),
        *warnings.about_rows(totals, decoder),
        *warnings.about_labels(np.concatenate([part.counts for part in parts]), decoder),
        *(join.warnings if join else ()),
        *warnings.about_rewards(totals, problem),
        *warnings.about_episodes(totals, linker, options),
        *collector.returns.warnings(),
        *(found for p in parts for found in propensity_faults(problem, p.dataset, p.counts)),
        *checks.warnings(),
    ]
    empty = totals["unknown_rewards"] + totals["filled"]
    meaning = row_meaning(linker)
    return ParsedLog(
        totals["rows"],
        found,
        parts,
        meaning,
        columns,
        empty,
        options.missing_reward,
        checks.summaries(),
        problem,
        learned_by(layout.source),
        layout.guesses_time,
        [each.name for each, own in layout.metrics.items() if own or each in measured],
    )


def _with_times(rows: Rows) -> Rows:
    if (np.isnan(rows.seconds) & ~rows.unlabelled).any():
        raise IncompleteTimesError
    return rows


def _about_samples(parts: Iterable[LogPart]) -> Iterator[str]:
    for part in parts:
        if part.summarised:
            yield (
                f"All {part.rows:,} decisions of {part.dataset!r} are counted, but only a random "
                f"sample of {part.rows - part.summarised:,} has its features, units and times. "
                "Estimates, segments and models that need those use the sample."
            )


class _Collector:
    def __init__(
        self,
        problem: ProblemSpec,
        missing_reward: float | None,
        checks: FeatureChecks,
        search: ClusterSearch,
        delays: Delays | None,
        folder: Path,
    ) -> None:
        self._checks, self._search, self._delays = checks, search, delays
        self.reward_times = RewardTimeCheck()
        self.returns = ReturnCheck(problem.shape)
        self._problem = problem
        self._missing_reward = missing_reward
        self._folder = folder
        self._counters: dict[int, DatasetCounter] = {}
        self._chunks: dict[int, list[Path]] = {}
        self._samples: dict[int, SampleTally] = {}
        self._totals = Counter[str]()

    def consume(self, batches: Iterable[Rows]) -> None:
        """Consume the batches. A second thread counts and writes each while the next is read."""
        with ThreadPoolExecutor(1, "ctpsrl-chunks") as worker:
            busy: Future[None] | None = None
            for rows in batches:
                if busy:
                    busy.result()
                busy = worker.submit(self._add, rows)
            if busy:
                busy.result()

    def _add(self, rows: Rows) -> None:
        unlabelled = rows.unlabelled
        if self._missing_reward is not None:
            empty = np.isnan(rows.reward) & np.isnan(rows.reward_sum) & ~unlabelled
            self._totals["filled"] += rows.decisions(empty)
            rows = replace(rows, reward=np.where(empty, self._missing_reward, rows.reward))
        self.returns.add(rows)
        # Rows are skipped only after linking, so that their neighbours do not become adjacent.
        if unlabelled.any():
            self._totals["skipped"] += rows.decisions(unlabelled)
            rows = rows[np.flatnonzero(~unlabelled)]
        rows = self._search.add(rows)
        self._checks.add(rows)
        if self._delays:
            self.reward_times.add(rows)
        for dataset, own in _by_dataset(rows):
            if dataset not in self._counters:
                self._counters[dataset] = DatasetCounter(self._problem.shape)
            self._counters[dataset].add(own)
            self._samples.setdefault(dataset, SampleTally()).add(own)
            if self._delays:
                self._delays.add(dataset, own)
            written = self._chunks.setdefault(dataset, [])
            for data in chunks.encode(own):
                written.append(self._folder / f"{dataset}-{len(written)}.parquet")
                written[-1].write_bytes(data)

    def leave_out(self, cutoffs: dict[int, Cutoff]) -> None:
        """Mark the decisions that are too recent, and count their datasets again."""
        for dataset, cutoff in cutoffs.items():
            if cutoff.mark(self._chunks[dataset]):
                self._counters[dataset] = counter = DatasetCounter(self._problem.shape)
                for data in map(Path.read_bytes, self._chunks[dataset]):
                    for rows in chunks.selected_rows([data], np.ones(chunks.row_count(data), bool)):
                        counter.add(rows)

    def too_recent(self) -> list[tuple[int, int]]:
        """Return each dataset that has decisions that are too recent, with their number."""
        sizes = ((index, each.totals["too_recent"]) for index, each in self._counters.items())
        return [(index, size) for index, size in sizes if size]

    def parts(self, names: list[str]) -> list[LogPart]:
        return [self._part(index, names[index]) for index in sorted(self._counters)]

    def _part(self, index: int, name: str) -> LogPart:
        counts, rows = self._counters[index].counts(), self._counters[index].totals["rows"]
        sums = RewardSums.by("action", counts, self._problem.reward)
        actions = by_action(sums, self._problem)
        sample = self._samples[index].rate(name), self._samples[index].summarised
        return LogPart(name, rows, counts, self._chunks[index], sums.mean(), actions, *sample)

    def totals(self) -> Counter[str]:
        return sum((each.totals for each in self._counters.values()), self._totals)


def _by_dataset(rows: Rows) -> Iterator[tuple[int, Rows]]:
    if len(rows) and rows.dataset.min() == rows.dataset.max():
        yield int(rows.dataset[0]), rows
        return
    for dataset in np.flatnonzero(np.bincount(rows.dataset)):
        yield int(dataset), rows[np.flatnonzero(rows.dataset == dataset)]
