"""Turn a customer's id into an angle for a lottery, in a way that any SQL database can repeat.

Databases have no hash function in common. The angle is a weighted sum of the places in the alphabet
of the id's first and last characters. Stored policies depend on it, so it must never change.
"""

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.jit import Floats

ALPHABET = string.digits + string.ascii_lowercase
PADDING = "...."
FIRST_WEIGHTS = 31.14, 47.93, 59.21, 71.66
LAST_WEIGHTS = 83.87, 97.31, 103.55, 127.58


def angles_of(ids: pa.StringArray) -> Floats:
    """Return NaN where there is no id, which never wins a lottery."""
    padded = pc.binary_join_element_wise(PADDING, pc.ascii_lower(ids), PADDING, "")
    starts = (*range(4, 8), *range(-8, -4))
    angles, alphabet = np.zeros(len(ids)), pa.array(list(ALPHABET))
    for start, weight in zip(starts, FIRST_WEIGHTS + LAST_WEIGHTS, strict=True):
        places = pc.index_in(pc.utf8_slice_codeunits(padded, start, start + 1), alphabet)
        angles += weight * (np.asarray(places.fill_null(-1)) + 1)
    return np.where(np.asarray(pc.equal(ids, "").fill_null(True)), np.nan, angles)


def even_angles(count: int) -> Floats:
    """Stand in for the ids of logged rows. Steps of the golden angle spread out the most evenly."""
    return np.arange(count) * np.pi * (3 - 5**0.5)
