"""How often unrelated logs are taken for repeats, and whether real repeats are found."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctpsrl.ingest.parser.keys import combined
from ctpsrl.ingest.uploads.fingerprints import Fingerprints
from ctpsrl.ingest.uploads.matching import Evidence, match_in_any_order, match_in_order


def hashed(numbers):
    return combined(np.zeros(len(numbers), np.uint64), np.asarray(numbers, np.uint64) + 1)


def day(rng, size, kinds, rate, ids, is_sorted):
    contents, rewards = rng.integers(kinds, size=size), rng.random(size) < rate
    order = np.lexsort((rewards, contents)) if is_sorted else slice(None)
    numbers = hashed(np.arange(size)) if ids else None
    rewards = rewards[order].astype(np.float32)
    details, inferred = np.ones(size), np.zeros(size, np.uint8)
    return Fingerprints(numbers, hashed(contents[order]), rewards, details, inferred, None, ids)


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_independent_logs_are_never_merged_and_seldom_refused(ids, is_sorted):
    rng, outcomes = np.random.default_rng(0), Counter()
    for _ in range(600):
        kinds, rate = rng.choice([2, 6, 50, 5000]), rng.choice([0.03, 0.5])
        size = rng.choice([60, 300, 2000])
        sizes = size, rng.choice([size, size + rng.integers(size), 4 * size])
        old, new = (day(rng, n, kinds, rate, ids, is_sorted) for n in sizes)
        matches = match_in_order(old, new, 0), match_in_any_order(old, new, 0)
        best = max(matches, key=lambda match: match.evidence)
        outcomes["refused" if best.doubt else "merged" if best.size else "new"] += 1
    assert not outcomes["merged"]
    assert outcomes["refused"] <= 6, outcomes


@pytest.mark.parametrize(("kinds", "rate", "overlap"), [(2, 0.5, 40), (2, 0.03, 80), (50, 0.5, 15)])
def test_an_overlap_without_ids_is_found_exactly(kinds, rate, overlap):
    rng = np.random.default_rng(1)
    for _ in range(100):
        log = day(rng, 1000, kinds, rate, ids=False, is_sorted=False)
        match = match_in_order(log[:500], log[500 - overlap :], 0)
        assert match[:3] == (Evidence.CERTAIN, slice(500 - overlap, 500), slice(0, overlap))


def test_ids_that_an_earlier_version_stored_as_spelled_are_recognised():
    def keys(episodes):
        table = pa.table({"episode": episodes, "action": [0, 0]})
        pq.write_table(table, sink := pa.BufferOutputStream(), store_schema=False)
        columns = frozenset(table.column_names)
        return list(Fingerprints.of([sink.getvalue().to_pybytes()], 2, columns, 1).keys())

    uuid = "123e4567-e89b-12d3-a456-426614174000"
    assert keys(["1001.0", uuid.upper()]) == keys(["1001", uuid]) != keys(["1002", uuid])
