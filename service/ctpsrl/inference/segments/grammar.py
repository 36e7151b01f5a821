"""The syntax of conditions, such as `age >= 40 and city in (Rome, "New York")`.

It accepts all that `rules.py` writes, and the usual spellings of SQL and Python. A keyword is one
only where no name or value can stand, so a state may be called OR.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from ctpsrl.inference.segments.rules import PLAIN_CHARACTER

if TYPE_CHECKING:
    from pyparsing import ParserElement

_OPERATORS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
# Word processors replace straight quotes with curly ones.
_CURLY = r"\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.|'')*'|`[^`]*`|""" + _CURLY


@dataclass(frozen=True)
class Test:
    """One of `<`, `<=`, `>`, `>=`, `=`, `!=`, `in`, `not in`, `missing`, `known` and `other`.

    The `subject` is a name or, in a reversed comparison such as `40 <= age`, a value.
    """

    subject: str
    operator: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tests:
    """Tests of one column that must all hold, unless `or_missing` is set and it has no value."""

    tests: tuple[Test, ...]
    or_missing: bool


@dataclass(frozen=True)
class Joined:
    joint: Literal["and", "or"]
    parts: tuple["Tests | Joined", ...]


class RuleSyntaxError(ValueError):
    """The text cannot be read from its character at `position`, where `expected` should stand."""

    def __init__(self, position: int, expected: str) -> None:
        super().__init__(position, expected)
        self.position, self.expected = position, expected


def parse(text: str) -> Tests | Joined:
    """Return a condition's syntax tree, or raise `RuleSyntaxError`."""
    from pyparsing import ParseBaseException

    try:
        tree: Tests | Joined = _grammar().parse_string(text)[0]
    except ParseBaseException as error:
        raise RuleSyntaxError(error.loc, error.msg.removeprefix("Expected ")) from None
    except RecursionError:
        raise RuleSyntaxError(0, "a condition with fewer nested parentheses") from None
    return tree


def _unquoted(text: str) -> str:
    if text[0] == '"':
        with suppress(ValueError):
            return str(json.loads(text))
    inside = text[1:-1]
    return inside.replace("\\'", "'").replace("''", "'") if text[0] == "'" else inside


_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def flipped(operator: str) -> str:
    """Return the operator that means the same when its two sides change places."""
    return _FLIPPED.get(operator, operator)


def _tests(subject: str, operator: str, *rest: Any) -> Tests:
    *values, or_missing = rest
    if operator == "between":
        tests = [Test(subject, ">=", (values[0],)), Test(subject, "<=", (values[1],))]
    elif operator in ("in", "not in") or len(values) < 2:
        tests = [Test(subject, operator, tuple(values))]
    else:
        name, second, high = values
        tests = [Test(name, flipped(operator), (subject,)), Test(name, second, (high,))]
    return Tests(tuple(tests), or_missing)


@cache
def _grammar() -> "ParserElement":
    # Importing this takes a twentieth of a second, which most commands need not spend.
    import pyparsing as pp

    def giving(element: pp.ParserElement, make: Callable[..., object]) -> pp.ParserElement:
        return element.add_parse_action(lambda _text, _at, tokens: [make(*tokens)])

    def word(pattern: str, meaning: object = None) -> pp.ParserElement:
        found = pp.Regex(f"(?i:{pattern})(?!{PLAIN_CHARACTER})")
        return found.suppress() if meaning is None else giving(found, lambda _: meaning)

    def operator(pattern: str) -> pp.ParserElement:
        return giving(pp.Regex(pattern), lambda text: _OPERATORS.get(text, text))

    def joined(joint: Literal["and", "or"], sign: str, part: pp.ParserElement) -> pp.ParserElement:
        parts = part + pp.ZeroOrMore((word(joint) | pp.Regex(sign).suppress()) - part)
        return giving(parts, lambda *each: Joined(joint, each) if each[1:] else each[0])

    text = giving(pp.Regex(_QUOTED), _unquoted) | pp.Regex(f"{PLAIN_CHARACTER}+")
    value = text.copy().set_name("a number or a category")
    order, equality = operator("<=|>=|<(?!>)|>|≤|≥"), operator("==?|!=|<>|≠")
    closing = pp.Regex(r"[)\]]").set_name("a comma or a closing parenthesis").suppress()
    opening = pp.Regex(r"[(\[]").set_name("a list in parentheses").suppress()
    values = opening - value - pp.ZeroOrMore(pp.Suppress(",") - value) - closing
    predicate = (
        (order - value - pp.Opt(order - value))
        | (equality - value)
        | ((word("in", "in") | word(r"not\s+in", "not in")) - values)
        | (word("between", "between") - value - word("and").set_name("'and'") - value)
        | word(r"is\s+(missing|null|not\s+known)", "missing")
        | word(r"is\s+(known|not\s+missing|not\s+null)", "known")
        | word(r"is\s+any\s+other", "other")
        | ((word(r"is\s+not", "!=") | word("is", "=")) - value)
    ).set_name("a comparison such as >=, =, !=, 'in' or 'is missing'")
    # What follows tells `or missing` from a test of a feature that is called Missing.
    continues = order | equality | word(r"in|not|is|between")
    or_missing = pp.Opt(word(r"or\s+missing", True) + ~continues, default=False)
    subject = pp.Opt(pp.Regex(r"the\s+(?=observation\s)").suppress()) + text
    condition = pp.Forward()
    bracketed = pp.Suppress("(") - condition - pp.Suppress(")").set_name("a closing parenthesis")
    atom = bracketed | giving(subject - predicate - or_missing, _tests)
    condition <<= joined("or", r"\|\|?", joined("and", "&&?", atom.set_name("a feature's name")))
    whole = condition - pp.StringEnd().set_name("'and', 'or' or the end")
    return whole.parse_with_tabs().streamline()
