"""Add a stored policy's actions to a DataFrame, through SQL that the cluster evaluates."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from ctpsrl_client.assignments import added_columns
from ctpsrl_client.spark.columns import Source, find_column, label, refused

_OWN = "ctpsrl own columns"
OBSERVATION = "observation"


def with_assignments(
    frame: DataFrame, written: Mapping[str, Any], observation: Sequence[Sequence[str]]
) -> DataFrame:
    """`written` is the policy's SQL, and `observation` are the choices of columns for that."""
    inputs = {
        name: _feature(frame, name, kind)
        for name, kind in written["columns"].items()
        if name != OBSERVATION
    }
    found = ([find_column(frame, name, False) for name in names] for names in observation if names)
    sources = next(([*filter(None, own)] for own in found if all(own)), None)
    is_needed = OBSERVATION in written["columns"]
    if is_needed and not sources:
        raise _missing(frame, ",".join(observation[0]) or OBSERVATION)
    action = sql.expr(written["sql"])
    if sources:
        inputs[OBSERVATION] = label(sources)
        text = sql.coalesce(sql.col(OBSERVATION), sql.lit(""))
        is_known = text.isin(*written["observations"], *[""] * (not is_needed))
        refusal = _error(sources[0].name, text, "is not an observation that the policy knows")
        action = sql.when(is_known, action).otherwise(refusal)
    added = [action, *map(sql.expr, written["values"].values())]
    names = added_columns(written["values"], frame.columns)
    # The frame's own columns are set aside, so that the inputs can have the features' names.
    both = frame.select(sql.struct("*").alias(_OWN), *(x.alias(n) for n, x in inputs.items()))
    return both.select(
        f"`{_OWN}`.*", *(each.alias(name) for each, name in zip(added, names, strict=True))
    )


def _feature(frame: DataFrame, name: str, kind: str) -> Column:
    found = (find_column(frame, each, False) for each in (name, f"features.{name}"))
    if not (sources := [each for each in found if each]):
        raise _missing(frame, name)
    if kind == "number":
        return sql.coalesce(*map(_number, sources))
    return sql.coalesce(*(sql.nullif(each.text, sql.lit("")) for each in sources))


def _number(source: Source) -> Column:
    refusal = _error(source.name, source.text, "is not a finite number")
    return sql.coalesce(source.number, sql.when(~source.is_missing, refusal))


def _error(column: str, text: Column, complaint: str) -> Column:
    parts = sql.lit(f"Column {column!r}: '"), text, sql.lit(f"' {complaint}.")
    return sql.raise_error(sql.concat(*parts))


def _missing(frame: DataFrame, name: str) -> Exception:
    return refused(
        "missing_columns",
        f"The DataFrame has no column {name!r}, which the policy needs. Its columns are "
        f"{', '.join(frame.columns[:30])}.",
    )
