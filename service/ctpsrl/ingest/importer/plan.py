"""Check and describe an import before anything is stored, and then carry it out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from ctpsrl.domain.declaration import DatasetChange, require_room_for_datasets
from ctpsrl.domain.errors import Conflict, Invalid, Refusal
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.importer.dataset_checks import check_joining, describe_confounding, redeclares
from ctpsrl.ingest.importer.destination import Destination, StoredProblem, Upload
from ctpsrl.ingest.importer.features import about_fine_observations, add_features
from ctpsrl.ingest.importer.file_groups import LogFiles, grouping_warnings, split_by_action
from ctpsrl.ingest.importer.open_log import OpenLog, Recall, about, open_logs
from ctpsrl.ingest.importer.problems import (
    Stated,
    about_absent_metrics,
    refuse_look_alikes,
    remarks,
)
from ctpsrl.ingest.importer.proposal import About, Logs, extend_problem, propose_problem
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.read_log import ParsedLog, read_log
from ctpsrl.ingest.uploads.records import DryRun
from ctpsrl.ingest.uploads.summary import LogSummary, summarize
from ctpsrl.ingest.validation_errors import counted
from ctpsrl_client.messages import Message, Option, give

Progress = Callable[[str], AbstractContextManager[object]]
"""A context manager that is entered for each long step, with a short description of it."""


@dataclass(frozen=True)
class Choices:
    """The user's options. `stated` applies to the problem, and `declared` to the logs' datasets.

    With `recall`, a log goes to the dataset that it went to before. A file's name alone then never
    adds unrelated rows to a dataset: the user is asked to name it.
    """

    options: ReadOptions
    stated: Stated = field(default_factory=Stated)
    declared: DatasetChange = field(default_factory=DatasetChange)
    add_labels: bool = False
    allow_similar_labels: bool = False
    recall: Recall | None = None


@dataclass(frozen=True)
class PlannedLog:
    """A log that has been read. `expected` is the result of a dry run, if one was made."""

    log: OpenLog
    parsed: ParsedLog
    summary: LogSummary
    expected: DryRun | None

    @property
    def datasets(self) -> dict[str, int]:
        """The number of decisions for each dataset."""
        return {part.dataset: part.rows for part in self.parsed.parts}


@dataclass(frozen=True)
class Plan:
    """What an import will do. `refusal` is the error in the log after `logs`, if one has any."""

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
    *,
    upload: Upload | None = None,
    is_preview: bool = False,
) -> Plan:
    """Read and check each log, and change nothing. The plan needs `scratch` to last.

    The destination's `upload` is used for dry runs, which say what it has already. They are made
    only for a preview, and where a refusal depends on them.
    """
    before = stored.definition if stored else None
    if stored:
        choices.stated.require_as_in(stored.name, stored.definition)
    with progress("Opening the logs"):
        logs = open_logs(files, choices.options, scratch, choices.recall)
    with progress("Looking at the logs"):
        problem = _problem_for(logs, choices, before)
        problem = add_features(problem, choices.stated.features, *_tables(logs))
        problem = choices.stated.constrain(problem)

    planned: list[PlannedLog] = []
    refusal = None
    try:
        for log in logs:
            with about(log.files), progress(f"Checking {log.files.name}"):
                parsed = read_log(log.unpacked, problem, log.options, Path(mkdtemp(dir=scratch)))
                each = _planned(log, parsed, stored, choices, upload, is_preview)
                names = {name for other in (*planned, each) for name in other.datasets}
                require_room_for_datasets(len(names.union(stored.datasets if stored else ())))
            planned.append(each)
    except Refusal as caught:
        # Labels, the horizon and the reward are permanent, so a bad log must not set them.
        if problem != before or not planned:
            raise
        refusal = caught
    datasets = [name for each in planned for name in each.datasets]
    if choices.options.if_exists == "replace" and len(set(datasets)) < len(datasets):
        template = (
            "With {if_exists}, these logs would replace each other. Import their folder instead."
        )
        raise Invalid("invalid_option", Message(template, if_exists=Option("if_exists", "replace")))
    named = [
        log for log in logs if log.is_named_by_file and log.options.dataset == log.files.dataset
    ]
    warnings = list(grouping_warnings([log.files for log in named]))
    read = {name for each in planned for name in each.parsed.metrics}
    warnings += about_absent_metrics(choices.stated.metrics, read)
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
    """Return the actions in each dataset that the user did not name."""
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
        problem = extend_problem(before, tables, naming) if choices.add_labels else before
    if not choices.allow_similar_labels:
        refuse_look_alikes(before, problem)
    return problem


def _planned(
    log: OpenLog,
    parsed: ParsedLog,
    stored: StoredProblem | None,
    choices: Choices,
    upload: Upload | None,
    is_preview: bool,
) -> PlannedLog:
    known, names = stored.datasets if stored else {}, [part.dataset for part in parsed.parts]
    # Whether a dataset may be redeclared depends on whether it has rows besides this log's.
    declared, must_ask = choices.declared, choices.recall is not None and log.is_named_by_file
    may_be_refused = any(must_ask or redeclares(known[n], declared) for n in names if n in known)
    tried = expected = None
    if upload and stored and (is_preview or may_be_refused):
        before, after = stored.definition, parsed.problem
        # The destination would refuse labels that it lacks, and overlook new features and metrics.
        has_labels = (before.observations, before.actions) == (after.observations, after.actions)
        has_ranges = set(before.metrics) <= set(after.metrics)
        is_available = not before.available or before.available == after.available
        if has_labels and has_ranges and is_available:
            tried = upload(log, parsed, True)
            expected = (
                tried
                if (before.features, before.metrics) == (after.features, after.metrics)
                else None
            )
    summary = summarize(parsed)
    facts = [
        *log.notes(),
        *summary.facts,
        *describe_confounding(names, known, declared, Field.PROPENSITY in parsed.columns),
        *(describe_repeats(expected) if expected else ()),
    ]
    warnings = list((expected or summary).warnings)
    if is_preview or may_be_refused:
        warnings[:0] = _joining(log, parsed, stored, declared, tried)
    for each in warnings if must_ask else ():
        if isinstance(each, Message) and each.code == "dataset_named_by_file":
            template = (
                "Only its file's name links it to the dataset {name!r}. If the same policy made "
                "it, {same}. Otherwise {other} with a new name."
            )
            name, other = each.params["name"], give("dataset", ...)
            detail = Message(template, name=name, same=give("dataset", name), other=other)
            raise Conflict(each.code, detail)
    return PlannedLog(log, parsed, replace(summary, facts=facts, warnings=warnings), expected)


def _joining(
    log: OpenLog,
    parsed: ParsedLog,
    stored: StoredProblem | None,
    declared: DatasetChange,
    result: DryRun | None,
) -> Iterator[str]:
    for part in parsed.parts:
        if stored and (dataset := stored.datasets.get(part.dataset)):
            held = min(result.already_held, part.rows) if result else 0
            yield from check_joining(
                part.dataset,
                dataset,
                declared,
                dataset.decisions if log.options.if_exists == "replace" else held,
                is_duplicate=bool(result and result.duplicate),
                is_named_by_file=log.is_named_by_file,
            )


def describe_repeats(result: DryRun) -> Iterator[str]:
    """Say how a log relates to the rows that were stored before it."""
    if result.already_held:
        updated = f", with updates to {result.updated:,}" if result.updated else ""
        held = counted(result.already_held, "decision")
        yield f"Already stored, and counted once: {held}{updated}."
    if result.replaced:
        first, others = result.replaced[0], len(result.replaced) - 1
        yield f"It replaces upload {first}{f' and {others:,} more' if others else ''}."


def carry_out(plan: Plan, destination: Destination) -> Iterator[tuple[PlannedLog, DryRun]]:
    """Store the logs one by one, and then raise the plan's refusal, if it has one.

    Each log is yielded with its receipt, which has only the warnings that the plan lacked.
    """
    declared = plan.choices.declared
    if plan.changes_problem:
        destination.put_problem(plan.problem)
    for done, planned in enumerate(plan.logs):
        with _after(done), about(planned.log.files):
            receipt = destination.upload(planned.log, planned.parsed, False)
            found = [*_joining(planned.log, planned.parsed, plan.stored, declared, receipt)]
            for name in planned.datasets if declared != DatasetChange() else ():
                found += destination.put_dataset(name, declared)
        new = [
            w
            for w in dict.fromkeys((*found, *receipt.warnings))
            if w not in planned.summary.warnings
        ]
        yield planned, replace(receipt, warnings=new)
    if plan.refusal:
        with _after(len(plan.logs)):
            raise plan.refusal


@contextmanager
def _after(stored_logs: int) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        if stored_logs:
            failure.add_note("The files before it are stored, and will not count twice.")
        raise
