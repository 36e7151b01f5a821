"""The options of `ctpsrl launch` that forecast it, and the forecast as text."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from ctpsrl.interfaces.cli.chart_text import show_list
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
        f"\nEach range contains {forecast['confidence']:.0%} of {forecast['launches']} simulated "
        "launches.\n"
    )
    show_list(console, "This assumes", (each["text"] for each in forecast["assumptions"]))
    for warning in forecast["warnings"]:
        warn(console, warning)


def after_launch(agent: Agent[Any], terms: Mapping[str, Any]) -> None:
    """Print a short forecast. The settings have been applied, so a refusal is no failure."""
    console = plain_console()
    try:
        with working("Simulating launches"):
            forecast = agent.forecast(**terms)
    except RefusedError as refusal:
        if terms:
            console.print(f"\nThere is no forecast. {for_command_line(refusal.detail)}")
        return
    console.print("\n" + for_command_line(forecast["statement"]))
    for warning in forecast["warnings"]:
        warn(console, warning)
