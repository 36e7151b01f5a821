"""Parse labels, flags and numbers in the many ways that people and programs write them."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.domain.problem import Labels, canonical
from ctpsrl.ingest.parser.cells import Cells
from ctpsrl.ingest.validation_errors import JOINT, Faults, Rule
from ctpsrl_client.fields import FALSE_WORDS, LARGEST_WHOLE, MISSING, MISSING_NAMES, TRUE_WORDS
from ctpsrl_client.identity import identity

# In a column with any of these labels, NA means North America.
_REGIONS = frozenset({"EU", "EMEA", "APAC", "APJ", "LATAM"})
_WORDS = dict.fromkeys(TRUE_WORDS, 1) | dict.fromkeys(FALSE_WORDS, 0)

# The indices of a cell that is empty, and of one whose label the problem does not have.
EMPTY = -1
UNDECLARED = -2

_LONGEST_NUMBER = 64

_PLAIN = r"^[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?$"
_DECIMALS_OR_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_COMMA_GROUPED = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\2[0-9]{3})*)([.,][0-9]+)?")
_SYMBOL = "(?:[a-z]{0,3}[$£¥₹]|[€₩₽₺₪₫₴₦₱฿])"
# Accountants write a loss in brackets or with the sign last, and zero as a dash.
_MONEY = re.compile(
    rf"(?P<sign>[+-]?) *(?P<before>{_SYMBOL}?) *(?P<open>[(]?) *(?P<inside>{_SYMBOL}?) *"
    rf"(?P<digits>[+-]?[0-9.,][0-9., '\u2019]*?|-) *(?P<after>{_SYMBOL}?) *(?P<close>[)-]?)"
)
# Amounts that begin with these have a decimal point.
_POINT_CURRENCIES = ("$", "us$", "£", "¥", "₹")

_NOT_A_NUMBER = Rule(
    "not_a_number", "is not a number", "Write numbers without units, and leave unknown ones empty."
)
_AMBIGUOUS = Rule(
    "ambiguous_number",
    "could have decimals or a thousands separator",
    "Write it without thousands separators, or with another number of decimals.",
)
_OTHER_CURRENCY = Rule(
    "mixed_currencies", "is in another currency than earlier amounts", "Convert them all to one."
)
NOT_WHOLE = Rule("not_whole", "is not a whole number of at most 15 digits", "Correct it.")
_NOT_A_FLAG = Rule("not_a_flag", "is not a flag", "Write true or false, 1 or 0, or yes or no.")


def label_text(cell: str) -> str:
    """Return the label in a cell. It is empty if any of the joined columns is empty."""
    parts = [canonical(part) for part in cell.split(JOINT)]
    return "|".join(parts) if all(parts) else ""


def is_missing(cell: str) -> bool:
    return any(part.strip().lower() in MISSING for part in cell.split(JOINT))


def seems_missing(labels: Collection[str]) -> list[bool]:
    """Return which labels may stand for a missing value. "None" does not: it is often an action."""
    parts = [label.split("|") for label in labels]
    suspects = set(MISSING_NAMES) - {"None"}
    if any(not _REGIONS.isdisjoint(each) for each in parts):
        suspects.remove("NA")
    return [not suspects.isdisjoint(each) for each in parts]


def proposed_label(cell: str) -> str:
    """Return the label to declare for a cell: its canonical form, but in its own letter case."""
    text = label_text(cell)
    return text if (plain := identity(text)).casefold() == text.casefold() else plain


def label_index(labels: Labels, cell: str) -> int:
    """Return the index of a cell's label, or `EMPTY` or `UNDECLARED`."""
    if not (text := label_text(cell)):
        return EMPTY
    return UNDECLARED if (index := labels.find(text)) is None else index


def read_flags(cells: Cells, faults: Faults) -> NDArray[np.bool_]:
    parsed = _parse(cells)
    numbers = parsed.numbers
    bad = parsed.unread | ~(np.isnan(numbers) | np.isin(numbers, (0, 1)))
    cells.report(faults, _NOT_A_FLAG, bad)
    return cells.spread(numbers == 1)


def read_whole_numbers(
    cells: Cells, faults: Faults, usual_mark: str, rule: Rule = NOT_WHOLE
) -> NDArray[np.float64]:
    """Return one number for each distinct text, or NaN where it is missing or invalid."""
    parsed = _parse(cells, commas_group=usual_mark == ".")
    numbers, ambiguous = parsed.numbers, _matches(parsed.digits, _DECIMALS_OR_THOUSANDS)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < LARGEST_WHOLE)
    cells.report(faults, _AMBIGUOUS, ambiguous)
    cells.report(faults, rule, parsed.unread | ~(whole | ambiguous | np.isnan(numbers)))
    return np.where(whole & ~ambiguous, numbers, np.nan)


