"""The options that set a limit on the share of some actions, or on the mean cost."""

from typing import Annotated

import typer

from ctpsrl_client import types

ShareLimit = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="The greatest share that gets a --limited action, as 20%."),
]
LimitedActions = Annotated[
    list[str] | None, typer.Option(metavar="ACTION", help="An action under --limit. Repeatable.")
]
CostLimit = Annotated[
    float | None, typer.Option(metavar="COST", min=0, help="The greatest mean cost of a case.")
]
NoLimit = Annotated[bool, typer.Option("--no-limit", help="Remove the limit.")]


def share_in(text: str, flag: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (1 if number == text.strip() else 100)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        detail = "It is a share from 0 to 1, or a percentage with its sign, such as 10%."
        raise typer.BadParameter(detail, param_hint=flag)
    return float(f"{share:.15g}")


def limit_setting(
    share: str | None, actions: list[str] | None, cost: float | None, is_removed: bool
) -> dict[str, types.Limit | None]:
    """Return the setting `limit`, or nothing if none of the options was given."""
    if (share is not None) + (cost is not None) + is_removed > 1:
        raise typer.BadParameter("Give only one of --limit, --cost-limit and --no-limit.")
    if (share is not None) != bool(actions):
        raise typer.BadParameter("Give --limit and --limited together.")
    if share is not None and actions:
        return {"limit": {"actions": actions, "share": share_in(share, "--limit")}}
    if cost is not None:
        return {"limit": {"cost": cost}}
    return {"limit": None} if is_removed else {}
