"""Read the text of a log's fields and features, one batch of records at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.ingest.formats.engine import literal
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import ID_FIELDS, TIME_FIELDS, Field
from ctpsrl.ingest.parser.identities import identities, units_of
from ctpsrl.ingest.validation_errors import JOINT, Faults, Rule
from ctpsrl_client.fields import MISSING_NAMES as MISSING_NAMES

T = TypeVar("T", bound=np.generic)

# No valid value is this long. Truncating longer ones keeps a batch small.
_CELL_BYTES = 1024


@dataclass
class Cells:
    """One field of a batch. Values repeat often, so each distinct text is processed only once."""

    column: str
    texts: pa.Array
    records: NDArray[np.int64]
    # Marks the records that are skipped, whose values are never reported as errors.
    skipped: NDArray[np.bool_] | None = None

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.texts.dictionary_encode(null_encoding="encode")

    @cached_property
    def distinct(self) -> pa.Array:
        return self._encoded.dictionary.fill_null("")

    @cached_property
    def _codes(self) -> NDArray[np.intp]:
        return np.asarray(self._encoded.indices).astype(np.intp)

    def map_distinct(self, function: Callable[[str], Any], kind: type[T]) -> NDArray[T]:
        """Apply a function to each distinct text."""
        return np.array([function(text) for text in self.distinct.to_pylist()], kind)

    def spread(self, results: NDArray[T]) -> NDArray[T]:
        """Expand one result for each distinct text into one result for each record."""
        return results.take(self._codes)

    def report(self, faults: Faults, rule: Rule, bad: NDArray[np.bool_]) -> None:
        """Report an error for every record whose distinct text is marked as `bad`."""
        if bad.any():
            self.report_records(faults, rule, self.spread(bad))

    def report_records(self, faults: Faults, rule: Rule, bad: NDArray[np.bool_]) -> None:
        """Report an error for every record that is marked as `bad` and is not skipped."""
        if self.skipped is not None:
            bad = bad & ~self.skipped
        faults.add(rule, self.column, self.texts, self.records, bad)


@dataclass(frozen=True)
class Batch:
    records: NDArray[np.int64]
    fields: dict[Field, Cells]
    # The results of the reader's `time_values` expressions.
    times: dict[Field, pa.Array]
    # The keys are the features' indices in the problem.
    features: dict[int, Cells]
    probes: pa.StructArray | None
    candidates: list[Cells]
    # The keys are the metrics' indices in the problem.
    metrics: dict[int, Cells]

    def skip_validation(self, skipped: NDArray[np.bool_]) -> None:
        """Exempt the skipped records from validation."""
        named = (*self.fields.values(), *self.features.values(), *self.metrics.values())
        for cells in (*named, *self.candidates):
            cells.skipped = skipped


class FieldReader:
    """An iterable over the batches of a log, without its blank rows.

    `indices`, `features` and `metrics` give the columns of each of those. `time_values` turn SQL
    for a time's text into SQL for its value. Of the columns in `probes`, only hashes are read, with
    0 for an empty value.
    """

    def __init__(
        self,
        source: Source,
        indices: Mapping[Field, tuple[int, ...]],
        time_values: Mapping[Field, Callable[[str], str]] | None = None,
        features: Sequence[tuple[int, ...]] = (),
        probes: Sequence[tuple[int, ...]] = (),
        metrics: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.source = source
        # Each column of candidates is read by itself, whereas another field's columns are joined.
        self._indices = dict(indices)
        self._candidates = tuple(dict.fromkeys(self._indices.pop(Field.CANDIDATE, ())))
        self._time_values, self._probes = time_values or {}, probes
        self._features = {number: indices for number, indices in enumerate(features) if indices}
        self._metrics = {number: indices for number, indices in enumerate(metrics) if indices}
        self.columns = {
            field: ",".join(source.columns[index] for index in own)
            for field, own in indices.items()
        }

    def __iter__(self) -> Iterator[Batch]:
        expressions = [f'{text_of(f, indices)} AS "{f}_"' for f, indices in self._indices.items()]
        expressions += [f"{sql(f'{f}_')} AS {f}_value" for f, sql in self._time_values.items()]
        expressions += [f"{_hashed(each)} AS p{n}" for n, each in enumerate(self._probes)]
        expressions += [f"{feature_text(each)} AS f{n}" for n, each in self._features.items()]
        expressions += [f"{feature_text(each)} AS m{n}" for n, each in self._metrics.items()]
        expressions += [f"{_truncated(f'c{index}')} AS k{index}" for index in self._candidates]
        start = 0
        read = set[int]().union(*self._indices.values(), *self._features.values(), *self._probes)
        read.update(self._candidates, *self._metrics.values())
        query = f"SELECT {', '.join(expressions)} FROM {self.source.table(sorted(read))}"
        for texts in self.source.run(query, len(self._features)):
            batch = self._batch(texts, np.arange(start, start + len(texts)))
            start += len(texts)
            actions = batch.fields.get(Field.ACTION)
            if actions and actions.map_distinct(lambda text: not text.strip(), np.bool_).any():
                kept = ~self.source.are_blank(batch.records)
                batch = self._batch(texts.filter(pa.array(kept)), batch.records[kept])
            if len(batch.records):
                yield batch

    def _batch(self, texts: pa.RecordBatch, records: NDArray[np.int64]) -> Batch:
        fields = {
            field: Cells(self.columns[field], texts[f"{field}_"], records)
            for field in self._indices
        }
        for field in fields.keys() & ID_FIELDS:
            ids = identities(fields[field].texts)
            fields[field].texts = ids if field == Field.EPISODE else units_of(ids)
        features, metrics = (
            {
                number: Cells(self.source.columns[indices[0]], texts[f"{prefix}{number}"], records)
                for number, indices in group.items()
            }
            for prefix, group in (("f", self._features), ("m", self._metrics))
        )
        times = {field: texts[f"{field}_value"] for field in self._time_values}
        names = [f"p{number}" for number in range(len(self._probes))]
        probes = texts.select(names).to_struct_array() if names else None
        picks = [Cells(self.source.columns[i], texts[f"k{i}"], records) for i in self._candidates]
        return Batch(records, fields, times, features, probes, picks, metrics)


def text_of(field: Field, indices: Sequence[int]) -> str:
    """Return SQL for a field's text, over the columns of `Source.table`."""
    if field in ID_FIELDS:
        return " || '|' || ".join(_episode_id(f"c{index}") for index in indices)
    parts = [_truncated(f"c{index}") for index in indices]
    if field in TIME_FIELDS:
        return " || ' ' || ".join(f"trim({part})" for part in parts)
    if len(parts) == 1:
        return parts[0]
    return f"concat({f', chr({ord(JOINT)}), '.join(parts)})"


