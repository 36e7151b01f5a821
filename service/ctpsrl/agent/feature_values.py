"""A case's features as a caller gives them, held against those that the problem declares."""

import sys
from collections.abc import Mapping
from functools import lru_cache

from ctpsrl.errors import Invalid
from ctpsrl.logs.parsing.categories import category_of
from ctpsrl.problem import Definition, Feature, Labels

Given = Mapping[str, str | float | None]


@lru_cache(64)
def _names(features: tuple[Feature, ...]) -> Labels:
    return Labels(name for name, _ in features)


def feature_index(problem: Definition, name: str) -> int:
    names = _names(problem.features)
    if (index := names.find(name)) is not None:
        return index
    shown = ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
    remedy = f"Use one of {shown}." if names else "The problem has no features."
    raise Invalid("unknown_feature", f"The feature {name!r} is not declared. {remedy}")


def checked_features(problem: Definition, given: Given | None) -> dict[str, str | float]:
    """By declared name, and in the form of a log's values. Missing ones are left out."""
    checked: dict[str, str | float] = {}
    for text, value in (given or {}).items():
        name, kind = problem.features[feature_index(problem, text)]
        if kind == "category":
            if (category := category_of(value)) is not None:
                checked[name] = category
        elif value is not None:
            if isinstance(value, str) or not abs(value) <= sys.float_info.max:
                detail = f"The feature {name!r} must be a finite number, or null, not {value!r}."
                raise Invalid("invalid_feature", detail)
            checked[name] = float(value)
    return checked
