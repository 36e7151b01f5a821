"""Collect the invalid values of a whole log, so that one error can report them all."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid, Refusal
from ctpsrl_client.messages import join

LINES_KEPT = 5
VALUES_KEPT = 100
VALUES_IN_DETAIL = 5
CHARACTERS_SHOWN = 60
# This character separates joined columns until each is trimmed. No label may contain it.
JOINT = "\x1f"


def shown(text: str) -> str:
    """Quote a user's text for a message, shortened and with invisible characters escaped."""
    return repr(text if len(text) <= CHARACTERS_SHOWN else text[:CHARACTERS_SHOWN] + "…")


def shown_file(name: str) -> str:
    """Quote a file name for a message. A long one keeps its end, where Spark's names differ."""
    limit = 2 * CHARACTERS_SHOWN
    return repr(name if len(name) <= limit else "…" + name[-limit:])


def listed(texts: Collection[str], most: int = 12) -> str:
    """Quote the first `most` texts for a message, and count the rest."""
    first = ", ".join(shown(text) for text, _ in zip(texts, range(most), strict=False))
    return first if len(texts) <= most else f"{first} and {len(texts) - most:,} more"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def malformed(why: str, line: int | None = None, value: str | None = None) -> Invalid:
    """Return the error for a file that cannot be read as a table at all."""
    if line is None:
        return Invalid("malformed_log", why)
    value = value and value[: 2 * CHARACTERS_SHOWN]
    error = {"line": line, "lines": [line], "column": None, "value": value, "count": 1}
    return Invalid("malformed_log", why, errors=[{**error, "code": "malformed", "detail": why}])


def needs_extra(what: str, extra: str) -> Invalid:
    remedy = f'In ctpsrl\'s source folder, run: pip install ".[{extra}]"'
    return Invalid("missing_extra", f"Reading {what} needs the extra {extra!r}. {remedy}")


@contextmanager
def naming_file(name: str | None) -> Iterator[None]:
    """Add the name of a file to any error raised inside. `name` is None for a log of one file."""
    try:
        yield
    except Refusal as refusal:
        if name is not None and "file" not in refusal.extra:
            refusal.detail = f"In {shown_file(name)}: " + refusal.detail
            refusal.args = (refusal.detail,)
            for facts in (refusal.extra, *refusal.extra.get("errors", ())):
                facts["file"] = name
        raise


class Place(NamedTuple):
    """The location of a record in the user's files. `file` is None for a log of one file."""

    line: int
    file: str | None = None

    def describe(self, unit: str) -> str:
        within = "" if self.file is None else f" of {shown_file(self.file)}"
        return f"{unit.capitalize()} {self.line}{within}"


@dataclass(frozen=True)
class Rule:
    """A validation rule. In a message, `complaint` follows the value that breaks it."""

    code: str
    complaint: str
    remedy: str


@dataclass
class _Occurrences:
    count: int = 0
    records: list[int] = field(default_factory=list)


class Faults:
    """The invalid values found so far, each with its frequency and its first few records."""

    def __init__(self) -> None:
        self._found: dict[tuple[Rule, str, str], _Occurrences] = {}
        self.overflowed = False

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(
        self,
        rule: Rule,
        column: str,
        values: pa.Array,
        records: NDArray[np.int64],
        bad: NDArray[np.bool_],
    ) -> None:
        """Record that `values` break the rule wherever `bad` is true."""
        if not bad.any():
            return
        texts = values.filter(pa.array(bad)).cast(pa.string()).fill_null("").dictionary_encode()
        codes, records = texts.indices.to_numpy(), records[bad]
        self.overflowed |= len(texts.dictionary) > VALUES_KEPT
        for code, text in enumerate(texts.dictionary[:VALUES_KEPT].to_pylist()):
            value = "|".join(part.strip() for part in text.split(JOINT))
            self._record((rule, column, value), records[codes == code])

    def _record(self, key: tuple[Rule, str, str], records: NDArray[np.int64]) -> None:
        if key not in self._found and len(self._found) >= VALUES_KEPT:
            self.overflowed = True
            return
        seen = self._found.setdefault(key, _Occurrences())
        seen.count += len(records)
        seen.records = sorted([*seen.records, *np.sort(records)[:LINES_KEPT].tolist()])[:LINES_KEPT]

    def include(self, other: "Faults") -> None:
        self._found |= other._found
        self.overflowed |= other.overflowed

    def refusal(self, locate: Callable[[Iterable[int]], Mapping[int, Place]], unit: str) -> Invalid:
        """Return the error that reports these values.

        `locate` converts record indices, counted from 0, to the user's own line or row numbers.
        """
        found = sorted(self._found.items(), key=lambda item: item[1].records[0])[:VALUES_KEPT]
        place_of = locate(record for _, seen in found for record in seen.records)
        errors: list[dict[str, Any]] = []
        sentences: dict[Rule, list[str]] = {}
        for (rule, column, value), seen in found:
            places = [place_of[record] for record in seen.records]
            first = places[0]
            subject = shown(value) if value else "an empty value"
            errors.append(
                {
                    **({} if first.file is None else {"file": first.file}),
                    "line": first.line,
                    "lines": [place.line for place in places if place.file == first.file],
                    "column": column,
                    "value": value,
                    "count": seen.count,
                    "code": rule.code,
                    "detail": f"{subject[0].upper()}{subject[1:]} {rule.complaint}. " + rule.remedy,
                }
            )
            if len(errors) <= VALUES_IN_DETAIL:
                often = f" ({counted(seen.count, unit)} in all)" if seen.count > 1 else ""
                sentences.setdefault(rule, []).append(
                    f"{first.describe(unit)}, column {shown(column)}: "
                    f"{subject} {rule.complaint}{often}."
                )
        parts = [part for rule, own in sentences.items() for part in (*own, rule.remedy)]
        if (more := len(errors) - VALUES_IN_DETAIL) > 0:
            parts.append(f"{'At least ' * self.overflowed}{counted(more, 'more bad value')}.")
        if not all(error["value"].isascii() for error in errors):
            parts.append("If the text looks garbled, save the log as UTF-8 or state its charset.")
        return Invalid("invalid_log", join(" ", parts), errors=errors, complete=not self.overflowed)
