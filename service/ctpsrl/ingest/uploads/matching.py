"""Find the rows that a new log has in common with one earlier upload.

Two equal rows prove nothing: a log may have only four kinds of row, and ids are often reused. So
rows are matched only if the two logs agree in more than coincidence explains, in the order of their
rows, in the rows that share an id, or in how often each kind of row occurs. Agreement is measured
in bits: an agreement of b bits has a probability of about 2^-b between unrelated logs.
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, gammaln, log_ndtr

from ctpsrl.ingest.parser.keys import ABSENT, Keys, combined, mark
from ctpsrl.ingest.uploads.fingerprints import Cells, Fingerprints

Indices = NDArray[Any] | slice

CERTAIN_BITS, SUSPICIOUS_BITS = 30, 11
# Two copies of a log may differ by corrections, in up to this share of the rows that would differ
# between unrelated logs.
_CORRECTIONS = 0.1
_SAMPLE_ROWS = _BLOCK_ROWS = 2**16
_GROUP_ROWS = 10
_NO_ROWS = np.empty(0, np.int32)


class Evidence(IntEnum):
    """What a comparison shows, from the weakest to the strongest."""

    NONE = auto()
    # The new log has at least as many rows of each kind, as any much larger log would.
    CONTAINED = auto()
    # The same ids stand for different rows.
    REUSED_IDS = auto()
    # A few ids are shared. They are the same rows, unless the dataset's ids are known to be reused.
    FEW_IDS = auto()
    AMBIGUOUS = auto()
    CERTAIN = auto()


class Match(NamedTuple):
    """The result of a comparison. `old` and `new` select the pairs of rows that are the same.

    `doubt` says why that cannot be told, as a clause in which "that upload" is the earlier one.
    """

    evidence: Evidence
    old: Indices = _NO_ROWS
    new: Indices = _NO_ROWS
    doubt: str = ""

    def in_blocks(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield `old` and `new` a block at a time."""

        def part(rows: Indices, block: slice) -> Indices:
            if isinstance(rows, slice):
                return slice(rows.start + block.start, rows.start + block.stop)
            return rows[block]

        return ((part(self.old, block), part(self.new, block)) for block in _blocks(self.size))

    @property
    def size(self) -> int:
        return self.new.stop - self.new.start if isinstance(self.new, slice) else len(self.new)


_NO_MATCH = Match(Evidence.NONE)


def match_in_order(old: Fingerprints, new: Fingerprints, prior_bits: float) -> Match:
    """Look for one log inside the other, or for one that ends as the other begins.

    `prior_bits` is the evidence from outside the rows, which may be negative.
    """
    found = [_NO_MATCH]
    is_grouped = old.counts is not None or new.counts is not None
    # Rewards may have arrived since. Tables of counts list the same groups every day, though.
    for rewards in (True,) if is_grouped else (True, False):
        sides = [(each, each.letters(rewards=rewards)) for each in (old, new)]
        for is_old_first in (False, True):
            (outer, haystack), (inner, needle) = sides if is_old_first else sides[::-1]
            start, length = _longest_prefix(needle, haystack)
            length = _equal_rows(inner[:length], outer[start : start + length], rewards)
            if not length:
                continue
            runs = slice(start, start + length), slice(0, length)
            in_old, in_new = runs if is_old_first else runs[::-1]
            ends_together = start + length == len(outer)
            bits = prior_bits + _information(old[in_old], rewards)
            bits -= 0 if ends_together or not start else np.log2(len(outer))
            if not (rewards or _rewards_agree(old.rewards[in_old], new.rewards[in_new])):
                continue
            if bits >= CERTAIN_BITS and (ends_together or length == len(inner)):
                found.append(Match(Evidence.CERTAIN, in_old, in_new))
            elif bits >= SUSPICIOUS_BITS and rewards:
                doubt = f"{length:,} of its consecutive rows are equal to rows of that upload"
                found.append(Match(Evidence.AMBIGUOUS, doubt=doubt))
        best = max(found, key=lambda match: (match.evidence, match.size))
        if best.evidence == Evidence.CERTAIN:
            break
    return best


