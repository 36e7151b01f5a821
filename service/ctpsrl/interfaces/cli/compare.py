"""The command `ctpsrl compare`."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.validation_errors import listed, shown
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.report_text import show_comparison
from ctpsrl.interfaces.cli.terminal import plain_console, print_json
from ctpsrl.reports.among import parse_among
from ctpsrl_client import values
from ctpsrl_client.display.report_html import comparison_document
from ctpsrl_client.types import Side

_DATASET = "dataset:"
_NAMED_KINDS = "policy", "agent", "column"
_AS_JSON = (
    """{"actions": {OBSERVATION: ACTION}}, {"shares": {ACTION: PROBABILITY}} or """
    """{"rules": [{"when": CONDITION, "action": ACTION}], "otherwise": ACTION}"""
)


def compare(
    name: stored_problem.NameArgument,
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY",
            help=f"An action; {_DATASET}NAME for what that log's policy did; policy:NAME for a "
            "stored policy; agent:NAME for an agent's best action; column:NAME for a column that "
            f"was imported as a candidate; or JSON: {_AS_JSON}.",
        ),
    ],
    against: Annotated[
        str, typer.Argument(metavar="AGAINST", help="The other policy, in any of those forms.")
    ],
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Compare by this metric. Default: by the reward."),
    ] = None,
    among: Annotated[
        str,
        typer.Option(
            metavar="CASES",
            help="The cases to average over: all; overlap, for those in which both policies' "
            "actions were tried; or action:NAME, for those in which the log took that action.",
        ),
    ] = "all",
    dataset: stored_problem.DatasetsOption = None,
    confidence: stored_problem.ConfidenceOption = 0.95,
    gamma: stored_problem.GammaOption = None,
    observation: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Use only this observation or segment. Repeatable."),
    ] = None,
    by: stored_problem.ByOption = None,
    sequential: Annotated[
        bool, typer.Option("--sequential", help="Widen the interval to allow repeated looks.")
    ] = False,
    as_json: stored_problem.JsonOption = False,
    html: stored_problem.HtmlOption = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Say whether POLICY is better than AGAINST, and how much hidden bias would change that."""
    stored_problem.require_ending(html, "--html", ".html", ".htm")
    cases = parse_among(among)
    with stored_problem.stored_problem(name, url, database) as problem:
        names = problem.get()["actions"], [each["name"] for each in problem.datasets()]
        found = problem.compare(
            _parse_policy(policy, *names),
            _parse_policy(against, *names),
            metric=metric,
            among=cases,
            datasets=dataset or None,
            confidence=confidence,
            gamma=gamma,
            observations=observation,
            by=by,
            sequential=sequential,
        )
    if html:
        comparison_document(name, found, "command").save(html)
    if as_json:
        print_json(found)
    else:
        show_comparison(plain_console(), name, found)


def _parse_policy(text: str, actions: Sequence[str], datasets: Sequence[str]) -> Side:
    """Parse a policy argument: an action, something with a name, or JSON."""
    dataset = text.removeprefix(_DATASET)
    if text in actions:
        if dataset in datasets:
            other = _DATASET + text if text == dataset else repr(json.dumps({"dataset": dataset}))
            plain_console(stderr=True).print(
                f"{text!r} names an action and a dataset, and the action was taken. For what the "
                f"dataset's own policy did, give {other}.",
                soft_wrap=True,
            )
        return text
    if text != dataset or dataset in datasets:
        return {"dataset": dataset}
    kind, colon, name = text.partition(":")
    if colon and kind in _NAMED_KINDS:
        return {kind: name}
    if not text.lstrip().startswith(("{", '"')):
        raise Invalid(
            "unknown_action",
            f"{shown(text)} is neither an action ({listed(actions)}) nor a dataset "
            f"({listed(datasets) or 'there is none'}). A policy may also be policy:NAME, "
            f"agent:NAME, column:NAME or JSON: {_AS_JSON}.",
        )
    try:
        policy: Side = values.sides(json.loads(text), "")["policy"]
    except (ValueError, RecursionError) as error:
        detail = f"{shown(text)} is not a policy: {str(error).rstrip('.')}."
        hint = " In a shell, put single quotes around JSON." * ('"' not in text)
        raise Invalid("invalid_request", detail + hint) from None
    return policy
