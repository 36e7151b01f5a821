"""Convert contexts, decision requests and transitions, given as mappings or as a table's rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ctpsrl_client.sources import Table, is_table, is_whole_table, items_of
from ctpsrl_client.types import Transition
from ctpsrl_client.values import case, live_fields

_REQUEST_FIELDS = ("episode", "step", "observation", "allowed", "baseline", "unit")


def cases_of(cases: Iterable[Any] | Table, features: Collection[str]) -> list[dict[str, Any]]:
    """Return the contexts. Of a table, only `observation` and the `features` columns are used."""
    items = items_of(cases)
    if is_table(cases) and items and "features" not in items[0]:
        present = [name for name in features if name in items[0]]
        if features and not present:
            raise ValueError(f"The table has no column for a feature: {', '.join(features)}.")
        items = [
            {"observation": row.get("observation"), "features": {f: row[f] for f in present}}
            for row in items
        ]
    return [live_fields(item) for item in items]


def case_lines(cases: Iterable[Any]) -> Iterator[Any]:
    """Prepare mappings to be written as JSON. Anything else is passed on as it is."""
    for each in cases:
        if isinstance(each, Mapping):
            fields = live_fields({name: each.get(name) for name in ("observation", "unit")})
            yield {**each, **fields, **case(each.get("features"))} or {"features": {}}
        else:
            yield each


def questions_of(batch: Iterable[Any] | Table) -> list[Any]:
    """Return the requests of a batch. A table's other columns are taken as features."""
    if not is_table(batch):
        return items_of(batch)
    requests = []
    for row in items_of(batch):
        fields = {name: row.pop(name) for name in _REQUEST_FIELDS if name in row}
        features = row.pop("features") if list(row) == ["features"] else row
        requests.append({**fields, "features": features} if features else fields)
    return requests


def transitions_of(batch: Iterable[Any] | Table) -> list[Any]:
    """Return the transitions of a batch. A table's other columns are taken as metrics."""
    rows = items_of(batch)
    if not (rows and is_whole_table(batch)) or "metrics" in rows[0]:
        return rows
    if others := [name for name in rows[0] if name not in Transition.__annotations__]:
        for row in rows:
            # `pandas.json_normalize` and the decision log's export write this prefix.
            row["metrics"] = {name.removeprefix("metrics."): row.pop(name) for name in others}
    return rows
