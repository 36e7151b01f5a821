"""Read a condition on a problem's features and observations. Nothing in it is ever executed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise, product

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.domain.problem import ProblemSpec, folded
from ctpsrl.inference.segments.grammar import Joined, RuleSyntaxError, Test, Tests, flipped, parse
from ctpsrl.inference.segments.rules import Among, Between, Condition, format_value
from ctpsrl.inference.targeting.cases import OBSERVATION, Clause, merged
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl_client.identity import identity

Alternatives = list[tuple[Clause, ...]]
"""A condition holds if all the clauses of one of its alternatives do."""

_CHARACTERS_SHOWN, _NAMES_LISTED = 40, 12
_FLAGS = {"true": 1.0, "false": 0.0}
_NO_NUMBER = Between(math.inf, -math.inf)


def shown(text: str) -> str:
    return repr(text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "…")


def _invalid(detail: str) -> Invalid:
    return Invalid("invalid_rule", detail)


@dataclass(frozen=True)
class ConditionReader:
    """Reads conditions, and raises `Invalid` with the cause if one makes no sense.

    Attributes:
        category: Returns the stored form of a feature's category, or refuses it.
        observation_column: The user's own name for the observation.
    """

    problem: ProblemSpec
    category: Callable[[str, str], str] = lambda _, text: identity(text)
    observation_column: str = OBSERVATION

    def read(self, text: str) -> Alternatives:
        """Read a condition, an observation's label, or both in the form `label: condition`."""
        readings, refusals = list[Alternatives](), []
        for labels, rest in self._splits(text):
            try:
                found = [()] if rest is None else self._alternatives(self._parse(rest))
                readings.append([merged([*labels, *each]) for each in found])
            except Invalid as refusal:
                refusals.append(refusal)
        if not readings:
            raise refusals[0]
        if any(each != readings[0] for each in readings):
            raise _invalid(
                "It is unclear how much of this is an observation's label. Write a label as "
                '`observation = "LABEL"`, or put a condition in parentheses.'
            )
        return readings[0]

    def _splits(self, text: str) -> Iterator[tuple[list[Clause], str | None]]:
        """Yield the ways to take a label from the start. Labels are written without quotes."""
        labels, start = self.problem.observations, text[: 2 * limits.LABEL_LENGTH]
        for end in (*(at for at, each in enumerate(start) if each == ":"), len(text)):
            if (index := labels.find(text[:end])) is not None:
                own = Clause(OBSERVATION, Among(frozenset([labels[index]])))
                yield [own], text[end + 1 :] if end < len(text) else None
        yield [], text

    def _parse(self, text: str) -> Tests | Joined:
        try:
            return parse(text)
        except RuleSyntaxError as error:
            rest = text[error.position :].strip()
            hint = "Put a name or a category in quotes if it has spaces or punctuation."
            if rest.startswith(":"):
                hint = f"Only an observation, such as {self.problem.observations[0]!r}, may stand "
                hint += "before a colon."
            elif rest[:1] == "," and rest[1:2].isdigit():
                hint = "Write a number with a decimal point, and with no separator of thousands."
            elif text[: error.position].lower().split()[-1:] == ["not"]:
                hint = "In place of 'not', use the opposite comparison, such as != or 'not in'."
            where = f"At {shown(rest)}" if rest else "At the end"
            hint = f" {hint}" * bool(rest and rest[0] != "(")
            raise _invalid(f"{where}, there should be {error.expected}.{hint}") from None

    def _alternatives(self, node: Tests | Joined) -> Alternatives:
        if isinstance(node, Tests):
            tests = [self._oriented(each) for each in node.tests]
            each = product(*map(self._conditions, tests))
            found = [reduce(lambda a, b: a & b, own) for own in each]  # type: ignore[operator]
            if node.or_missing:
                found = [replace(own, missing=True) for own in found]
            return [(Clause(tests[0].subject, own),) for own in found]
        parts = [self._alternatives(part) for part in node.parts]
        size = math.prod(map(len, parts)) if node.joint == "and" else sum(map(len, parts))
        if size > limits.RULES:
            raise OverLimit(f"It has more than {limits.RULES} alternatives. Use 'in' for a list.")
        if node.joint == "or":
            return [each for part in parts for each in part]
        return [merged(clause for own in each for clause in own) for each in product(*parts)]

    def _find(self, name: str) -> str | None:
        names = self.problem.feature_names
        if name in names:
            return name
        known = {folded(self.observation_column): OBSERVATION, OBSERVATION: OBSERVATION}
        return (known | {folded(each): each for each in names}).get(folded(name))

    def _oriented(self, test: Test) -> Test:
        """Return the test with a column's own name as its subject."""
        if column := self._find(test.subject):
            return replace(test, subject=column)
        name = test.subject
        if len(test.values) == 1 and "in" not in test.operator:
            if column := self._find(test.values[0]):
                return Test(column, flipped(test.operator), (test.subject,))
            name = name if _number(name) is None else test.values[0]
        names = [*self.problem.feature_names, *[OBSERVATION] * (len(self.problem.observations) > 1)]
        known = ", ".join(map(repr, names[:_NAMES_LISTED])) + ", ..." * bool(names[_NAMES_LISTED:])
        remedy = f"A rule can use {known}." if names else "It has no features."
        raise Invalid("unknown_feature", f"The problem has no feature {shown(name)}. {remedy}")

    def _conditions(self, test: Test) -> list[Condition]:
        """Return conditions on one column, of which one must hold."""
        name, operator = test.subject, test.operator
        is_number = dict(self.problem.features).get(name) == "number"
        if operator == "other":
            raise _invalid(
                "What 'is any other' means depends on the groups beside it. List those instead, "
                f"as in `{format_value(name)} not in (A, B)`."
            )
        if operator == "missing":
            return [replace(_NO_NUMBER if is_number else Among(frozenset()), missing=True)]
        if operator == "known":
            return [Between() if is_number else Among(frozenset(), negated=True)]
        if is_number:
            return [*_intervals(operator, sorted({_require_number(name, v) for v in test.values}))]
        if flipped(operator) != operator:
            raise _invalid(
                f"{name!r} holds categories, which have no order, so {operator} does not apply. "
                "Use =, !=, 'in' or 'not in'."
            )
        values = frozenset(self._category(name, text) for text in test.values)
        return [Among(values, negated=operator in ("!=", "not in"))]

    def _category(self, name: str, text: str) -> str:
        if name != OBSERVATION:
            return self.category(name, text)
        labels = self.problem.observations
        if (index := labels.find(text)) is None:
            detail = f"There is no observation {shown(text)}. The labels are {listed(labels)}."
            raise Invalid("unknown_observation", detail)
        return labels[index]


def _number(text: str) -> float | None:
    try:
        number = float(_FLAGS.get(text.lower(), text))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _require_number(name: str, text: str) -> float:
    if (number := _number(text)) is None:
        raise _invalid(
            f"{name!r} holds numbers, and {shown(text)} is not a finite number. Write a number "
            f"without a unit, or `{format_value(name)} is missing`."
        )
    return number


def _intervals(operator: str, numbers: list[float]) -> list[Between]:
    """Write a comparison as half-open intervals: x > a exactly if x >= the next float after a."""
    points = [Between(each, math.nextafter(each, math.inf)) for each in numbers]
    if operator in ("=", "in"):
        return [*points]
    if operator in ("!=", "not in"):
        ends = pairwise([Between(high=-math.inf), *points, Between(low=math.inf)])
        return [Between(before.high, after.low) for before, after in ends]
    cut = points[0].low if operator in ("<", ">=") else points[0].high
    return [Between(high=cut) if "<" in operator else Between(low=cut)]
