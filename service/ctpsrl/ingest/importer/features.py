"""The columns that a user offers as features, and the types that the logs suggest for them."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import numpy as np
import pyarrow.compute as pc

from ctpsrl.domain import limits
from ctpsrl.domain.declaration import require_feature_names, with_features
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, FeatureKind, ProblemSpec, canonical, folded
from ctpsrl.ingest.columns import FEATURES_OBJECT, Wanted, words_of
from ctpsrl.ingest.formats.open_source import with_source
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.importer.proposal import About, Logs
from ctpsrl.ingest.options import ReadOptions, feature_option
from ctpsrl.ingest.parser import values
from ctpsrl.ingest.parser.cells import Cells, FieldReader
from ctpsrl.ingest.parser.feature_checks import ID_WORDS
from ctpsrl.ingest.validation_errors import Faults, listed, shown

Offered = Mapping[str, FeatureKind | None]
"""By name, the type that the user stated. None leaves it to the logs."""

_CODE_WORDS = ID_WORDS | {"zip", "zipcode", "postcode", "postal", "code", "sku"}
_TEXTS_JUDGED = 2_000
# Beside fractions or more numbers than this, a few words are likelier to be faults than categories.
_FEW_NUMBERS = 10
# With fewer decisions for a pair, its bounds say next to nothing.
_DECISIONS_A_PAIR = 30
_MANY_OBSERVATIONS = 10


def parse_features(specs: Iterable[str]) -> Offered:
    """From lists of `NAME` or `NAME:TYPE`. A name with a comma goes in double quotes."""
    pairs: list[tuple[str, str | None]] = []
    for spec in specs:
        try:
            items = next(csv.reader([spec], skipinitialspace=True))
        except csv.Error:
            raise _refused(f"The features {shown(spec)} have a line break.") from None
        pairs += map(_name_and_kind, items or [""])
    return offered(pairs)


def features_given(features: str | Iterable[str] | Mapping[str, Any]) -> Offered:
    """As Python gives them: types by name, names, or the text that the command takes."""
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
    require_feature_names(kinds)
    return kinds


def _refused(detail: str) -> Invalid:
    return Invalid("invalid_feature", detail)


def add_features(
    problem: ProblemSpec, features: Offered, logs: Logs, about: About = nullcontext
) -> ProblemSpec:
    """With the offered features that it lacks. That is for ever, so some log must have each."""
    declared = {folded(each.name): each for each in problem.features}
    new = {name: kind for name, kind in features.items() if folded(name) not in declared}
    # Stated again, so that another type is refused.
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


def features_in(log: Log, options: ReadOptions, features: Sequence[Feature]) -> set[str]:
    """The names of those that the log has a column for."""
    wanted = Wanted.of(options, needs_observation=False, features=tuple(features))
    with TemporaryDirectory(prefix="ctpsrl-") as folder:
        found = with_source(
            lambda source: wanted.match_features(source.columns), log, options, wanted, Path(folder)
        )
    return {each.name for each, columns in found.items() if columns}


class _Survey:
    """A column's type is judged from the first batch of lines that has values in it."""

    def __init__(self, features: Offered) -> None:
        self._kinds = dict(features)
        self._found: set[str] = set()
        self._columns: dict[str, None] = {}

    def add(self, log: Log, options: ReadOptions) -> None:
        sought = tuple(Feature(name, "category") for name in self._kinds)
        wanted = Wanted.of(options, needs_observation=False, features=sought)
        with TemporaryDirectory(prefix="ctpsrl-") as folder:
            with_source(partial(self._look, wanted), log, options, wanted, Path(folder))

    def _look(self, wanted: Wanted, source: Source) -> None:
        self._columns |= dict.fromkeys(source.columns)
        found = {f.name: each for f, each in wanted.match_features(source.columns).items() if each}
        self._found.update(found)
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
                f"The column {shown(empty[0])} is empty on every line, so its type is unknown. "
                f"Leave it out, or give {feature_option(empty[0], 'number')} or "
                f"{feature_option(empty[0], 'category')}.",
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
    """As in `age (number), country (category)`."""
    first = ", ".join(f"{shown(name)} ({kind})" for name, kind in features[:most])
    return first if len(features) <= most else f"{first} and {len(features) - most:,} more"


def about_fine_observations(problem: ProblemSpec, decisions: int) -> Iterator[str]:
    """For a problem that is being proposed."""
    observations, each = len(problem.observations), decisions / problem.shape.pairs
    if problem.horizon == 1 and observations >= _MANY_OBSERVATIONS and each < _DECISIONS_A_PAIR:
        yield (
            f"The {observations:,} observations split the logs so finely that an action has "
            f"{each:.2g} decisions in each, on average. That decides little. In place of an "
            "observation, give `features=COLUMN,COLUMN`, which groups cases as far as the logs "
            "allow."
        )