class Decimals:
    """Parse the numbers of one column, and infer which decimal mark it uses."""

    def __init__(
        self, usual_mark: str, *, are_totals: bool = False, unread: Rule = _NOT_A_NUMBER
    ) -> None:
        self._unread = unread
        self._usual_mark = usual_mark
        # Reports write a total of 1234 as `1,234`.
        self._commas_group = are_totals and usual_mark == "."
        self._proven_marks: set[str] = set()
        self._ambiguous = {".": Faults(), ",": Faults()}
        self._grouped = Faults()
        self._currency = ""

    def read(self, cells: Cells, faults: Faults) -> NDArray[np.float64]:
        """Return one number for each distinct text, or NaN where it is missing or invalid."""
        parsed = _parse(cells, commas_group=self._commas_group)
        cells.report(faults, self._unread, parsed.unread)
        ambiguous = _matches(parsed.digits, _DECIMALS_OR_THOUSANDS)
        for mark, undecided in self._ambiguous.items():
            marked = np.asarray(pc.match_substring(parsed.digits, mark)) & ~parsed.unread
            if (marked & ~ambiguous).any():
                self._proven_marks.add(mark)
            if not undecided.overflowed:
                cells.report(undecided, _AMBIGUOUS, marked & ambiguous)
        if self._commas_group and not self._grouped.overflowed:
            cells.report(self._grouped, _AMBIGUOUS, _matches(cells.distinct, _COMMA_GROUPED))
        if parsed.currencies:
            self._currency = self._currency or next(iter(parsed.currencies.values()))
            others = [index for index, each in parsed.currencies.items() if each != self._currency]
            cells.report(faults, _OTHER_CURRENCY, np.isin(np.arange(len(ambiguous)), others))
        return parsed.numbers

    def finish(self, faults: Faults) -> None:
        """Report ambiguous numbers such as `1,234`, unless the column settles their meaning."""
        for mark, undecided in self._ambiguous.items():
            if (self._proven_marks or {self._usual_mark}) != {mark}:
                faults.include(undecided)
        if "," in self._proven_marks:
            faults.include(self._grouped)


@dataclass(frozen=True)
class _Parsed:
    """For each distinct text: its number, whether it is invalid, and its normalised digits."""

    numbers: NDArray[np.float64]
    unread: NDArray[np.bool_]
    digits: pa.StringArray
    # The currency of each text that has one, by the text's index.
    currencies: dict[int, str]


def _parse(cells: Cells, *, commas_group: bool = False) -> _Parsed:
    texts = cells.distinct
    plain = _matches(texts, _PLAIN)
    missing = np.zeros(len(texts), np.bool_)
    currencies = {}
    if not plain.all():
        odd = pa.array(~plain)
        respelled, symbols = zip(*map(_normalised, texts.filter(odd).to_pylist()), strict=True)
        currencies = {int(i): s for i, s in zip(np.flatnonzero(~plain), symbols, strict=True) if s}
        missing[~plain] = [text in MISSING for text in respelled]
        texts = pc.replace_with_mask(texts, odd, pa.array(respelled, pa.string()))
        plain = _matches(texts, _PLAIN)
    if commas_group:
        grouped = _matches(texts, _COMMA_GROUPED)
        texts = pc.if_else(grouped, pc.replace_substring(texts, ",", ""), texts)
    numbers = np.full(len(texts), np.nan)
    digits = pc.replace_substring(texts.filter(pa.array(plain)), ",", ".")
    numbers[plain] = np.asarray(digits.cast(pa.float64()))
    numbers[np.isinf(numbers)] = np.nan
    return _Parsed(numbers, np.isnan(numbers) & ~missing, texts, currencies)


def _normalised(text: str) -> tuple[str, str]:
    """Return the text as plain digits, if it is a number, and its currency."""
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")
    if len(text) > _LONGEST_NUMBER:
        return text, ""
    if text in _WORDS:
        return str(_WORDS[text]), ""
    if text in MISSING:
        return text, ""
    if text.endswith("%"):
        return f"{_without_thousands(text[:-1].rstrip())}e-2", ""
    return _amount(" ".join(text.split())) or (_without_thousands(text), "")


def _amount(text: str) -> tuple[str, str] | None:
    if not (money := _MONEY.fullmatch(text)) or bool(money["open"]) != (money["close"] == ")"):
        return None
    symbols = list(filter(None, money.group("before", "inside", "after")))
    if len(symbols) > 1:
        return None
    currency, digits = "".join(symbols), money["digits"]
    if digits == "-":
        return ("0", currency) if currency else None
    if currency in _POINT_CURRENCIES and not money["after"] and re.match(_COMMA_GROUPED, digits):
        digits = digits.replace(",", "")
    # A text with two signs gets both, and so fails to parse.
    return money["sign"] + "-" * bool(money["close"]) + _without_thousands(digits), currency


def _without_thousands(text: str) -> str:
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
