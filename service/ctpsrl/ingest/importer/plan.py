"""An import, checked and described before anything is stored, and then carried out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from ctpsrl.domain.declaration import DatasetChange, require_room_for_datasets
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.importer.destination import Destination, Outcome, StoredDataset, StoredProblem
from ctpsrl.ingest.importer.features import about_fine_observations, add_features
from ctpsrl.ingest.importer.file_groups import LogFiles, grouping_warnings, split_by_action
from ctpsrl.ingest.importer.history import (
    History,
    given_features,
    joining,
    under_former_name,
    with_history,
)
from ctpsrl.ingest.importer.open_log import OpenLog, about, open_logs
from ctpsrl.ingest.importer.problems import Stated, refuse_look_alikes, remarks
from ctpsrl.ingest.importer.proposal import About, Logs, extend_problem, propose_problem
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.read_log import ParsedLog, read_log
from ctpsrl.ingest.uploads.summary import LogSummary, summarize
from ctpsrl.ingest.validation_errors import listed

Progress = Callable[[str], AbstractContextManager[object]]
"""Is entered with a few words on each long step, for as long as that lasts."""


@dataclass(frozen=True)
class Choices:
    """All that the user said. `declared` is of the logs' datasets."""

    options: ReadOptions
    stated: Stated = field(default_factory=Stated)
    declared: DatasetChange = field(default_factory=DatasetChange)
    add_labels: bool = False
    allow_similar_labels: bool = False


@dataclass(frozen=True)
class PlannedLog:
    """`datasets` has the decisions for each. A log that is stored already is not `parsed`."""

    log: OpenLog
    history: History
    parsed: ParsedLog | None
    datasets: dict[str, int]
    summary: LogSummary


@dataclass(frozen=True)
class Plan:
    """`refusal` is of the log that follows `logs`, which may be stored without it."""

    choices: Choices
    stored: StoredProblem | None
    problem: ProblemSpec
    remarks: list[str]
    logs: list[PlannedLog]
    warnings: list[str]
    refusal: Refusal | None

    @property
    def changes_problem(self) -> bool:
        return not self.stored or self.stored.definition != self.problem


def make_plan(
    files: Sequence[LogFiles],
    choices: Choices,
    stored: StoredProblem | None,
    scratch: Path,
    progress: Progress = nullcontext,
) -> Plan:
    """Reads each log, or refuses it, and changes nothing. The plan needs `scratch` to last."""
    before = stored.definition if stored else None
    if stored:
        choices.stated.require_as_in(stored.name, stored.definition)
    with progress("Opening the logs"):
        logs = open_logs(files, choices.options, scratch)
    met = [with_history(under_former_name(log, stored), stored) for log in logs]
    new = [log for log, history in met if not history.repeated]
    with progress("Looking at the logs"):
        problem = _problem_for(new, choices, before)
        problem = add_features(problem, choices.stated.features, *_tables(logs))
        problem = choices.stated.constrain(problem)

    planned: list[PlannedLog] = []
    refusal = None
    try:
        for log, history in met:
            with about(log.files), progress(f"Checking {log.files.name}"):
                own = given_features(history, log, problem)
                each = _planned(log, own, problem, stored, choices.declared, scratch)
                names = {name for other in (*planned, each) for name in other.datasets}
                require_room_for_datasets(len(names.union(stored.datasets if stored else ())))
            planned.append(each)
    except Refusal as caught:
        # Labels, the horizon and the reward are for ever, so a bad log must not set them.
        if problem != before or not planned:
            raise
        refusal = caught
    warnings = list(grouping_warnings([log.files for log in logs if log.is_named_by_file]))
    if before is None:
        decisions = sum(sum(each.datasets.values()) for each in planned)
        warnings += about_fine_observations(problem, decisions)
    if choices.declared.confounded is not False:
        warnings += split_by_action(_actions_by_dataset(planned))
    said = list(remarks(before, problem, choices.stated))
    return Plan(choices, stored, problem, said, planned, warnings, refusal)


def _tables(logs: Sequence[OpenLog]) -> tuple[Logs, About]:
    return [(log.unpacked, log.options) for log in logs], lambda index: about(logs[index].files)


def _actions_by_dataset(logs: Sequence[PlannedLog]) -> dict[str, set[str]]:
    """Of the datasets that the user did not name."""
    actions: dict[str, set[str]] = defaultdict(set)
    for each in logs:
        for dataset in each.summary.datasets if each.log.is_named_by_file else ():
            actions[dataset.name] |= {taken.action for taken in dataset.actions}
    return actions


