"""Terminal output of stored policies, and of what one assigned."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ctpsrl.ingest.validation_errors import counted
from ctpsrl.interfaces.cli.chart_text import show_chart, show_list
from ctpsrl.interfaces.cli.terminal import for_command_line, printable, warn
from ctpsrl_client.assignments import AssignmentSummary
from ctpsrl_client.display import policy_view
from ctpsrl_client.types import PolicyInfo


def warn_if_out_of_date(console: Console, is_stale: bool, problem: str, policy: str) -> None:
    if is_stale:
        command = f"`ctpsrl target {problem} {policy} --refit`"
        cause = "The logs or the problem have changed since the policy was fitted"
        warn(console, f"{cause}, so it is out of date. Fit it again with {command}.")


def show_policy(console: Console, problem: str, policy: PolicyInfo) -> None:
    console.print(f"{problem}: the policy {policy['name']!r}\n")
    warn_if_out_of_date(console, policy["out_of_date"], problem, policy["name"])
    console.print(f"{for_command_line(policy['statement'])}\n", style="bold")
    if policy["rules"]:
        _show_rules(console, policy)
    else:
        columns = ", ".join(map(repr, policy["columns"])) or "no column"
        console.print(f"This policy is a model, which has no rules to read. It uses {columns}.\n")
    if chart := policy_view.gains_chart(policy):
        show_chart(console, chart)
    show_list(console, "Warnings", policy["warnings"], "yellow")
    show_list(console, "This assumes", [each["text"] for each in policy["assumptions"]])
    console.print(policy_view.basis_of(policy))
    command = f"ctpsrl assign {problem} {policy['name']} FILE --output OUT.csv"
    console.print(f"To apply it, run `{command}`, or add --sql here.", soft_wrap=True)


def _show_rules(console: Console, policy: PolicyInfo) -> None:
    rules = Table.grid(padding=(0, 1))
    rules.add_column(justify="right")
    rules.add_column(overflow="fold")
    for number, rule in enumerate(policy["rules"], 1):
        rules.add_row(f"{number}.", for_command_line(rule["statement"]))
    console.print("Rules", style="bold")
    if note := policy_view.about_rules(policy):
        console.print(note)
    console.print(rules)
    console.print()


def show_policies(console: Console, problem: str, policies: Sequence[PolicyInfo]) -> None:
    for each in policies:
        facts = each["form"] + ", out of date" * each["out_of_date"]
        title = policy_view.verdict_of(each).title
        console.print(f"{each['name']} ({facts}): {title}.", soft_wrap=True)
    if not policies:
        console.print(f"There is no policy. Fit one with `ctpsrl target {problem} POLICY`.")


def show_assignments(console: Console, summary: AssignmentSummary, output: Path) -> None:
    rows, column = summary["rows"], summary["action_column"]
    written = (
        f"Wrote {counted(rows, 'row')} to {output}, with each action in the column {column!r}."
    )
    console.print(printable(written), soft_wrap=True)
    counts = [*summary["counts"].items()]
    counts += [("(empty: decide as today)", summary["unchanged"])] * bool(summary["unchanged"])
    shares = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "right"):
        shares.add_column(justify=justify)
    for action, count in sorted(counts, key=lambda each: -each[1]) if rows else ():
        shares.add_row(f"  {action}", f"{count:,}", f"{count / rows:.1%}")
    console.print(shares)
    for text in summary["warnings"]:
        warn(console, text)
