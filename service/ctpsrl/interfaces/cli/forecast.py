"""The options of `ctpsrl launch` that forecast it, and the forecast as text."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from ctpsrl.interfaces.cli.terminal import for_command_line, plain_console, warn, working
from ctpsrl_client import Agent, RefusedError

OnlyForecast = Annotated[
    bool, typer.Option("--forecast", help="Only forecast a launch at --traffic. Change nothing.")
]
PerDay = Annotated[
    float | None,
    typer.Option(
        metavar="COUNT", help="Episodes a day, for the forecast. Default: the recent rate."
    ),
]
BaselineAction = Annotated[
    str | None, typer.Option(metavar="ACTION", help="The baseline action, for the forecast.")
]
BaselineDataset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The dataset that the baseline logged, for the forecast."),
]


def only_forecast(
    agent: Agent[Any], traffic: float | None, terms: Mapping[str, Any], has_changes: bool
) -> None:
    if has_changes:
        raise typer.BadParameter("--forecast changes nothing, so apply the other settings first.")
    with working("Simulating launches"):
        forecast = agent.forecast(traffic=traffic, **terms)
    console = plain_console()
    console.print(for_command_line(forecast["statement"]), style="bold")
    console.print(
        f"\nThe ranges hold {forecast['confidence']:.0%} of {forecast['launches']} simulated "
        "launches. They assume:"
    )
    for assumption in forecast["assumptions"]:
        console.print(f"- {for_command_line(assumption['text'])}")
    for warning in forecast["warnings"]:
        warn(console, warning)


def after_launch(agent: Agent[Any], terms: Mapping[str, Any]) -> None:
    """Print a short forecast. The settings have been applied, so a refusal is no failure."""
    try:
        with working("Simulating launches"):
            text = agent.forecast(**terms)["statement"]
    except RefusedError as refusal:
        if not terms:
            return
        text = "There is no forecast. " + refusal.detail
    plain_console().print("\n" + for_command_line(text))
