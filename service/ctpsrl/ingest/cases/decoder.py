"""Turn columns of any type into the values that a log with the same cells would give."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.domain.errors import Invalid
from ctpsrl.inference.rows import Categories, Column
from ctpsrl.inference.targeting.cases import OBSERVATION, Cases
from ctpsrl.inference.targeting.policy import Targeting
from ctpsrl.inference.targeting.unit_angles import angles_of
from ctpsrl.ingest.cases.columns import Places
from ctpsrl.ingest.cases.spellings import Spellings
from ctpsrl.ingest.parser.cells import Cells
from ctpsrl.ingest.parser.features import NumberReader, bad_categories
from ctpsrl.ingest.parser.identities import categories_of, identities
from ctpsrl.ingest.parser.values import label_text
from ctpsrl.ingest.validation_errors import JOINT, Faults, Place, Rule, listed, shown
from ctpsrl.jit import Floats, Integers
from ctpsrl_client.values import plain, text_of

Locate = Callable[[Iterable[int]], Mapping[int, Place]]

# No category is empty, so this can stand for all those that a policy does not name.
_OTHER = ""
_NOT_A_NUMBER = Rule(
    "not_a_number",
    "is not a finite number",
    "Write numbers without units, and leave unknown ones empty.",
)
_NO_OBSERVATION = Rule("empty_label", "is not an observation", "Fill it in, or remove the row.")


def with_struct_fields(batch: pa.RecordBatch) -> tuple[list[str], list[pa.Array]]:
    """Return a table's columns and then the fields of its structs, as `ParquetTable` lists them."""
    outer = list(zip(batch.schema.names, batch.columns, strict=True))
    found = [*outer, *(field for each in outer for field in _fields(*each))]
    return [name for name, _ in found], [values for _, values in found]


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, each.type) for each in schema], schema.names)


def _fields(name: str, values: pa.Array) -> Iterable[tuple[str, pa.Array]]:
    if pa.types.is_struct(values.type):
        for field, inner in zip(values.type, values.flatten(), strict=True):
            yield f"{name}.{field.name}", inner
            yield from _fields(f"{name}.{field.name}", inner)


