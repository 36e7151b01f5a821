"""Helpers for dense arrays, and for sparse matrices of shape (pairs, outcomes)."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ctpsrl.jit import Floats, Integers


def ratio(numerator: Floats, denominator: Floats, default: Floats | float = 0.0) -> Floats:
    """Divide elementwise, and return `default` where the denominator is not positive."""
    is_defined = denominator > 0
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1.0), default)


def group_sums(groups: Integers, values: Floats, size: int) -> Floats:
    """Sum `values` by group, where the groups are numbered from 0 to `size - 1`."""
    return np.asarray(np.bincount(groups, values, size), np.float64)


def numbered(*keys: Integers) -> Integers:
    """Number the combinations of the keys that occur, from 0."""
    combined = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        combined = combined * (int(key.max(initial=0)) + 1) + key
    return np.asarray(np.unique(combined, return_inverse=True)[1])


def pair_sums(matrix: csr_array) -> Floats:
    """Sum each pair's entries over the outcomes."""
    return np.asarray(matrix.sum(axis=1), np.float64)


def entry_pairs(matrix: csr_array) -> NDArray[np.intp]:
    """Return the pair that each stored entry belongs to."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_data(matrix: csr_array, data: Floats) -> csr_array:
    """Return a matrix that stores `data` at the same entries as `matrix`."""
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def entries_at(matrix: csr_array, pattern: csr_array) -> Floats:
    """Return the values of `matrix` at the entries that `pattern` stores."""
    return np.asarray(matrix[entry_pairs(pattern), pattern.indices]) if pattern.nnz else np.empty(0)
