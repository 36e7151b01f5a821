"""The commands `ctpsrl launch`, `ctpsrl lift` and `ctpsrl erase`."""

from typing import Annotated, Any

import typer

from ctpsrl.domain.agent_settings import MOST_TRAFFIC_WHILE_WATCHED
from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import for_command_line, plain_console, print_json
from ctpsrl_client import types
from ctpsrl_client.flows import given

AgentArgument = Annotated[str, typer.Argument(metavar="AGENT", help="The agent.")]


def launch(
    name: stored_problem.NameArgument,
    agent: AgentArgument,
    traffic: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="The agent's share, as 10% or 0.1. 0 is shadow mode."),
    ] = None,
    default_action: Annotated[
        str | None, typer.Option(metavar="ACTION", help="The baseline for requests without one.")
    ] = None,
    halt_on_harm: Annotated[
        bool | None, typer.Option(help="Serve only the baseline once the lift shows harm.")
    ] = None,
    retire: Annotated[
        list[str] | None, typer.Option(metavar="ACTION", help="Stop serving an action. Repeatable.")
    ] = None,
    bring_back: Annotated[
        list[str] | None,
        typer.Option(metavar="ACTION", help="Serve it again after --retire. Repeatable."),
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Create or change an agent, and set its traffic. A new one begins in shadow mode."""
    settings = given(
        traffic=_share(traffic), default_action=default_action, halt_on_harm=halt_on_harm
    )
    with stored_problem.stored_problem(name, url, database) as problem:
        existing = next((each for each in problem.agents() if each["name"] == agent), None)
        retired = [*(existing["retired"] if existing else ()), *(retire or ())]
        if unknown := [each for each in bring_back or () if each not in retired]:
            raise Invalid("unknown_action", f"{unknown[0]!r} is not retired.")
        if retired:
            settings["retired"] = [a for a in dict.fromkeys(retired) if a not in (bring_back or ())]
        first: Any = {} if existing else {"traffic": 0}
        info = problem.agent(agent).put(**first | settings)
    console = plain_console()
    console.print(f"{'The' if existing else 'The new'} agent {agent!r} {_state(info)}")
    if info["traffic"] < 1 and info["default_action"] is None:
        fate = "is refused" if info["traffic"] else "gets the action that was logged most often"
        console.print(f"A request with no baseline {fate}, unless you give --default-action.")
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
    traffic = min(info["traffic"], MOST_TRAFFIC_WHILE_WATCHED if info["halt_on_harm"] else 1)
    return f"decides {100 * traffic:.6g}% of the traffic."


def lift(
    name: stored_problem.NameArgument,
    agent: AgentArgument,
    as_json: stored_problem.JsonOption = False,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Show an agent's gain over the baseline, with an interval that is valid at any time."""
    with stored_problem.stored_problem(name, url, database) as problem:
        found, info = problem.agent(agent).lift(), problem.agent(agent).get()
    if as_json:
        print_json(found)
        return
    console = plain_console()
    console.print(for_command_line(found["statement"]), style="bold")
    console.print(f"\nThe agent {agent!r} {_state(info)}")
    if found["estimate"] is not None:
        for title in ("agent", "baseline"):
            mean, episodes = found["arms"][title]["mean"], found["arms"][title]["episodes"]
            net = " net of costs" * found["is_net"]
            console.print(f"The {title}'s mean{net} is {mean:.4g}, over {episodes:,} episodes.")
        better = " Lower is better." * (found["goal"] == "min")
        console.print(
            f"\nThat is {found['confidence']:.0%} sure at every look.{better} It assumes:"
        )
        for assumption in found["assumptions"]:
            console.print(f"- {for_command_line(assumption['text'])}")
    for warning in (*found["warnings"], *info["warnings"]):
        console.print(f"\nWarning: {for_command_line(warning)}")


def erase(
    name: stored_problem.NameArgument,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A customer's id. Repeatable.")
    ] = None,
    episode: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="An episode's id. Repeatable.")
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Permanently remove customers' or episodes' ids and features from decisions and logs."""
    if not (unit or episode):
        raise typer.BadParameter("Give --unit or --episode.")
    with stored_problem.stored_problem(name, url, database) as problem:
        found = problem.erase(units=unit or (), episodes=episode or ())
    plain_console().print(
        f"Erased: {found['decisions']:,} live decisions and {found['lines']:,} logged rows."
    )
