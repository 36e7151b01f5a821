"""Terminal output of an import's plan and of its outcome."""

from rich.console import Console
from rich.table import Table

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.importer.features import described
from ctpsrl.ingest.importer.plan import Plan, PlannedLog, describe_repeats
from ctpsrl.ingest.uploads.records import DryRun
from ctpsrl.ingest.validation_errors import counted, listed
from ctpsrl.interfaces.cli.terminal import for_command_line, printable, warn


def show_plan(console: Console, name: str, plan: Plan) -> None:
    if plan.stored is None:
        _show_proposal(console, name, plan.problem)
    for remark in plan.remarks:
        console.print(f"{for_command_line(remark)}\n", soft_wrap=True)
    for planned in plan.logs:
        console.print(printable(planned.log.files.name), style="bold", soft_wrap=True)
        for line in planned.summary.lines():
            console.print(f"  {printable(for_command_line(line))}", soft_wrap=True)
        for warning in planned.summary.warnings:
            warn(console, warning, "  ")
        console.print()
    for warning in plan.warnings:
        warn(console, warning)


def _show_proposal(console: Console, name: str, problem: ProblemSpec) -> None:
    console.print(f"There is no problem {name!r} yet. The logs suggest this one:\n")
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for title, labels in (("Observations", problem.observations), ("Actions", problem.actions)):
        table.add_row(f"  {title}", f"{len(labels):,}: {listed(labels)}")
    if problem.features:
        table.add_row("  Features", f"{len(problem.features):,}: {described(problem.features)}")
    table.add_row("  Horizon", str(problem.horizon))
    table.add_row("  Reward", str(problem.reward))
    better = "higher (for a loss, give --minimize)" if problem.goal == "max" else "lower"
    table.add_row("  Better", better)
    console.print(table)
    console.print()


def show_outcome(console: Console, planned: PlannedLog, outcome: DryRun | None) -> None:
    """Print what was stored for a log. `outcome` is None in a dry run."""
    result = outcome or planned.expected
    is_repeat = result and result.duplicate
    verb = "already stored, as" if is_repeat else "stored" if outcome else "would store"
    rows = planned.datasets
    shares = ", ".join(f"{name!r} ({count:,})" for name, count in rows.items())
    where = f"datasets {shares}" if len(rows) > 1 else f"dataset {next(iter(rows))!r}"
    decisions = counted(sum(rows.values()), "decision")
    name = printable(planned.log.files.name)
    console.print(f"{name}: {verb} {decisions} in the {where}.", soft_wrap=True)
    for line in describe_repeats(outcome) if outcome and not is_repeat else ():
        console.print(f"  {line}", soft_wrap=True)
    for warning in outcome.warnings if outcome else ():
        warn(console, warning, "  ")
