"""Normalise categories, so that a cell of a log and a value in a live request compare equal."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.domain.problem import canonical
from ctpsrl.ingest.parser.values import plainer
from ctpsrl_client.fields import MISSING_NAMES

# NA is also Namibia and North America, and None is often a plan or a discount.
_MISSING = frozenset({"", *MISSING_NAMES}) - {"NA", "None"}
_SPELLINGS = {
    **dict.fromkeys(_MISSING),
    **{spell(word): word for word in ("true", "false") for spell in (str.title, str.upper)},
    "-0": "0",
}
_RESPELLED = pa.array(list(_SPELLINGS), pa.string())
# Matches text that `canonical` and `plainer` would leave unchanged.
_PLAIN = r"^[\w-]+( [\w-]+)*$"


def category_of(value: str | float | None) -> str | None:
    """Normalise a category, or return None if it is missing. 1.0 gives "1", and "TRUE" "true"."""
    if value is None:
        return None
    text = canonical(str(value))
    if "." in text or "'" in text:
        text = plainer(text)
    return _SPELLINGS.get(text, text)


def categories_of(texts: pa.StringArray) -> pa.StringArray:
    """Apply `category_of` to an array without nulls. Only unusual texts go through Python."""
    plain = np.asarray(pc.match_substring_regex(texts, _PLAIN))
    odd = pa.array(~plain | np.asarray(pc.is_in(texts, _RESPELLED)))
    respelled = pa.array(map(category_of, texts.filter(odd).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, odd, respelled)
