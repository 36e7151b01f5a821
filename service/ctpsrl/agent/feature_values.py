"""Validating the features that a caller gives against those that the problem declares."""

import sys
from collections.abc import Mapping

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import UNPRINTABLE, ProblemSpec
from ctpsrl.ingest.parser.identities import category_of

Given = Mapping[str, str | float | None]


_SHOWN_LENGTH = 60


def checked_features(problem: ProblemSpec, given: Given | None) -> dict[str, str | float]:
    """Return the features by declared name, normalised as in logs, without the missing ones."""
    checked: dict[str, str | float] = {}
    for text, value in (given or {}).items():
        name, kind = problem.features[problem.feature_index(text)]
        parsed = _number(name, value) if kind == "number" else _category(name, value)
        if parsed is not None:
            checked[name] = parsed
    return checked


def _number(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, int | float) and abs(value) <= sys.float_info.max:
        return float(value) + 0.0
    raise _wrong(name, value, "a finite number")


def _category(name: str, value: str | float | None) -> str | None:
    text = category_of(value)
    if text is None or (len(text) <= limits.LABEL_LENGTH and not UNPRINTABLE.search(text)):
        return text
    raise _wrong(name, value, f"a category: one line of at most {limits.LABEL_LENGTH} characters")


def _wrong(name: str, value: object, wanted: str) -> Invalid:
    shown = repr(value)[:_SHOWN_LENGTH]
    detail = f"The feature {name!r} is {shown}; it must be {wanted}, or null if it is missing."
    return Invalid("invalid_feature", detail)
