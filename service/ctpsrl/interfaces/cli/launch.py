"""The commands `ctpsrl launch`, `ctpsrl lift` and `ctpsrl erase`."""

from typing import Annotated, Any

import typer

from ctpsrl.domain.agent_settings import MOST_TRAFFIC_WHILE_WATCHED
from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.cli import forecast, guardrail_options, limit_options, stored_problem
from ctpsrl.interfaces.cli.chart_text import show_list
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import for_command_line, plain_console, print_json, warn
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
    guardrail: guardrail_options.Guardrails = None,
    no_guardrail: guardrail_options.NoGuardrails = None,
    retire: Annotated[
        list[str] | None, typer.Option(metavar="ACTION", help="Stop serving an action. Repeatable.")
    ] = None,
    bring_back: Annotated[
        list[str] | None,
        typer.Option(metavar="ACTION", help="Serve it again after --retire. Repeatable."),
    ] = None,
    limit: limit_options.ShareLimit = None,
    limited: limit_options.LimitedActions = None,
    cost_limit: limit_options.CostLimit = None,
    no_limit: limit_options.NoLimit = False,
    only_forecast: forecast.OnlyForecast = False,
    per_day: forecast.PerDay = None,
    baseline: forecast.BaselineAction = None,
    baseline_dataset: forecast.BaselineDataset = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Create or change an agent, and set its traffic. A new one begins in shadow mode."""
    share = None if traffic is None else limit_options.share_in(traffic, "--traffic")
    settings = given(traffic=share, default_action=default_action, halt_on_harm=halt_on_harm)
    settings |= limit_options.limit_setting(limit, limited, cost_limit, no_limit)
    terms = given(per_day=per_day, baseline=baseline, baseline_dataset=baseline_dataset)
    with stored_problem.stored_problem(name, url, database) as problem:
        if only_forecast:
            changes = (
                retire or bring_back or guardrail or no_guardrail or settings.keys() - {"traffic"}
            )
            forecast.only_forecast(problem.agent(agent), share, terms, bool(changes))
            return
        existing = next((each for each in problem.agents() if each["name"] == agent), None)
        retired = [*(existing["retired"] if existing else ()), *(retire or ())]
        if unknown := [each for each in bring_back or () if each not in retired]:
            raise Invalid("unknown_action", f"{unknown[0]!r} is not retired.")
        if retired:
            settings["retired"] = [a for a in dict.fromkeys(retired) if a not in (bring_back or ())]
        if guardrail or no_guardrail:
            settings["guardrails"] = guardrail_options.guardrails_after(
                existing["guardrails"] if existing else {}, guardrail or (), no_guardrail or ()
            )
        first: Any = {} if existing else {"traffic": 0}
        info = problem.agent(agent).put(**first | settings)
    console = plain_console()
    console.print(f"{'The' if existing else 'The new'} agent {agent!r} {_state(info)}")
    if info["traffic"] < 1 and info["default_action"] is None:
        fate = "is refused" if info["traffic"] else "gets the action that was logged most often"
        console.print(f"A request with no baseline {fate}, unless you give --default-action.")
    if info["retired"]:
        console.print(f"Retired: {', '.join(map(repr, info['retired']))}.")
    if guardrails := ", ".join(f"{harm:g} in {m!r}" for m, harm in info["guardrails"].items()):
        effect = "" if info["halt_on_harm"] else " To halt beyond that, give --halt-on-harm."
        console.print(f"The tolerated harm is {guardrails}.{effect}")
    if status := info["limit_status"]:
        console.print(status["statement"])
    if not info["counts"]["decisions"]:
        console.print(f"It has made no decision yet. Its OpenFeature flag is '{name}:{agent}'.")
    if terms or 0 < (share or 0) < 1:
        with stored_problem.stored_problem(name, url, database) as problem:
            forecast.after_launch(problem.agent(agent), terms)


def _state(info: types.AgentInfo) -> str:
    if info["halted_by"] not in (None, "reward"):
        return (
            f"is halted by the guardrail on {info['halted_by']!r}: everyone gets the baseline. To "
            "go on, raise it with --guardrail, or give --no-halt-on-harm."
        )
    if info["halted"]:
        return "is halted for harm: everyone gets the baseline. To go on, give --no-halt-on-harm."
    if not info["traffic"]:
        return "is in shadow mode: everyone gets the baseline."
    traffic = min(info["traffic"], MOST_TRAFFIC_WHILE_WATCHED if info["halt_on_harm"] else 1)
    capped = ", which is the most that --halt-on-harm allows" * (traffic < info["traffic"])
    return f"decides {100 * traffic:.6g}% of the traffic{capped}."


def _about_metric(metric: types.MetricLift) -> str:
    text, arms = metric["statement"], metric["arms"]
    if metric["estimate"] is not None:
        agent, baseline = arms["agent"]["mean"], arms["baseline"]["mean"]
        text += f" Its mean is {agent:.4g} with the agent and {baseline:.4g} with the baseline."
    if metric["tolerated_harm"] is not None and not metric["exceeds_guardrail"]:
        text += f" Its guardrail allows a harm of {metric['tolerated_harm']:g}."
    return text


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
    if found["narrowed_by"]:
        console.print(f"The features narrow the interval by {found['narrowed_by']:.0%}.")
    console.print()
    show_list(console, "Metrics", map(_about_metric, found["metrics"].values()))
    if any(each["estimate"] is not None for each in (found, *found["metrics"].values())):
        better = " A lower reward is better." * (found["goal"] == "min")
        console.print(
            f"Each interval has {found['confidence']:.0%} confidence, however often you check "
            f"it.{better}\n"
        )
        show_list(console, "This assumes", (each["text"] for each in found["assumptions"]))
    for warning in (*found["warnings"], *info["warnings"]):
        warn(console, warning)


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