def _problem_for(
    logs: Sequence[OpenLog], choices: Choices, before: ProblemSpec | None
) -> ProblemSpec:
    (tables, naming), stated = _tables(logs), choices.stated
    if before is None:
        problem = propose_problem(
            tables,
            horizon=stated.horizon,
            reward=stated.reward,
            goal=stated.goal or "max",
            about=naming,
        )
    else:
        problem = extend_problem(before, tables, naming) if choices.add_labels and logs else before
    if not choices.allow_similar_labels:
        refuse_look_alikes(before, problem)
    return problem


def _planned(
    log: OpenLog,
    history: History,
    problem: ProblemSpec,
    stored: StoredProblem | None,
    declared: DatasetChange,
    scratch: Path,
) -> PlannedLog:
    if history.repeated:
        parsed, datasets, summary = None, dict(history.repeated.datasets), LogSummary([], [], [])
    else:
        parsed = read_log(log.unpacked, problem, log.options, Path(mkdtemp(dir=scratch)))
        datasets = {part.dataset: part.rows for part in parsed.parts}
        summary = summarize(parsed)
    is_weighted = parsed is not None and Field.PROPENSITY in parsed.columns
    facts = [
        *log.notes(),
        *summary.facts,
        *_kinds(datasets, stored, declared, is_weighted),
        *history.notes(),
    ]
    warnings = [*joining(log, datasets, history, stored, declared), *history.warnings()]
    summary = replace(summary, facts=facts, warnings=[*warnings, *summary.warnings])
    return PlannedLog(log, history, parsed, datasets, summary)


def _kinds(
    datasets: dict[str, int],
    stored: StoredProblem | None,
    declared: DatasetChange,
    is_weighted: bool,
) -> Iterator[str]:
    known, new = stored.datasets if stored else {}, StoredDataset(True, 0, None)
    named: dict[tuple[bool, float | None], list[str]] = defaultdict(list)
    for name in datasets:
        before = known.get(name, new)
        named[declared.applied(name, before.confounded, before.gamma)].append(name)
    for (confounded, gamma), names in sorted(named.items(), key=lambda each: not each[0][0]):
        if not confounded and is_weighted:
            meaning = "declared unconfounded: its propensities are the true probabilities"
        elif not confounded:
            meaning = "declared unconfounded: its policy used nothing but the observation"
        elif gamma:
            meaning = (
                f"confounded, with a gamma of {gamma:g}: what went unrecorded multiplied or "
                "divided the odds of an action by at most that"
            )
        else:
            meaning = "confounded: its policy may have used more than the observation"
        yield f"{'Each of ' * (len(names) > 1)}{listed(names, 4)} is {meaning}."


def carry_out(plan: Plan, destination: Destination) -> Iterator[tuple[PlannedLog, Outcome]]:
    """Stores the logs one by one, as the caller takes them, and then raises the plan's refusal.

    An outcome has only those warnings that the plan could not foresee.
    """
    if plan.changes_problem:
        destination.put_problem(plan.problem)
    for done, planned in enumerate(plan.logs):
        with _after(done), about(planned.log.files):
            outcome = _store(planned, plan.choices.declared, destination)
        yield planned, outcome
    if plan.refusal:
        with _after(len(plan.logs)):
            raise plan.refusal


def _store(planned: PlannedLog, declared: DatasetChange, destination: Destination) -> Outcome:
    replaced = planned.history.replaced
    if (within := planned.history.repeated) and planned.history.is_part_of_repeated:
        outcome = Outcome(within.upload, True, [])
    else:
        outcome = destination.upload(planned.log, planned.parsed)
    # Only now, so that a failure loses nothing.
    for earlier in replaced:
        destination.withdraw(earlier.upload)
    if declared != DatasetChange():
        for name in planned.datasets:
            destination.put_dataset(name, declared)
    # The receipt was written while the replaced uploads still counted.
    is_foreseen = replaced or planned.history.outdated
    told = planned.summary.warnings
    return replace(
        outcome, warnings=[w for w in outcome.warnings if not is_foreseen and w not in told]
    )


@contextmanager
def _after(stored_logs: int) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        if stored_logs:
            failure.add_note("The files before it are stored, and will not count twice.")
        raise
