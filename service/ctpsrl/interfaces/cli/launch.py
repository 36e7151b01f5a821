"""`ctpsrl launch`, `ctpsrl lift` and `ctpsrl erase`"""

import json
from typing import Annotated, Any

import typer

from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import plain_console
from ctpsrl_client import types
from ctpsrl_client.flows import given

AgentArgument = Annotated[str, typer.Argument(metavar="AGENT", help="The agent.")]


def launch(
    name: stored_problem.NameArgument,
    agent: AgentArgument,
    traffic: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Such as 10% or 0.1. 0 is shadow mode, and stops it."),
    ] = None,
    default_action: Annotated[
        str | None, typer.Option(metavar="ACTION", help="The baseline of a request that has none.")
    ] = None,
    halt_on_harm: Annotated[
        bool | None, typer.Option(help="Serve the baseline to all once the agent is surely worse.")
    ] = None,
    retire: Annotated[
        list[str] | None, typer.Option(metavar="ACTION", help="Serve it no more. Repeatable.")
    ] = None,
    bring_back: Annotated[
        list[str] | None, typer.Option(metavar="ACTION", help="Serve it again. Repeatable.")
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Create or change an agent, and set its traffic. A new one begins in shadow mode."""
    settings = given(
        traffic=_share(traffic), default_action=default_action, halt_on_harm=halt_on_harm
    )
    with stored_problem.stored_problem(name, url, database) as problem:
        held = next((each for each in problem.agents() if each["name"] == agent), None)
        retired = [*(held["retired"] if held else ()), *(retire or ())]
        if unknown := [each for each in bring_back or () if each not in retired]:
            raise Invalid("unknown_action", f"{unknown[0]!r} is not retired.")
        if retired:
            settings["retired"] = [a for a in dict.fromkeys(retired) if a not in (bring_back or ())]
        first: Any = {} if held else {"traffic": 0}
        info = problem.agent(agent).put(**first | settings)
    console = plain_console()
    console.print(f"{'The' if held else 'The new'} agent {agent!r} {_state(info)}")
    if info["traffic"] < 1 and info["default_action"] is None:
        console.print("A request with no `baseline` is refused, unless you give --default-action.")
    if info["retired"]:
        console.print(f"Retired: {', '.join(map(repr, info['retired']))}.")


def _share(text: str | None) -> float | None:
    if text is None:
        return None
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (1 if number == text.strip() else 100)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        detail = "It is a share from 0 to 1, or a percentage with its sign, such as 10%."
        raise typer.BadParameter(detail, param_hint="--traffic")
    return share


def _state(info: types.AgentInfo) -> str:
    if info["halted"]:
        return "is halted for harm: everyone gets the baseline. To go on, give --no-halt-on-harm."
    if not info["traffic"]:
        return "is in shadow mode: everyone gets the baseline."
    return f"decides {100 * info['traffic']:.6g}% of the traffic."


def lift(
    name: stored_problem.NameArgument,
    agent: AgentArgument,
    as_json: stored_problem.JsonOption = False,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Show an agent's gain over the baseline. It holds however often you look."""
    with stored_problem.stored_problem(name, url, database) as problem:
        found, info = problem.agent(agent).lift(), problem.agent(agent).get()
    if as_json:
        print(json.dumps(found, indent=2))
        return
    console = plain_console()
    console.print(found["statement"], style="bold")
    console.print(f"\nThe agent {agent!r} {_state(info)}")
    if found["estimate"] is not None:
        for title, arm in (
            ("agent", found["arms"]["agent"]),
            ("baseline", found["arms"]["baseline"]),
        ):
            console.print(
                f"The {title}'s mean is {arm['mean']:.4g}, over {arm['episodes']:,} episodes."
            )
        better = " Lower is better." * (found["goal"] == "min")
        console.print(
            f"\nThat is {found['confidence']:.0%} sure at every look.{better} It assumes:"
        )
        for assumption in found["assumptions"]:
            console.print(f"- {assumption['text']}")
    for warning in (*found["warnings"], *info["warnings"]):
        console.print(f"\nWarning: {warning}")


def erase(
    name: stored_problem.NameArgument,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A customer. Repeatable.")
    ] = None,
    episode: Annotated[list[str] | None, typer.Option(metavar="ID", help="Repeatable.")] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Remove customers' or episodes' ids and features from all trails and stored logs, for good."""
    if not (unit or episode):
        raise typer.BadParameter("Give --unit or --episode.")
    with stored_problem.stored_problem(name, url, database) as problem:
        found = problem.erase(units=unit or (), episodes=episode or ())
    plain_console().print(
        f"Erased: {found['decisions']:,} live decisions and {found['lines']:,} logged lines."
    )