def as_text(values: pa.Array) -> pa.StringArray:
    """Spell values as a live request would. Arrow does that only for the simplest types."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary).take(values.indices)
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    if is_text or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null(), pa.date32()):
        return values.cast(pa.string())
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return _spelled(values.to_pylist())
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary
    # NumPy's scalars keep a float32's 0.1 from becoming 0.10000000149.
    items = distinct.to_numpy() if pa.types.is_floating(kind) else distinct.to_pylist()
    return _spelled(items).take(encoded.indices)


def _spelled(items: Iterable[object]) -> pa.StringArray:
    return pa.array([None if held is None else text_of(held) for held in map(plain, items)], "str")


class CaseDecoder:
    """Decodes the batches of one table in turn. Call `finish` after the last."""

    def __init__(
        self, policy: Targeting, names: Sequence[str], places: Places, decimal_mark: str = "."
    ) -> None:
        self._names, self._places, self.faults = names, places, Faults()
        inputs = {name: policy.inputs[name] for name in places}
        self._needs_observation = OBSERVATION in policy.columns
        self._ids = {name for name, each in inputs.items() if each.is_id}
        self._numbers = {
            name: NumberReader(_NOT_A_NUMBER, decimal_mark)
            for name, each in inputs.items()
            if each.kind == "number"
        }
        self._spellings = {
            name: Spellings(each.categories, name == OBSERVATION)
            for name, each in inputs.items()
            if each.kind == "category"
        }
        self._have_known: set[str] = set()
        self._have_unknown: set[str] = set()

    def decode(self, columns: Sequence[pa.Array], records: Integers) -> Cases:
        """`records` number the rows from 0. Any bad values are added to `faults`."""
        found: dict[str, Column] = {}
        for name, places in self._places.items():
            own = [columns[index] for index in places]
            heading = ",".join(self._names[index] for index in places)
            if name == OBSERVATION:
                joined = pc.binary_join_element_wise(*map(as_text, own), JOINT)
                found[name] = self._observations(Cells(heading, joined, records))
                continue
            if name in self._ids:
                ids = (identities(as_text(each)) for each in own)
                found[name] = angles_of(pc.binary_join_element_wise(*ids, "|"))
                continue
            if len(own) != 1:
                own = [pc.coalesce(*map(as_text, own), pa.nulls(len(records), pa.string()))]
            read = self._read_numbers if name in self._numbers else self._read_categories
            found[name] = read(name, heading, own[0], records)
        return Cases(found, len(records))

    def _read_numbers(self, name: str, heading: str, values: pa.Array, records: Integers) -> Floats:
        kind = values.type
        if kind == pa.float32() or pa.types.is_decimal(kind):
            # Only by way of their digits do these become the numbers that they show.
            values = values.cast(pa.string())
        elif not (pa.types.is_integer(kind) or kind in (pa.float64(), pa.bool_())):
            return self._numbers[name].read(Cells(heading, as_text(values), records), self.faults)
        numbers = np.asarray(values.cast(pa.float64(), safe=False))
        self.faults.add(_NOT_A_NUMBER, heading, values, records, np.isinf(numbers))
        return numbers

    def _read_categories(
        self, name: str, heading: str, values: pa.Array, records: Integers
    ) -> Categories:
        if not pa.types.is_dictionary(values.type):
            is_plain = pa.types.is_primitive(values.type) or values.type == pa.large_string()
            values = (values if is_plain else as_text(values)).dictionary_encode()
        spellings, texts = self._spellings[name], categories_of(as_text(values.dictionary))
        known, other = spellings.canonical, len(spellings.names)
        found = pc.index_in(texts, pa.array(list(known), pa.string())).fill_null(len(known))
        codes = np.array([*known.values(), other])[np.asarray(found)]
        codes[np.asarray(texts.is_null())] = -1
        places = np.asarray(values.indices.cast("int64").fill_null(-1))
        codes = np.append(codes, -1)[places]
        for rule, bad in bad_categories(texts):
            if bad.any():
                is_bad = np.append(bad, False)[places]
                self.faults.add(rule, heading, as_text(values), records, is_bad)
        if ((codes >= 0) & (codes < other)).any():
            self._have_known.add(name)
        elif other and (codes == other).any():
            self._have_unknown.add(name)
        return Categories(codes, (*spellings.names, _OTHER))

    def _observations(self, cells: Cells) -> Categories:
        spellings = self._spellings[OBSERVATION]
        is_empty = cells.map_distinct(lambda text: not label_text(text), np.bool_)
        found = map(spellings.find, cells.distinct.to_pylist())
        codes = np.array([-1 if index is None else index for index in found], np.int64)
        if self._needs_observation:
            cells.report(self.faults, _NO_OBSERVATION, is_empty)
        remedy = f"Use one of {listed(spellings.names)}, or declare it and fit the policy again."
        rule = Rule("unknown_observation", "is not an observation that the policy knows", remedy)
        cells.report(self.faults, rule, (codes < 0) & ~is_empty)
        return Categories(cells.spread(codes), spellings.names)

    def finish(self, locate: Locate, unit: str) -> list[str]:
        """Refuse the table if it had a bad value, and otherwise return warnings about it."""
        for each in self._numbers.values():
            each.decimals.finish(self.faults)
        if self.faults:
            found = self.faults.refusal(locate, unit)
            raise Invalid("invalid_cases", found.detail, **found.extra)
        return [
            f"No value of {shown(name)} is one that the policy knows, such as "
            f"{listed(self._spellings[name].names[:3])}. Check how they are spelled."
            for name in sorted(self._have_unknown - self._have_known)
        ]