def _longest_prefix(needle: NDArray[np.uint8], haystack: NDArray[np.uint8]) -> tuple[int, int]:
    """Return the start and the length of the longest prefix of `needle` in `haystack`."""
    text, start, length = haystack.tobytes(), 0, 0
    # Each round finds a longer prefix. Only sorted logs need many, and their order shows nothing.
    for _ in range(64):
        if length == len(needle) or (at := text.find(needle[: length + 1].tobytes(), start)) < 0:
            break
        start, length = at, _common_length(needle, haystack[at:])
    return start, length


def _equal_rows(first: Fingerprints, second: Fingerprints, rewards: bool) -> int:
    """Return how many rows are equal before the first that differ."""
    for block in _blocks(len(first)):
        keys = (each[block].keys(rewards=rewards) for each in (first, second))
        if (equal := block.start + _common_length(*keys)) < block.stop:
            return int(equal)
    return len(first)


def _common_length(first: NDArray[Any], second: NDArray[Any]) -> int:
    differs = first[: len(second)] != second[: len(first)]
    return int(differs.argmax()) if differs.any() else len(differs)


def _blocks(size: int) -> Iterator[slice]:
    """Divide a range into slices, so that work on a large log needs no large temporary arrays."""
    return (slice(at, min(at + _BLOCK_ROWS, size)) for at in range(0, size, _BLOCK_ROWS))


def _information(run: Fingerprints, rewards: bool) -> float:
    """Estimate the bits in a sequence of rows, erring low. Ids are left out, as they may count up.

    Each stretch of equal rows adds -log2 of that row's frequency, unless it continues a pattern
    that was seen before. Sorted and periodic logs therefore have little information.
    """
    run = run[:_SAMPLE_ROWS]
    keys = replace(run, ids=None).keys(rewards=rewards, counts=False)
    _, kind, frequency = np.unique(keys, return_inverse=True, return_counts=True)
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    patterns = combined(keys[starts], np.diff(starts, append=len(keys)).astype(np.uint64))
    for shift in (1, 2, 4):
        patterns[shift:] = combined(patterns[shift:], patterns[:-shift])
    novel = starts[np.unique(patterns, return_index=True)[1]]
    bits = np.log2(len(keys) / frequency[kind[novel]]).sum()
    if run.counts is not None:
        # A count of n varies by about its square root from one log to the next.
        bits += np.log2(np.unique(run.counts[novel]).clip(1)).sum() / 2
    return float(bits)


def match_in_any_order(old: Fingerprints, new: Fingerprints, prior_bits: float) -> Match:
    """Match rows by their ids or, where ids do not tell rows apart, by their counts."""
    by_id = _match_by_id(old, new, prior_bits)
    if by_id is not None and (old.ids is not None or by_id.evidence == Evidence.CERTAIN):
        return by_id
    by_id = by_id or _compare_repeated_ids(old, new, prior_bits)
    found = [by_id, _match_by_counts(old, new, prior_bits), _match_groups(old, new, prior_bits)]
    return max(found, key=lambda match: match.evidence)


