"""Each option as the command line and the pages spell it.

Messages name an option in backticks, as Python and HTTP spell it: "give `missing_reward=0`".
"""

import csv
import re
import shlex

from ctpsrl_client import spellings
from ctpsrl_client.messages import Message, render
from ctpsrl_client.spellings import FEATURE_TITLES as FEATURE_TITLES
from ctpsrl_client.spellings import FIELD_TITLES as FIELD_TITLES

CHOICES = {option.lower(): spelling for option, spelling in spellings.CHOICES.items()}
SETTINGS = {
    name: spellings.spelling_of(name)
    for name in (*spellings.OPTIONS, "gamma", "sheet")
    if name not in ("reward", "returns")
}

# Quoted text is the user's own, and is matched only so as to be passed over.
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_OPTION = re.compile(
    rf"{_QUOTED}|(?P<verb>\b[Gg]ive )?`(?P<option>(?P<name>[a-z_]+)(=(?P<value>[^`]*))?)`"
)
_WAYS_TO_WITHDRAW = re.compile(r": on the dashboard's Logs page, or with DELETE \S+(?=\.)")


def for_command_line(message: str) -> str:
    if isinstance(message, Message):
        return render(message, "command")
    return _OPTION.sub(_as_flag, message)


def for_page(message: str) -> str:
    if isinstance(message, Message):
        return render(message, "page")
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
