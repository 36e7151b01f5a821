"""The canonical form of ids, labels and categories, for files, tables and live calls alike.

One value has many spellings, depending on the type and the program that it passed through. Two
texts name the same thing exactly when `identity` gives the same result for both.
"""

import re
import unicodedata
from datetime import UTC, datetime, time
from decimal import Decimal

from ctpsrl_client.fields import MISSING_NAMES

# A spreadsheet reads a cell that starts with one of these as a formula, unless `'` comes first.
FORMULA_SIGN = "[=+@\uff1d\uff0b\uff0d\uff20-]"
FORMULA_START = f"(?:{FORMULA_SIGN}|[\t\r])"
# Read with another separator, a CSV file's quotes count for nothing, and a cell can start here too.
INNER_CELL_START = '[;\t\r\n][\\s"]*'
# From this number on, a float cannot hold every whole number.
LARGEST_EXACT = 2**53

# These patterns also run in RE2. An exponent needs a point or a sign, as `12e3` may be hexadecimal.
UUID = "-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12))
_CLOCK = r"[0-9][0-9]?:[0-9][0-9](?::[0-9][0-9](?:\.[0-9]+)?)?"
_FORMS = {
    "decimal": r"-?[0-9]+\.0+",
    "exponential": r"-?[0-9](?:\.[0-9]+[eE]\+?|[eE]\+)[0-9][0-9]?|0E-[0-9][0-9]?",
    "uuid": rf"{UUID}|\{{{UUID}\}}",
    "boolean": "True|TRUE|False|FALSE",
    "timestamp": rf"[0-9]{{4}}-[0-9][0-9]-[0-9][0-9][ T]{_CLOCK}(?:Z| UTC| ?[+-][0-9:]{{2,5}})?",
    "duration": rf"-?[0-9]+ days?,? \+?{_CLOCK}",
}
RESPELLED = "|".join(_FORMS.values())
"""A pattern for the printable ASCII texts, without `|` or `'`, that may have another form."""

_FORM = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _FORMS.items()))
_GUARDED_FORMULA = re.compile(rf"^'\s*(?={FORMULA_START})|({INNER_CELL_START})'(?={FORMULA_START})")
_FRACTION = re.compile(r"\.[0-9]+")

# What applications send as the id of a visitor who is not signed in.
NO_UNIT = frozenset(
    {*MISSING_NAMES, "AnonymousUser", "[object Object]", "00000000-0000-0000-0000-000000000000"}
    | {
        spell(word)
        for word in ("anonymous", "anon", "guest", "unknown", "undefined", "null", "none", "nil")
        for spell in (str.lower, str.title, str.upper)
    }
)
_LONGEST_BOOLEAN = len("false")
_TRUTH_VALUES = dict.fromkeys(("yes", "y", "1"), "true") | dict.fromkeys(("no", "n", "0"), "false")


def identity(text: str) -> str:
    """Return the canonical form of an id, a label or a category.

    Outer spaces go, and so does the `'` that an export puts before a formula. Accents are composed.
    `1001.0` and `1.001e+03` become `1001`. UUIDs and booleans are in lower case, a time with a zone
    is in UTC, and a duration is in seconds. Each part of a text that is joined with `|` is treated
    in this way. Leading zeros, and letter case elsewhere, still matter.
    """
    if len(text) > _LONGEST_BOOLEAN and text.isalnum() and text.isascii():
        return text
    if "|" in text:
        return "|".join(map(identity, text.split("|")))
    text = unicodedata.normalize("NFC", text.strip())
    if "'" in text:
        text = _GUARDED_FORMULA.sub(r"\1", text)
    if not (form := _FORM.fullmatch(text)):
        return text
    match form.lastgroup:
        case "decimal":
            whole = text.partition(".")[0]
            return "0" if whole == "-0" else whole
        case "exponential":
            number = Decimal(text)
            return str(int(number)) if abs(number) < LARGEST_EXACT and number % 1 == 0 else text
        case "timestamp":
            return _timestamp(text)
        case "duration":
            return _seconds(text)
    return text.strip("{}").lower()


def _timestamp(text: str) -> str:
    # Python's times have no nanoseconds, so the fraction is kept as text.
    fraction = "".join(_FRACTION.findall(text)).rstrip("0").rstrip(".")
    try:
        moment = datetime.fromisoformat(_FRACTION.sub("", text).replace(" UTC", "Z"))
        if moment.tzinfo:
            return f"{moment.astimezone(UTC).replace(tzinfo=None)}{fraction}+00"
    except (ValueError, OverflowError):
        return text
    # pandas writes only the dates of a column of midnights.
    return str(moment.date()) if moment.time() == time() and not fraction else f"{moment}{fraction}"


def _seconds(text: str) -> str:
    days, _, clock = text.split()
    units = zip((86_400, 3600, 60, 1), (days, *clock.split(":")), strict=False)
    return identity(str(float(sum(seconds * Decimal(number) for seconds, number in units))))


def likeness(category: str) -> str:
    """Return a key that is shared by spellings which usually, but not always, mean the same.

    These are `US` and `us`, and `Yes`, `true` and `1`.
    """
    folded = identity(category).casefold()
    return _TRUTH_VALUES.get(folded, folded)