def _match_by_id(old: Fingerprints, new: Fingerprints, prior_bits: float) -> Match | None:
    """Compare the rows that share an id. Return None if most such ids belong to several rows.

    In a log with no ids the contents serve instead, since they may hold many distinct features.
    """
    if old.ids is None and (old.counts is not None or new[:_SAMPLE_ROWS].index[1].mean() > 0.5):
        return None
    table, is_shared = new.index
    places = np.empty(len(old), np.int32)
    for block in _blocks(len(old)):
        places[block] = table.find(old.identifiers[block])
    if old.ids is not None:
        places[old.ids == 0] = ABSENT
    in_old = np.arange(len(old), dtype=np.int32)[places != ABSENT]
    if not len(in_old):
        return None if old.ids is not None and not old.ids.any() else _NO_MATCH
    in_new, is_hit_twice = places[in_old], np.zeros(len(new), np.bool_)
    del places
    is_hit_twice[in_new[mark(np.zeros(len(new), np.bool_), in_new)]] = True
    is_single = ~(is_shared[in_new] | is_hit_twice[in_new])
    if is_single.mean() < 0.5:
        return None
    if not (are_all_single := is_single.all()):
        in_old, in_new = in_old[is_single], in_new[is_single]

    sample = slice(None, None, len(in_old) // _SAMPLE_ROWS + 1)
    olds, news = old[in_old[sample]], new[in_new[sample]]
    before, after = olds.rewards, news.rewards
    agrees, varied = olds.contents == news.contents, _variation(olds.contents)
    agree_on_rewards = _rewards_agree(before[agrees], after[agrees])
    have_same_rewards = not _changed(before, after)[agrees].any()
    # Whether a reward equals its neighbour's carries at least a bit, and so does an action.
    reward_bits = prior_bits + _variation(before[agrees])
    if old.ids is None:
        if reward_bits < CERTAIN_BITS or _changed(before, after).sum() > _CORRECTIONS * reward_bits:
            return _NO_MATCH
        if are_all_single and have_same_rewards:
            return Match(Evidence.CERTAIN, in_old, in_new)
        doubt = f"{len(in_old):,} of its rows have the same features as rows of that upload"
        return Match(Evidence.AMBIGUOUS, doubt=doubt)

    shared = f"it shares {len(in_old):,} ids with that upload"
    if (~agrees).sum() > _CORRECTIONS * varied and not (
        have_same_rewards and reward_bits >= CERTAIN_BITS
    ):
        changes, by_chance = _changed(before, after).sum(), _variation(before)
        if by_chance >= CERTAIN_BITS and changes < min(
            0.7 * by_chance, by_chance - 6 * by_chance**0.5
        ):
            doubt = f"{shared}, and many of those rows agree but many others do not"
            return Match(Evidence.AMBIGUOUS, doubt=doubt)
        return Match(Evidence.REUSED_IDS)

    evidence = Evidence.CERTAIN if reward_bits + varied >= SUSPICIOUS_BITS else Evidence.FEW_IDS
    is_partial = len(in_old) < min(len(old), len(new))
    # Ids that coincide within each log, as times do, coincide about half as often between them.
    if (
        evidence == Evidence.FEW_IDS
        and is_partial
        and len(in_old) <= old.repeated_ids + new.repeated_ids
    ):
        return Match(Evidence.REUSED_IDS)
    if not agree_on_rewards:
        doubt = f"{shared}, and those rows have the same actions but other rewards"
        return Match(min(evidence, Evidence.AMBIGUOUS), doubt=doubt)
    if old.has_inferred_steps and is_partial and not (agrees.all() and have_same_rewards):
        doubt = f"{shared}, and without steps some episodes may be cut in different places"
        return Match(min(evidence, Evidence.AMBIGUOUS), doubt=doubt)
    if evidence == Evidence.FEW_IDS and old.is_numbered and new.is_numbered:
        return Match(evidence, doubt=f"{shared}, but those may be only row numbers")
    lacks_ids = not (old.ids.all() or new.ids is None or new.ids.all())
    if are_all_single and not lacks_ids:
        is_same = old.contents[in_old] == new.contents[in_new]
        if not is_same.all():
            in_old, in_new = in_old[is_same], in_new[is_same]
        return Match(evidence, in_old, in_new)
    merged = merge(old, new)
    if lacks_ids and merged.size < min(len(old), len(new)):
        return Match(Evidence.AMBIGUOUS, doubt=f"{shared}, and both also have rows with no id")
    return merged._replace(evidence=evidence)


def _compare_repeated_ids(old: Fingerprints, new: Fingerprints, prior_bits: float) -> Match:
    """Look for an overlap between logs in which an id has several rows, as a customer does.

    Two rows with the same id are equal no more often across unrelated logs than within one log.
    An excess shows that some rows are repeats, though not which ones.
    """
    if old.ids is None or new.ids is None:
        return _NO_MATCH

    def pairs(first: Cells, second: Cells) -> tuple[float, float]:
        """Count the pairs of rows with equal keys, across the two logs and within them."""
        sizes = first.decisions.astype(np.float64), second.decisions.astype(np.float64)
        within = sum(float(n @ (n - 1)) for n in sizes) / 2
        return float(sizes[0] @ second.at(first.keys)), within

    ids_across, ids_within = pairs(Cells.of(old.ids, old.counts), Cells.of(new.ids, new.counts))
    equal_across, equal_within = pairs(old.cells, new.cells)
    expected = ids_across * (equal_within + 1) / (ids_within + 1)
    variance = 1 + expected + expected**2 / (equal_within + 1)
    bits = prior_bits - log_ndtr((expected - equal_across) / variance**0.5) / np.log(2)
    doubt = "the rows that share an id with that upload are equal more often than chance explains"
    return Match(Evidence.AMBIGUOUS, doubt=doubt) if bits >= SUSPICIOUS_BITS else _NO_MATCH


def _match_groups(old: Fingerprints, new: Fingerprints, prior_bits: float) -> Match:
    """Where an id stands for many rows, as a date does, compare the counts at the shared ids."""
    if old.ids is None or new.ids is None:
        return _NO_MATCH
    shared = np.intersect1d(old.ids, new.ids)
    in_old, in_new = (np.flatnonzero(np.isin(ids, shared)) for ids in (old.ids, new.ids))
    old, new = old[in_old], new[in_new]
    if min(old.decisions, new.decisions) <= _GROUP_ROWS * len(shared):
        return _NO_MATCH
    match = _match_by_counts(old, new, prior_bits)
    if match.evidence == Evidence.CONTAINED:
        return _NO_MATCH
    return match._replace(old=in_old[match.old], new=in_new[match.new])


def _variation(values: NDArray[Any]) -> int:
    """Count the values that differ from the one before, as those of an unrelated log would."""
    return int(np.count_nonzero(_changed(values[1:], values[:-1])))


def _changed(before: NDArray[Any], after: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which values differ, leaving out those that are NaN on either side."""
    return (before < after) | (before > after)


def _rewards_agree(before: NDArray[np.float32], after: NDArray[np.float32]) -> bool:
    """Return whether rewards differ only by a few corrections, and by those that have arrived.

    A reward that has not arrived is unknown or, after a left join, 0.
    """
    corrected = _changed(before, after) & (before != 0)
    return bool(corrected.sum() <= _CORRECTIONS * _variation(before) / 2)


def _match_by_counts(old: Fingerprints, new: Fingerprints, prior_bits: float) -> Match:
    """Check whether one log has at least as many rows of every kind as the other."""
    is_grouped = old.counts is not None or new.counts is not None
    has_grown = new.decisions > old.decisions
    small, large = (old.cells, new.cells) if has_grown else (new.cells, old.cells)
    if (large.at(small.keys) < small.decisions).any():
        if not (is_grouped and has_grown):
            return _NO_MATCH
        # The rewards of a group are totals or substitutes, which change as the group grows.
        small, large = (Cells.of(x.keys(rewards=False, counts=False), x.counts) for x in (old, new))
        is_contained = (large.at(small.keys) >= small.decisions).all()
        return Match(Evidence.CONTAINED) if is_contained else _NO_MATCH

    bits = prior_bits + _surprise_of_containing(small, large)
    if bits >= CERTAIN_BITS:
        merged = merge(old, new)
        if merged.size == min(len(old), len(new)):
            return merged
    if bits >= SUSPICIOUS_BITS:
        doubt = "every kind of row occurs " + (
            "as often in it as in that upload"
            if new.decisions == old.decisions
            else f"at {'least' if has_grown else 'most'} as often in it as in that upload"
        )
        return Match(Evidence.AMBIGUOUS, doubt=doubt)
    return Match(Evidence.CONTAINED) if new.decisions >= old.decisions else _NO_MATCH


def _surprise_of_containing(small: Cells, large: Cells) -> float:
    """Return -log2 of the probability that one independent sample contains another.

    Given the t rows of one kind in both samples, the number in the larger is Binomial(t, p), where
    p is its share of all rows. Equal samples need exactly t / 2 in every cell but the last.
    """
    share = large.decisions.sum() / (large.decisions.sum() + small.decisions.sum())
    fewer, more = small.decisions[:_SAMPLE_ROWS], large.at(small.keys[:_SAMPLE_ROWS])
    if share == 0.5:
        bits = 2 * fewer - (gammaln(2 * fewer + 1) - 2 * gammaln(fewer + 1)) / np.log(2)
        return float(bits.sum() - bits.max())
    totals = (fewer + more).astype(np.int64)
    by_cell = -np.log2(bdtrc((totals + 1) // 2 - 1, totals, share)).sum()
    # Good and Turing: with f1 kinds of row seen once and f2 twice, an independent row is of an
    # unseen kind f1 / (2 f2) times as often as of a kind that was seen once.
    once, twice = (np.count_nonzero(large.decisions == n) for n in (1, 2))
    return float(max(by_cell, np.count_nonzero(more == 1) * np.log2(1 + once / (2 * twice + 2))))


def merge(old: Fingerprints, new: Fingerprints) -> Match:
    """Pair equal rows, and then rows that differ only in a reward that may have changed."""
    in_old, in_new = _pair_equal(old.keys(), new.keys())
    old_rest = np.isnan(old.rewards) if old.ids is None else old.ids != 0
    new_rest = np.ones(len(new), np.bool_)
    old_rest[in_old] = new_rest[in_new] = False
    rest = np.flatnonzero(old_rest), np.flatnonzero(new_rest)
    if len(rest[0]) and len(rest[1]):
        more = _pair_equal(old[rest[0]].keys(rewards=False), new[rest[1]].keys(rewards=False))
        in_old, in_new = np.append(in_old, rest[0][more[0]]), np.append(in_new, rest[1][more[1]])
    return Match(Evidence.CERTAIN, in_old, in_new)


def match_remaining(
    old: Fingerprints, new: Fingerprints, in_old: NDArray[np.bool_], in_new: NDArray[np.bool_]
) -> Match:
    """Pair the selected rows that have the same id and contents, whatever their rewards."""
    olds = np.flatnonzero(in_old & (old.identifiers != 0))
    news = np.flatnonzero(in_new & (new.identifiers != 0))
    if not (len(olds) and len(news)):
        return _NO_MATCH
    pairs = _pair_equal(old[olds].keys(rewards=False), new[news].keys(rewards=False))
    return Match(Evidence.CERTAIN, olds[pairs[0]], news[pairs[1]])


def _pair_equal(first: Keys, second: Keys) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the indices of as many pairs of equal keys as possible, using no index twice."""

    def paired(keys: Keys, own: Cells, other: Cells) -> NDArray[np.int32]:
        pairs = np.minimum(own.decisions, other.at(own.keys))
        lengths = np.column_stack([pairs, own.decisions - pairs]).ravel()
        is_paired = np.repeat(np.tile([True, False], len(pairs)), lengths)
        return np.asarray(np.argsort(keys)[is_paired], np.int32)

    cells = Cells.of(first, None), Cells.of(second, None)
    return paired(first, *cells), paired(second, *cells[::-1])
