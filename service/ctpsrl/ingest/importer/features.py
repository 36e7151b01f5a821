"""Parse the columns that a user offers as features, and infer their types from the logs."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow.compute as pc

from ctpsrl.domain import limits
from ctpsrl.domain.declaration import require_column_names, with_features
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, FeatureKind, ProblemSpec, canonical, folded
from ctpsrl.ingest.columns import FEATURES_OBJECT, Wanted, words_of
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.importer.proposal import About, Logs
from ctpsrl.ingest.options import ReadOptions
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Cells, FieldReader
from ctpsrl.ingest.parser.feature_checks import ID_WORDS
from ctpsrl.ingest.previews import inspect_log
from ctpsrl.ingest.validation_errors import Faults, listed, shown
from ctpsrl_client.fields import split_names
from ctpsrl_client.messages import Message, Option, give

Offered = Mapping[str, FeatureKind | None]
"""The type that the user stated for each feature, or None if it is to be inferred."""

_CODE_WORDS = ID_WORDS | {"zip", "zipcode", "postcode", "postal", "code", "sku"}
_TEXTS_JUDGED = 2_000
# In a column with fractions or more numbers than this, a few words are probably errors.
_FEW_NUMBERS = 10
# With fewer decisions for a pair, its bounds are too wide to be useful.
_DECISIONS_A_PAIR = 30
_MANY_OBSERVATIONS = 10


def parse_features(specs: Iterable[str]) -> Offered:
    """Parse comma-separated lists of `NAME` or `NAME:TYPE`."""
    pairs: list[tuple[str, str | None]] = []
    for spec in specs:
        try:
            items = split_names(spec)
        except csv.Error:
            raise _refused(f"The features {shown(spec)} have a line break.") from None
        pairs += map(_name_and_kind, items or [""])
    return offered(pairs)


def features_given(features: str | Iterable[str] | Mapping[str, Any]) -> Offered:
    """Parse features as the library takes them: types by name, names, or comma-separated text."""
    if isinstance(features, str):
        return parse_features([features])
    if isinstance(features, Mapping):
        return offered((str(name), kind) for name, kind in features.items())
    return offered(_name_and_kind(str(each)) for each in features)


def _name_and_kind(item: str) -> tuple[str, str | None]:
    name, colon, kind = item.rpartition(":")
    kind = kind.strip().lower()
    return (name, kind) if colon and kind in get_args(FeatureKind) else (item, None)


def offered(pairs: Iterable[tuple[str, Any]]) -> Offered:
    kinds: dict[str, FeatureKind | None] = {}
    for given, kind in pairs:
        name = re.sub(rf"(?i)^{FEATURES_OBJECT}\.", "", canonical(given))
        if kind is not None and kind not in get_args(FeatureKind):
            raise _refused(f"The feature {shown(name)} must be a 'number' or a 'category'.")
        if kinds.setdefault(name, kind) != kind:
            raise _refused(f"The feature {shown(name)} is given twice. Give it once.")
    limits.require_within("The number of features", len(kinds), limits.FEATURES, "Use fewer.")
    require_column_names(kinds)
    return kinds


def _refused(detail: str) -> Invalid:
    return Invalid("invalid_feature", detail)


def add_features(
    problem: ProblemSpec, features: Offered, logs: Logs, about: About = nullcontext
) -> ProblemSpec:
    """Append the offered features that the problem lacks.

    A feature can never be removed, so at least one of the logs must have a column for each.
    """
    declared = {folded(each.name): each for each in problem.features}
    new = {name: kind for name, kind in features.items() if folded(name) not in declared}
    # Declared features are passed on too, so that a change of type is refused.
    kinds = {
        declared[folded(name)].name: kind
        for name, kind in features.items()
        if kind and name not in new
    }
    if new:
        survey = _Survey(new)
        for index, (log, options) in enumerate(logs):
            with about(index):
                survey.add(log, options)
        kinds |= survey.kinds()
    return with_features(problem, kinds)


class _Survey:
    """Infer the type of each column from the first batch of rows that has values in it."""

    def __init__(self, features: Offered) -> None:
        self._kinds = dict(features)
        self._found: set[str] = set()
        self._columns: dict[str, None] = {}

    def add(self, log: Log, options: ReadOptions) -> None:
        sought = tuple(Feature(name, "category") for name in self._kinds)
        inspect_log(log, options, self._look, sought)

    def _look(self, source: Source, wanted: Wanted, _: Path) -> None:
        self._columns |= dict.fromkeys(source.columns)
        found = {f.name: each for f, each in wanted.match_features(source.columns).items() if each}
        self._found.update(found)
        for name, columns in found.items():
            if source.columns[columns[0]] in source.categorical:
                self._kinds[name] = self._kinds[name] or "category"
        names = [name for name in found if self._kinds[name] is None]
        reader = FieldReader(source, {}, features=[found[name] for name in names])
        for batch in reader if names else ():
            for index, cells in batch.features.items():
                name = names[index]
                self._kinds[name] = self._kinds[name] or _kind_of(name, cells, source.decimal_mark)
            if all(self._kinds[name] for name in names):
                return

    def kinds(self) -> dict[str, FeatureKind]:
        if missing := [name for name in self._kinds if name not in self._found]:
            types = " A type is number or category." * any(":" in name for name in missing)
            raise Invalid(
                "missing_columns",
                f"There is no column {listed(missing, 5)} to read as a feature. The columns are "
                f"{listed(self._columns, 30)}.{types}",
                missing=missing,
                columns=list(self._columns),
            )
        if empty := [name for name, kind in self._kinds.items() if kind is None]:
            raise Invalid(
                "unknown_feature_type",
                Message(
                    "The column {column} is empty on every row, so its type is unknown. Leave it "
                    "out, or {number} or {category}.",
                    column=shown(empty[0]),
                    number=give("features", f"{empty[0]}:number"),
                    category=Option("features", f"{empty[0]}:category"),
                ),
            )
        return {name: kind for name, kind in self._kinds.items() if kind}


def _kind_of(name: str, cells: Cells, decimal_mark: str) -> FeatureKind | None:
    texts = pc.utf8_trim_whitespace(cells.distinct[:_TEXTS_JUDGED])
    texts = texts.filter(np.array([not values.is_missing(t) for t in texts.to_pylist()], np.bool_))
    if not len(texts):
        return None
    each = Cells(name, texts, np.arange(len(texts)))
    read = each.spread(values.Decimals(decimal_mark).read(each, Faults()))
    # Yes and no can be read as numbers too.
    numbers = read[~np.isnan(read) & np.asarray(pc.match_substring_regex(texts, r"\pN"))]
    if others := len(texts) - len(numbers):
        are_amounts = len(numbers) > _FEW_NUMBERS or (numbers % 1).any()
        return "number" if are_amounts and len(numbers) > 2 * others else "category"
    are_whole = pc.all(pc.match_substring_regex(texts, r"^\d+(\.0)?$")).as_py()
    are_padded = pc.any(pc.match_substring_regex(texts, r"^0\d\d")).as_py()
    return "category" if are_whole and (are_padded or words_of(name) & _CODE_WORDS) else "number"


def described(features: Sequence[Feature], most: int = 20) -> str:
    """List features for a message, as in `'age' (number), 'country' (category)`."""
    first = ", ".join(f"{shown(name)} ({kind})" for name, kind in features[:most])
    return first if len(features) <= most else f"{first} and {len(features) - most:,} more"


def about_fine_observations(problem: ProblemSpec, decisions: int) -> Iterator[str]:
    """Warn if a proposed problem has too many observations for its number of decisions."""
    observations, each = len(problem.observations), decisions / problem.shape.pairs
    if problem.horizon == 1 and observations >= _MANY_OBSERVATIONS and each < _DECISIONS_A_PAIR:
        yield Message(
            "The {observations:,} observations split the logs so finely that an action has "
            "{each:.2g} decisions in each, on average, which is too few to compare actions. In "
            "place of an observation, {fix}, which groups contexts as far as the logs allow.",
            code="too_many_observations",
            observations=observations,
            each=each,
            fix=give("features", ..., ...),
        )
