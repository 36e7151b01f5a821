"""Each option as the command line and the pages spell it.

Messages name an option in backticks, as Python and HTTP spell it: "give `missing_reward=0`".
"""

import csv
import re
import shlex
from typing import NamedTuple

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
    "propensity": "Propensity",
}
# By the type that each states.
FEATURE_TITLES = {"": "Feature", "number": "Feature: number", "category": "Feature: category"}


class Spelling(NamedTuple):
    flag: str
    # The words beside a page's control.
    label: str


# Options that are ticked or picked, and so take no value of the user's.
CHOICES = {
    "goal=min": Spelling("--minimize", "Lower is better"),
    "goal=max": Spelling("--maximize", "Higher is better"),
    "confounded=false": Spelling("--unconfounded", "Unconfounded"),
    "confounded=true": Spelling("--confounded", "Confounded"),
    "last_row=terminated": Spelling("--last-row terminated", "Episodes end at their last line"),
    "empty_labels=skip": Spelling("--skip-empty-labels", "Skip lines with an empty label"),
    "sequential=true": Spelling("--sequential", "Repeated looks"),
    "add_labels": Spelling("--add-labels", "Add labels that the problem lacks"),
    "allow_similar_labels": Spelling("--allow-similar-labels", "Keep labels that look alike apart"),
    "reward=min..max": Spelling("--reward-range MIN MAX", "Any amount in a range"),
    "returns=min..max": Spelling("--returns MIN MAX", "What a whole episode can return"),
    "map=episode:": Spelling("--map episode:", "Every line stands alone"),
    "map=reward_sum:": Spelling("--map reward_sum:", "A reward beside a count is no total"),
}
SETTINGS = {
    "dataset": Spelling("--dataset", "Dataset"),
    "gamma": Spelling("--gamma", "Gamma"),
    "missing_reward": Spelling("--missing-reward", "An empty reward means"),
    "rewards": Spelling("--rewards", "Rewards in a second file"),
    "charset": Spelling("--charset", "Encoding"),
    "sheet": Spelling("--sheet", "Sheet"),
    "header_line": Spelling("--header-line", "Line of the column names"),
    "horizon": Spelling("--horizon", "Horizon"),
    "available": Spelling("--available", "Available actions"),
    "map": Spelling("--map", "Read as"),
    "features": Spelling("--features", "Feature"),
}

# Quoted text is the user's own, and is matched only so as to be passed over.
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_OPTION = re.compile(
    rf"{_QUOTED}|(?P<verb>\b[Gg]ive )?`(?P<option>(?P<name>[a-z_]+)(=(?P<value>[^`]*))?)`"
)
_WAYS_TO_WITHDRAW = re.compile(r": on the dashboard's Logs page, or with DELETE \S+(?=\.)")


def for_command_line(message: str) -> str:
    return _OPTION.sub(_as_flag, message)


def for_page(message: str) -> str:
    return _OPTION.sub(_as_control, _WAYS_TO_WITHDRAW.sub("", message))


def _as_flag(found: re.Match[str]) -> str:
    if choice := CHOICES.get((found["option"] or "").lower()):
        return (found["verb"] or "") + choice.flag
    if setting := SETTINGS.get(found["name"]):
        return (found["verb"] or "") + shlex.join(filter(None, [setting.flag, found["value"]]))
    return found[0]


def _as_control(found: re.Match[str]) -> str:
    if not found["option"] or not (words := _control(found["name"], found["value"])):
        return found[0]
    verb, control = words
    if not found["verb"]:
        return control
    return f"{verb.capitalize() if found['verb'].istitle() else verb} {control}"


def _control(name: str, value: str | None) -> tuple[str, str] | None:
    """What one does on a page, and to what."""
    if choice := CHOICES.get(name if value is None else f"{name}={value.lower()}"):
        return "choose", f"“{choice.label}”"
    if name == "features" and value:
        column, colon, kind = next(csv.reader([value]))[0].rpartition(":")
        if not colon:
            return "choose", f"“{FEATURE_TITLES['']}” for some columns"
        target = "it" if column == "COLUMN" else repr(column)
        return "choose", f"“{FEATURE_TITLES.get(kind, kind)}” for {target}"
    if name == "map" and value:
        field, _, column = value.partition(":")
        title = FIELD_TITLES.get(field, "Read as")
        if not column:
            return "choose", f"“Ignore” in place of “{title}”"
        if "COLUMN" in column:
            return "choose", f"“{title}” for {'both columns' if ',' in column else 'a column'}"
        columns = next(csv.reader([column]))
        return "choose", f"“{title}” for {' and '.join(map(repr, columns))}"
    if name not in SETTINGS:
        return ("choose", f"“{FIELD_TITLES[name]}”") if name in FIELD_TITLES else None
    if value is None or value.isupper():
        return "fill in", f"“{SETTINGS[name].label}”"
    return "enter", f"{value} under “{SETTINGS[name].label}”"
