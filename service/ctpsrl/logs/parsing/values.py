"""Labels, flags and numbers as people and programs spell them."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.logs.faults import Faults, Rule
from ctpsrl.logs.parsing.cells import JOINT, Cells
from ctpsrl.problem import Labels, canonical

# What R, pandas, spreadsheets and databases write for a missing value.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n"})
_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA_START = "[=+@\uff1d\uff0b\uff0d\uff20\t\r-]"

EMPTY = -1
UNDECLARED = -2

LARGEST_WHOLE = 10**15

_PLAIN = r"^[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?$"
_DECIMALS_OR_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\2[0-9]{3})*)([.,][0-9]+)?")

_NOT_A_NUMBER = Rule(
    "not_a_number", "is not a number", "Write numbers without units, and leave unknown ones empty."
)
_AMBIGUOUS = Rule(
    "ambiguous_number",
    "could have decimals or a thousands separator",
    "Write it without thousands separators, or with another number of decimals.",
)
_NOT_WHOLE = Rule("not_whole", "is not a whole number of at most 15 digits", "Correct it.")
_NOT_A_FLAG = Rule("not_a_flag", "is not a flag", "Write true or false, 1 or 0, or yes or no.")


def label_text(cell: str) -> str:
    """The label that a cell spells. It is empty if any of the joined columns is."""
    parts = [canonical(part) for part in cell.split(JOINT)]
    return "|".join(parts) if all(parts) else ""


def is_missing(cell: str) -> bool:
    return any(part.strip().lower() in MISSING for part in cell.split(JOINT))


def plainer(label: str) -> str:
    """Without what programs add to a label: `.0` after a whole number, `'` before a formula."""
    label = re.sub(f"^'(?={FORMULA_START})", "", label)
    return re.sub(r"(?<![^|])(-?[0-9]+)\.0+(?![^|])", r"\1", label)


def label_index(labels: Labels, cell: str) -> int:
    """The index of a cell's label, `EMPTY` or `UNDECLARED`."""
    if not (text := label_text(cell)):
        return EMPTY
    if (index := labels.find(text)) is None:
        index = labels.find(plainer(text))
    return UNDECLARED if index is None else index


def read_flags(cells: Cells, faults: Faults) -> NDArray[np.bool_]:
    numbers, unread, _ = _parse(cells)
    cells.blame(faults, _NOT_A_FLAG, unread | ~(np.isnan(numbers) | np.isin(numbers, (0, 1))))
    return cells.spread(numbers == 1)


def read_whole_numbers(cells: Cells, faults: Faults) -> NDArray[np.float64]:
    """One for each distinct text, NaN where it is missing or bad."""
    numbers, unread, texts = _parse(cells)
    ambiguous = _matches(texts, _DECIMALS_OR_THOUSANDS)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < LARGEST_WHOLE)
    cells.blame(faults, _AMBIGUOUS, ambiguous)
    cells.blame(faults, _NOT_WHOLE, unread | ~(whole | ambiguous | np.isnan(numbers)))
    return np.where(whole & ~ambiguous, numbers, np.nan)


class Decimals:
    """Reads one column's numbers, and finds out on the way which decimal mark it uses."""

    def __init__(self, usual_mark: str) -> None:
        self._usual_mark = usual_mark
        self._proven_marks: set[str] = set()
        self._doubts = {".": Faults(), ",": Faults()}

    def read(self, cells: Cells, faults: Faults) -> NDArray[np.float64]:
        """One for each distinct text, NaN where it is missing or bad."""
        numbers, unread, texts = _parse(cells)
        cells.blame(faults, _NOT_A_NUMBER, unread)
        ambiguous = _matches(texts, _DECIMALS_OR_THOUSANDS)
        for mark, doubts in self._doubts.items():
            marked = np.asarray(pc.match_substring(texts, mark)) & ~unread
            if (marked & ~ambiguous).any():
                self._proven_marks.add(mark)
            if not doubts.overflowed:
                cells.blame(doubts, _AMBIGUOUS, marked & ambiguous)
        return numbers

    def settle(self, faults: Faults) -> None:
        """`1,234` was read as having decimals. That stands only if the whole column agrees."""
        for mark, doubts in self._doubts.items():
            if (self._proven_marks or {self._usual_mark}) != {mark}:
                faults.include(doubts)


def _parse(cells: Cells) -> tuple[NDArray[np.float64], NDArray[np.bool_], pa.StringArray]:
    """For each distinct text: its number, whether it has none though not missing, its digits."""
    texts = cells.distinct
    plain = _matches(texts, _PLAIN)
    missing = np.zeros(len(texts), np.bool_)
    if not plain.all():
        odd = pa.array(~plain)
        respelled = [_respelled(text) for text in texts.filter(odd).to_pylist()]
        missing[~plain] = [text in MISSING for text in respelled]
        texts = pc.replace_with_mask(texts, odd, pa.array(respelled, pa.string()))
        plain = _matches(texts, _PLAIN)
    numbers = np.full(len(texts), np.nan)
    digits = pc.replace_substring(texts.filter(pa.array(plain)), ",", ".")
    numbers[plain] = np.asarray(digits.cast(pa.float64()))
    numbers[np.isinf(numbers)] = np.nan
    return numbers, np.isnan(numbers) & ~missing, texts


def _respelled(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")
    if text in _WORDS:
        return str(_WORDS[text])
    grouped = _GROUPED.fullmatch(text)
    if grouped and not re.match(_DECIMALS_OR_THOUSANDS, text):
        whole, separator, decimals = grouped.groups("")
        if not decimals.startswith(separator):
            # A thousands separator proves that the other sign is the decimal mark.
            proven = {",": ".", ".": ","}.get(separator, "")
            return whole.replace(separator, "") + (decimals or proven)
    return text


def _matches(texts: pa.StringArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern))