def feature_text(indices: Sequence[int]) -> str:
    """Return SQL for a feature's text, taken from the first of its columns that has a value."""
    cells = ", ".join(f"c{index}" for index in indices)
    return _truncated(f"coalesce({cells})" if len(indices) > 1 else cells)


def _hashed(indices: Sequence[int]) -> str:
    cells = ", ".join(f"c{index}" for index in indices)
    return f"CASE WHEN c{indices[0]} <> '' THEN hash({cells}) ELSE 0::UBIGINT END"


def _truncated(text: str) -> str:
    return f"CASE WHEN strlen({text}) > {_CELL_BYTES} THEN left({text}, 250) || '…' ELSE {text} END"


def _episode_id(column: str) -> str:
    """Return SQL for a trimmed id, or NULL if it is missing.

    Trimming is slow, so it is skipped if the id's first and last characters are not spaces.
    """
    longest = max(map(len, MISSING_NAMES))
    # Most short ids end in a digit, whereas none of `MISSING_NAMES` does.
    is_plain = f"""{column} BETWEEN '0' AND '~' AND strlen({column}) <= {_CELL_BYTES}
        AND (strlen({column}) > {longest} OR ascii({column}[-1]) BETWEEN 48 AND 57)
        AND NOT suffix({column}, ' ') AND NOT suffix({column}, chr(160))"""
    # Rows with a missing id must not become one long episode. `contains` stands in for a long IN
    # list, which DuckDB would turn into a join that reorders the rows.
    trimmed, joint = f"trim({_truncated(column)})", f"chr({ord(JOINT)})"
    names = literal(JOINT.join(("", "", *MISSING_NAMES, "")))
    is_missing = f"contains({names}, {joint} || {trimmed} || {joint})"
    return f"(CASE WHEN {is_plain} THEN {column} WHEN NOT {is_missing} THEN {trimmed} END)"
