"""Hashing and looking up keys, against plain Python."""

import numpy as np
import pyarrow as pa

from ctpsrl.ingest.parser.keys import ABSENT, KeyTable, combined, keys_of, mark

FACTOR, WORD = 0xD6E8FEB86659FD93, 2**64
# More than two blocks.
ROWS = 70_000


def mixed(key):
    for _ in range(2):
        key = (key ^ key >> 32) * FACTOR % WORD
    return key ^ key >> 32


def hashed(text):
    data = text.encode()
    key = len(data) * FACTOR % WORD
    for start in range(0, len(data), 8):
        key = mixed(key ^ int.from_bytes(data[start : start + 8]))
    return key


def test_keys_are_those_that_earlier_releases_stored():
    texts = [("é" + str(n) * 9)[:n] for n in range(27)]
    keys = keys_of(pa.array(texts * 3_000)[1:])
    assert keys.tolist() == ([hashed(text) for text in texts] * 3_000)[1:]
    pairs = combined(keys, np.arange(len(keys), dtype=np.uint64))
    assert [int(pairs[n]) for n in (0, ROWS)] == [mixed(mixed(int(keys[n])) ^ n) for n in (0, ROWS)]


def test_a_table_finds_the_first_occurrence_of_each_key():
    numbers = np.random.default_rng(0).integers(0, 2 * ROWS, (2, ROWS)).astype(np.uint64)
    keys, queries = (combined(each, each) for each in numbers)
    table, first = KeyTable(keys), {}
    assert table.fill().tolist() == [first.setdefault(k, n) for n, k in enumerate(keys.tolist())]
    assert table.find(queries).tolist() == [first.get(key, ABSENT) for key in queries.tolist()]


def test_marking_reports_all_but_the_first_of_each_index():
    indices = np.random.default_rng(0).integers(0, ROWS, ROWS, np.int32)
    marked = np.zeros(ROWS, bool)
    distinct, first = np.unique(indices, return_index=True)
    assert np.array_equal(np.flatnonzero(~mark(marked, indices)), np.sort(first))
    assert np.array_equal(np.flatnonzero(marked), distinct)
