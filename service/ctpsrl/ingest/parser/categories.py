"""The one form of a category, in which a log's cell and a live decision's value are equal."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.domain.problem import canonical
from ctpsrl.ingest.parser.cells import MISSING_NAMES
from ctpsrl.ingest.parser.values import plainer

# NA is also Namibia and North America, and None is often a plan or a discount.
_MISSING = frozenset({"", *MISSING_NAMES}) - {"NA", "None"}
_SPELLINGS = {
    **dict.fromkeys(_MISSING),
    **{spell(word): word for word in ("true", "false") for spell in (str.title, str.upper)},
    "-0": "0",
}
_RESPELLED = pa.array(list(_SPELLINGS), pa.string())
# Text that `canonical` and `plainer` leave alone.
_PLAIN = r"^[\w-]+( [\w-]+)*$"


def category_of(value: str | float | None) -> str | None:
    """None if it is missing. 1, 1.0 and "1.0" are "1", and True and "TRUE" are "true"."""
    if value is None:
        return None
    text = canonical(str(value))
    if "." in text or "'" in text:
        text = plainer(text)
    return _SPELLINGS.get(text, text)


def categories_of(texts: pa.StringArray) -> pa.StringArray:
    """`category_of` for texts without nulls. Ids are too many to go through Python."""
    plain = np.asarray(pc.match_substring_regex(texts, _PLAIN))
    odd = pa.array(~plain | np.asarray(pc.is_in(texts, _RESPELLED)))
    respelled = pa.array(map(category_of, texts.filter(odd).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, odd, respelled)
