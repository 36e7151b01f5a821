"""Give whole columns of ids and categories the canonical form that live requests get."""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.ingest.parser.keys import keys_of
from ctpsrl.ingest.parser.rows import NO_CLUSTER
from ctpsrl_client.fields import MISSING_NAMES
from ctpsrl_client.identity import NO_UNIT, RESPELLED, UUID, identity

CLUSTER_BITS = 24

# NA is also Namibia and North America, and None is often a plan or a discount.
NO_CATEGORY = frozenset({"", *MISSING_NAMES}) - {"NA", "None"}
# A text that has only these characters is canonical.
_PLAIN_CHARACTERS = (string.ascii_lowercase + string.digits + "_-|").encode()
_UNUSUAL = rf"[^!-&(-~]|(?:^|\|)(?:{RESPELLED})(?:\||$)"
# Whole columns often have one of these forms, so Arrow applies what `identity` would do to them.
_SHORTCUTS = {
    r"^[0-9]+\.0$": lambda texts: pc.utf8_slice_codeunits(texts, 0, -2),
    f"^{UUID}$": pc.ascii_lower,
}


def category_of(value: str | float | None) -> str | None:
    """Return the canonical form of a category, or None if it is missing."""
    text = "" if value is None else identity(str(value))
    return None if text in NO_CATEGORY else text


def categories_of(texts: pa.StringArray) -> pa.StringArray:
    """Apply `category_of` to an array."""
    return _without(identities(texts), NO_CATEGORY)


def units_of(ids: pa.StringArray) -> pa.StringArray:
    """Replace with null each canonical id that stands for nobody."""
    return _without(ids, NO_UNIT)


def cluster_codes(ids: pa.StringArray) -> NDArray[np.int32]:
    """Return the short hash that is stored in place of each canonical id, and must never change.

    It is too short to recover an id from. Two clusters that share one are merged, which is valid.
    """
    codes = (keys_of(ids) >> np.uint64(64 - CLUSTER_BITS)).astype(np.int32)
    return np.where(np.asarray(ids.is_valid()), codes, NO_CLUSTER) if ids.null_count else codes


def _without(texts: pa.StringArray, missing: frozenset[str]) -> pa.StringArray:
    is_missing = pc.is_in(texts, pa.array(list(missing)))
    return pc.if_else(is_missing, None, texts) if is_missing.true_count else texts


def identities(texts: pa.StringArray) -> pa.StringArray:
    """Apply `identity` to an array. Only unusual texts go through Python."""
    if not bytes(texts.buffers()[2] or b"").translate(None, _PLAIN_CHARACTERS):
        return texts
    unusual = pc.match_substring_regex(texts, _UNUSUAL).fill_null(False)
    for pattern, convert in _SHORTCUTS.items() if unusual.true_count else ():
        if (fits := pc.match_substring_regex(texts, pattern).fill_null(False)).true_count:
            texts, unusual = pc.if_else(fits, convert(texts), texts), pc.and_not(unusual, fits)
    if not unusual.true_count:
        return texts
    encoded = texts.filter(unusual).dictionary_encode()
    respelled = pa.array(map(identity, encoded.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(texts, unusual, respelled.take(encoded.indices))
