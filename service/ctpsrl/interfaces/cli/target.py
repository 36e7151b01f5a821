"""The command `ctpsrl target`."""

from typing import Annotated, Any, Literal

import typer

from ctpsrl.domain import limits
from ctpsrl.ingest.importer.costs import parse_costs
from ctpsrl.interfaces.cli import limit_options, stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.costs import COST_HELP
from ctpsrl.interfaces.cli.policy_text import show_policies, show_policy, warn_if_out_of_date
from ctpsrl.interfaces.cli.terminal import plain_console, print_json, working
from ctpsrl_client import Problem, RefusedError, Sync, types
from ctpsrl_client.display.policy_html import policy_document

_NONE = "none"


def target(
    name: stored_problem.NameArgument,
    policy: Annotated[
        str | None,
        typer.Argument(metavar="[POLICY]", help="The policy's name. Without it, list them all."),
    ] = None,
    form: Annotated[
        Literal["rules", "model"] | None,
        typer.Option(help="Rules, the default, can be read. A model gains more."),
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=limits.RULE_DEPTH,
            help="The most levels of the rules' tree, or 0 not to target. Default: 3.",
        ),
    ] = None,
    limit: limit_options.ShareLimit = None,
    limited: limit_options.LimitedActions = None,
    cost_limit: limit_options.CostLimit = None,
    no_limit: limit_options.NoLimit = False,
    cost: Annotated[list[str] | None, typer.Option(metavar="ACTION=COST", help=COST_HELP)] = None,
    gamma: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBER",
            help="Change today's decision only where that gains under any hidden bias up to "
            f"this. '{_NONE}' removes it.",
        ),
    ] = None,
    dataset: stored_problem.DatasetsOption = None,
    all_datasets: Annotated[
        bool, typer.Option("--all-datasets", help="Learn from all datasets again.")
    ] = False,
    refit: Annotated[
        bool, typer.Option("--refit", help="Fit the policy to the logs as they are now.")
    ] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the policy.")] = False,
    sql: Annotated[bool, typer.Option("--sql", help="Print only the policy's SQL.")] = False,
    dialect: Annotated[
        Literal["standard", "spark"],
        typer.Option(help="For --sql. The standard one runs on DuckDB, SQLite and PostgreSQL."),
    ] = "standard",
    as_json: stored_problem.JsonOption = False,
    html: stored_problem.HtmlOption = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Learn who should get what, and store that as POLICY.

    A stored policy is only shown, unless you give a setting or --refit. A setting that is left out
    keeps its value.
    """
    stored_problem.require_ending(html, "--html", ".html", ".htm")
    given = {"form": form, "depth": depth, "datasets": dataset or None}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    settings |= limit_options.limit_setting(limit, limited, cost_limit, no_limit)
    settings |= {} if gamma is None else {"gamma": _parse_gamma(gamma)}
    settings |= {"datasets": None} if all_datasets else {}
    costs = parse_costs(cost or ())
    fits = bool(settings or costs or refit)
    if policy is None and (fits or delete or sql or html):
        raise typer.BadParameter("Name the policy, as in: ctpsrl target NAME crm")
    if delete and (fits or sql or html or as_json):
        raise typer.BadParameter("Give --delete alone.")
    for first, second, both in (
        ("--sql", "--json", sql and as_json),
        ("--dataset", "--all-datasets", dataset and all_datasets),
    ):
        if both:
            raise typer.BadParameter(f"Give only one of {first} and {second}.")
    console = plain_console()
    with stored_problem.stored_problem(name, url, database) as problem:
        if policy is None:
            listed = problem.policies()
            return print_json(listed) if as_json else show_policies(console, name, listed)
        if delete:
            problem.policy(policy).delete()
            return console.print(f"Deleted the policy {policy!r}.")
        found = None if fits else _stored(problem, policy, must_exist=sql)
        found = found or _fit(problem, policy, settings, costs)
        text = problem.policy(policy).sql(dialect=dialect) if sql else None
    if html:
        policy_document(name, found, "command").save(html)
    if text is None:
        return print_json(found) if as_json else show_policy(console, name, found)
    warn_if_out_of_date(plain_console(stderr=True), found["out_of_date"], name, policy)
    return print(text)


def _parse_gamma(text: str) -> float | None:
    try:
        return None if text.strip().lower() == _NONE else float(text)
    except ValueError:
        detail = f"It is a number of 1 or more, or '{_NONE}'."
        raise typer.BadParameter(detail, param_hint="--gamma") from None


def _stored(problem: Problem[Sync], name: str, *, must_exist: bool) -> types.PolicyInfo | None:
    try:
        return problem.policy(name).get()
    except RefusedError as refusal:
        if must_exist or refusal.code != "policy_not_found":
            raise
        return None


def _fit(
    problem: Problem[Sync], name: str, settings: dict[str, Any], costs: dict[str, float]
) -> types.PolicyInfo:
    """Declare the costs and fit the policy. If that is refused, the earlier costs are restored."""
    policy, earlier = problem.policy(name), problem.get()["costs"]
    if costs:
        problem.put(costs=costs)
    try:
        with working("Fitting the policy"):
            return policy.put(**settings)
    except RefusedError:
        if costs:
            problem.put(costs=earlier)
        raise
