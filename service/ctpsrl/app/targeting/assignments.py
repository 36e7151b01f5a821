"""Apply a stored policy to cases, or write it as SQL. Nothing is stored."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pyarrow as pa

from ctpsrl.app.context import Context
from ctpsrl.app.runtime.jobs import in_this_thread
from ctpsrl.app.targeting.policies import load_policy
from ctpsrl.app.targeting.stored import Description, basis_of, logged_columns
from ctpsrl.domain.problem import FeatureKind
from ctpsrl.domain.queries import AssignmentQuery, SqlQuery
from ctpsrl.inference.targeting.cases import OBSERVATION
from ctpsrl.inference.targeting.policy import Targeting
from ctpsrl.ingest import Format, ReadOptions, parse_mapping
from ctpsrl.ingest.cases import assignment
from ctpsrl.ingest.cases.columns import WantedCases
from ctpsrl.ingest.cases.spellings import Spellings
from ctpsrl.ingest.cases.sql import PolicyWriter
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.reports.targeting.assigned import AssignmentSummary, summarise_assignments


@dataclass(frozen=True)
class PolicySql:
    """A CASE expression for the action, which is null where today's decision stands.

    `values` has an expression for each action's expected net reward, if they were asked for.
    `observations` are then the texts that the expressions recognise as an observation.
    """

    sql: str
    columns: dict[str, FeatureKind]
    values: dict[str, str] | None
    observations: list[str] | None


class AssignedFile(NamedTuple):
    path: Path
    summary: AssignmentSummary


class _Ready(NamedTuple):
    policy: Targeting
    description: Description
    wanted: WantedCases
    out_of_date: bool

    def summary(self, tally: assignment.Tally) -> AssignmentSummary:
        found = tally.counts, tally.action_column, tally.warnings
        return summarise_assignments(self.description.summary, *found, self.out_of_date)


def _ready(context: Context, problem: str, name: str, options: ReadOptions) -> _Ready:
    policy, description = load_policy(context, problem, name)
    state = context.catalog.state_named(problem)
    logged = logged_columns(context, state)
    wanted = WantedCases.of_policy(policy, logged, options.mapping, state.problem.feature_names)
    is_stale = description.basis != basis_of(state, description.summary.datasets)
    return _Ready(policy, description, wanted, is_stale)


def read_options(
    query: AssignmentQuery, format: Format | None = None, charset: str | None = None
) -> ReadOptions:
    """Return how to read cases, given the format and charset that came with their bytes."""
    return ReadOptions(
        format,
        mapping=parse_mapping(query.mapping or ()),
        charset=query.charset or charset,
        sheet=query.sheet,
        header_line=query.header_line,
    )


def policy_sql(context: Context, problem: str, name: str, query: SqlQuery) -> PolicySql:
    options = ReadOptions(mapping=parse_mapping(query.mapping or ()))
    policy, _, wanted, _ = _ready(context, problem, name, options)
    named = {str(field): names for field, names in wanted.names.items()}
    writer = PolicyWriter(policy, named, query.dialect)
    columns = {
        column: policy.inputs[name].kind
        for name in policy.columns
        for column in named.get(name, [name])
    }
    if not query.values:
        return PolicySql(writer.action(), columns, None, None)
    labels = Spellings(policy.inputs[OBSERVATION].categories, are_observations=True)
    values = {action: writer.value(action) for action in policy.effects}
    known = [text for label in labels.names for text in labels.of(label)]
    return PolicySql(writer.action(), columns, values, known)


def assign_table(
    context: Context, problem: str, name: str, table: pa.Table, options: ReadOptions
) -> tuple[pa.Table, AssignmentSummary]:
    """Return a table of the action and the values, with one row for each row of `table`."""
    ready = _ready(context, problem, name, options)
    assigned, tally = assignment.assign_table(ready.policy, ready.wanted, table)
    return assigned, ready.summary(tally)


def assign_file(
    context: Context,
    problem: str,
    name: str,
    cases: Log,
    options: ReadOptions,
    format: Format,
    scratch: Path,
    *,
    keeps_columns: bool = True,
    is_brief: bool = False,
) -> AssignedFile:
    """Write the cases to a file in `scratch`, each with its action and values, or refuse them all.

    The work is done in a worker process, unless the caller knows that it `is_brief`.
    """
    ready = _ready(context, problem, name, options)
    path = Path(mkdtemp(dir=scratch), f"assignments.{format.name.lower()}")
    run = in_this_thread if is_brief else context.offload
    arguments = ready.policy, ready.wanted, cases, options, format, path, keeps_columns
    return AssignedFile(path, ready.summary(run(assignment.assign_file, *arguments)))
