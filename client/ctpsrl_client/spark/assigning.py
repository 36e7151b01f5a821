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
    frame: DataFrame, written: Mapping[str, Any], choices: Mapping[str, Sequence[Sequence[str]]]
) -> DataFrame:
    """`written` is the policy's SQL, and `choices` are the columns that may hold each field."""
    needed, inputs = written["columns"], {}
    for field, own in choices.items():
        found = ([find_column(frame, name, False) for name in names] for names in own if names)
        if sources := next(([*filter(None, each)] for each in found if all(each)), None):
            inputs[field] = label(sources)
        elif field in needed:
            raise _missing(frame, ",".join(own[0]) or field)
    inputs |= {name: _feature(frame, name, needed[name]) for name in needed if name not in inputs}
    action = sql.expr(written["sql"])
    if OBSERVATION in inputs:
        text = sql.coalesce(sql.col(OBSERVATION), sql.lit(""))
        is_known = text.isin(*written["observations"], *[""] * (OBSERVATION not in needed))
        refusal = _error(OBSERVATION, text, "is not an observation that the policy knows")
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
