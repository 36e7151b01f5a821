"""Each option as the command line and the pages spell it.

Messages name an option in backticks, as Python and HTTP spell it: "give `missing_reward=0`".
"""

import re
import shlex
from collections.abc import Callable

from ctpsrl.logs.options import Field

FIELD_TITLES = {
    "observation": "Observation",
    "action": "Action",
    "reward": "Reward",
    "episode": "Episode",
    "step": "Step",
    "time": "Time",
    "next_observation": "Next observation",
    "terminated": "Terminated",
    "truncated": "Truncated",
    "count": "Count of such lines",
    "reward_sum": "Total of rewards",
    "dataset": "Dataset",
    "episode_position": "Position in episode",
}

# An option that a face sets with no value: its flag, and its words on a page.
_SWITCHES = {
    "goal=min": ("--minimize", "Lower is better"),
    "goal=max": ("--maximize", "Higher is better"),
    "confounded=false": ("--unconfounded", "Unconfounded"),
    "confounded=true": ("--confounded", "Confounded"),
    "last_row=terminated": ("--last-row terminated", "An episode’s last line is its end"),  # noqa: RUF001
    "empty_labels=skip": ("--skip-empty-labels", "Skip lines with an empty observation or action"),
    "add_labels": ("--add-labels", "Add labels that the problem lacks"),
    "allow_similar_labels": ("--allow-similar-labels", "Keep labels that look alike apart"),
}
# An option that takes a value: its flag, and its field on a page.
_SETTINGS = {
    "dataset": ("--dataset", "Dataset"),
    "missing_reward": ("--missing-reward", "An empty reward means"),
    "rewards": ("--rewards", "Rewards in a second file"),
    "charset": ("--charset", "Encoding"),
    "sheet": ("--sheet", "Sheet"),
    "horizon": ("--horizon", "Horizon"),
    "reward": ("--reward-range", "Any amount in a range"),
    "map": ("--map", "Read as"),
}
# Quoted text is the user's own, and is matched only so as to be passed over.
_OPTION = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)|`(?P<name>[a-z_]+)(=(?P<value>[^`]*))?`"""
)


def for_command_line(message: str) -> str:
    return _reworded(message, _flag)


def for_page(message: str) -> str:
    return _reworded(message, _control)


def _reworded(message: str, spell: Callable[[str, str | None], str | None]) -> str:
    return _OPTION.sub(lambda m: (m["name"] and spell(m["name"], m["value"])) or m[0], message)


def _switch(name: str, value: str | None) -> tuple[str, str] | None:
    return _SWITCHES.get(name if value is None else f"{name}={value.lower()}")


def _flag(name: str, value: str | None) -> str | None:
    if switch := _switch(name, value):
        return switch[0]
    if name not in _SETTINGS:
        return None
    words = [] if value is None else value.split("..") if name == "reward" else [value]
    return shlex.join([_SETTINGS[name][0], *words])


def _control(name: str, value: str | None) -> str | None:
    if switch := _switch(name, value):
        return f"the choice “{switch[1]}”"
    if name == "map" and value:
        field, _, column = value.partition(":")
        if not column:
            return f"“Ignore” for the column read as “{FIELD_TITLES.get(field, field)}”"
        subject = "its column" if column.isupper() and "COLUMN" in column else repr(column)
        return f"“{FIELD_TITLES.get(field, field)}” as the field of {subject}"
    if name not in _SETTINGS:
        return f"“{FIELD_TITLES[name]}”" if name in tuple(Field) else None
    is_placeholder = value is None or value.isupper()
    return f"{'a value' if is_placeholder else value} under “{_SETTINGS[name][1]}”"
