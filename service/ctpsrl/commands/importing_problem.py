"""The problem that an import goes into: the stored one, or one proposed from the files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import typer
from rich.console import Console
from rich.table import Table

from ctpsrl import limits
from ctpsrl.commands.importing_files import naming
from ctpsrl.errors import Conflict, Invalid
from ctpsrl.logs import extend_problem, propose_problem
from ctpsrl.logs.faults import listed
from ctpsrl.logs.importing.local import LocalLog
from ctpsrl.logs.importing.proposal import look_alikes
from ctpsrl.problem import REWARD_TOLERANCE, Definition, Labels, Reward
from ctpsrl_client.types import Declaration, ProblemInfo


@dataclass(frozen=True)
class Stated:
    """What the user said, in place of a proposal."""

    horizon: int | None
    reward: Reward | None


def stated_reward(ends: tuple[float, float] | None, values: str | None) -> Reward | None:
    if ends and values is not None:
        raise typer.BadParameter("Give either --reward-range or --reward-values, not both.")
    if ends:
        if not (all(map(_is_reward, ends)) and ends[1] - ends[0] > 2 * REWARD_TOLERANCE):
            detail = f"MIN must be below MAX, and both within ±{limits.REWARD_MAGNITUDE:g}."
            raise typer.BadParameter(detail, param_hint="--reward-range")
        return Reward(ends, is_range=True)
    if values is None:
        return None
    try:
        numbers = [float(value) for value in values.split(",")]
    except ValueError:
        numbers = [math.nan]
    # A repeat is what a decimal comma looks like: 0,0,5,1.
    if not all(map(_is_reward, numbers)) or len(set(numbers)) < len(numbers):
        detail = "List different numbers with commas between them, as in 0,0.5,1."
        raise typer.BadParameter(detail, param_hint="--reward-values")
    remedy = "Give --reward-range instead."
    limits.require_within("The number of reward values", len(numbers), limits.REWARD_VALUES, remedy)
    return Reward(tuple(sorted(numbers)))


def _is_reward(number: float) -> bool:
    return abs(number) <= limits.REWARD_MAGNITUDE


def proposed(logs: Sequence[LocalLog], horizon: int | None, reward: Reward | None) -> Definition:
    return propose_problem(
        [(log.table, log.options) for log in logs],
        horizon=horizon,
        reward=reward,
        about=lambda index: naming(logs[index].given),
    )


def stored(info: ProblemInfo, stated: Stated) -> Definition:
    ends = info["reward"]
    reward = (
        Reward(tuple(ends["values"]))
        if ends.get("values")
        else Reward((ends["min"], ends["max"]), is_range=True)
    )
    if stated.horizon not in (None, info["horizon"]) or stated.reward not in (None, reward):
        raise Conflict(
            "problem_differs",
            f"The problem {info['name']!r} has horizon {info['horizon']} and a reward that is "
            f"{reward}, and neither can change. Leave those options out, or name a new problem.",
        )
    return Definition(
        Labels(info["observations"]), Labels(info["actions"]), info["horizon"], reward
    )


def with_labels_of(logs: Sequence[LocalLog], problem: Definition) -> Definition:
    tables = [(log.table, log.options) for log in logs]
    return extend_problem(problem, tables, about=lambda index: naming(logs[index].given))


def refuse_look_alikes(before: Definition | None, after: Definition) -> None:
    """A label can never be removed, and an agent would serve a mistyped action."""
    known = (len(before.observations), len(before.actions)) if before else (0, 0)
    groups = [*look_alikes(after.observations, known[0]), *look_alikes(after.actions, known[1])]
    if groups:
        shown = "; ".join(map(listed, groups[:5])) + "; and more" * (len(groups) > 5)
        raise Invalid(
            "similar_labels",
            f"These labels look alike and would be kept apart: {shown}. Spell each one way, or "
            "give --allow-similar-labels if they do differ.",
        )


def declaration(problem: Definition) -> Declaration:
    reward = problem.reward
    ends = {"min": reward.low, "max": reward.high}
    return {
        "observations": problem.observations,
        "actions": problem.actions,
        "horizon": problem.horizon,
        "reward": ends if reward.is_range else {"values": reward.values},
    }


def show_proposal(console: Console, name: str, problem: Definition, stated: Stated) -> None:
    console.print(f"There is no problem {name!r} yet. The logs suggest this one:\n")
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for title, labels in (("Observations", problem.observations), ("Actions", problem.actions)):
        table.add_row(f"  {title}", f"{len(labels):,}: {listed(labels)}")
    table.add_row("  Horizon", str(problem.horizon))
    table.add_row("  Reward", str(problem.reward))
    console.print(table)
    assumption = (
        "The reward range is an assumption that the bounds rest on: they allow an action that was "
        f"not taken to have earned from {problem.reward.low:.15g} to {problem.reward.high:.15g}, "
        "and nothing beyond."
    )
    if stated.reward is None:
        assumption += (
            " This is only what the logs happen to show, and it cannot change later. If rewards "
            "can go further, give --reward-range MIN MAX."
        )
    console.print(f"\n{assumption}\n")
    if len(problem.observations) == 1:
        console.print(
            "With one observation, all cases are treated alike. To tell them apart, "
            "give --map observation:COLUMN now: stored lines cannot be split later.\n"
        )


def show_new_labels(console: Console, before: Definition, after: Definition) -> None:
    for kind, old, new in (
        ("observations", before.observations, after.observations),
        ("actions", before.actions, after.actions),
    ):
        if added := new[len(old) :]:
            console.print(f"New {kind}: {listed(added)}.")
