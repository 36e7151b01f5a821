"""Turn a customer's id into an angle for a lottery, in a way that any SQL database can repeat.

Databases have no hash function in common. The angle is a large multiple of the sine of a weighted
sum of the places in the alphabet of the id's first and last characters. Stored policies depend on
it, so it must never change.
"""

import math
import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.jit import Floats

ALPHABET = string.digits + string.ascii_lowercase
# Ids often differ only in the middle, as in "user123@example.com", so both ends are long.
_END = 24
PADDING = "." * _END
# The roots of primes have no common period.
_PRIMES = [n for n in range(2, 224) if all(n % k for k in range(2, n))]
_WEIGHTS = tuple(round(10 * math.sqrt(prime), 3) for prime in _PRIMES)
FIRST_WEIGHTS, LAST_WEIGHTS = _WEIGHTS[:_END], _WEIGHTS[_END:]
# The sums of consecutive ids form a lattice, whose sines would not be evenly spread.
SPREAD = 10_000


def angles_of(ids: pa.StringArray) -> Floats:
    """Return NaN where there is no id, which never wins a lottery."""
    padded = pc.binary_join_element_wise(PADDING, pc.ascii_lower(ids), PADDING, "")
    starts = (*range(_END, 2 * _END), *range(-2 * _END, -_END))
    angles, alphabet = np.zeros(len(ids)), pa.array(list(ALPHABET))
    for start, weight in zip(starts, FIRST_WEIGHTS + LAST_WEIGHTS, strict=True):
        places = pc.index_in(pc.utf8_slice_codeunits(padded, start, start + 1), alphabet)
        angles += weight * (np.asarray(places.fill_null(-1)) + 1)
    return np.where(np.asarray(pc.equal(ids, "").fill_null(True)), np.nan, SPREAD * np.sin(angles))


def even_angles(count: int) -> Floats:
    """Stand in for the ids of logged rows. Steps of the golden angle spread out the most evenly."""
    return np.arange(count) * np.pi * (3 - 5**0.5)
