"""A random part of a log, which is a function of its lines and not of their order or grouping.

A hash of a line's content would put all equal lines on one side, and with them their outcome. So
the n lines with one content are counted first, and k of them are taken:

    k ~ Binomial(n, share), drawn by inversion from a hash of the content and n

That is the distribution of a coin tossed for each line, so the part and the rest are independent
samples. With n in the hash, a log of few distinct lines does not repeat the same luck as it grows.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.segments.rows import Batch, Categories, Floats, Log, join

Keys = NDArray[np.uint64]

SEARCHED_SHARE = 1 / 3
_KEYS_AT_ONCE = 2**19
_MOST_FILES = 1024
_PARTS_BEFORE_JOINING = 64
_TALLY = np.dtype([("key", "u8"), ("lines", "f8")])


@dataclass(frozen=True)
class Sample:
    """`lines` holds each content once. `searched` is how many of each may shape segments."""

    log: Log
    lines: Batch
    searched: Floats

    @property
    def searched_lines(self) -> Batch:
        return replace(self.lines, weights=self.searched)[self.searched > 0]


def draw_sample(problem: ProblemSpec, log: Log, most: int) -> Sample:
    """About `most` lines, or all. Those searched are a third of the log at most."""
    share, contents = min(most / log.lines, 1.0), _Contents(problem, log.name)
    parts = [
        (keys[taken > 0], taken[taken > 0])
        for keys, lines in _tallies(contents, log)
        for taken in [_binomial(keys, lines, share, salt=1)]
    ]
    keys, taken = np.concatenate([k for k, _ in parts]), np.concatenate([n for _, n in parts])
    lines = replace(_gathered(contents, log, keys), weights=taken)
    # The rewards behind a total cannot be shared out, and to share out only the other lines would
    # change the actions' shares. So such a log is bounded whole, and shapes nothing.
    searched_share = 0.0 if lines.has_totals else min(SEARCHED_SHARE / share, 1.0)
    return Sample(log, lines, _binomial(keys, taken, searched_share, salt=2))


def _hashed(texts: Iterable[str]) -> Keys:
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def mixed(keys: Keys) -> Keys:
    """SplitMix64's finaliser: each bit of the result depends on all those of the key."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


class _Contents:
    """Hashes of lines. They come from names and not indices, which follow the order of uploads,
    and a missing value adds nothing, so declaring one more feature changes none."""

    def __init__(self, problem: ProblemSpec, dataset: str) -> None:
        self._observations = _hashed(f"observation {dataset} {o}" for o in problem.observations)
        self._actions = _hashed(f"action {action}" for action in problem.actions)
        self._salts = _hashed(["reward", *(f"feature {name}" for name, _ in problem.features)])

    def keys(self, batch: Batch) -> Keys:
        keys = self._observations[batch.observations] + self._actions[batch.actions]
        for salt, column in zip(self._salts, (batch.rewards, *batch.columns), strict=True):
            if isinstance(column, Categories):
                keys += np.append(mixed(_hashed(column.values) ^ salt), np.uint64(0))[column.codes]
            else:
                # Adding 0 turns -0 into 0.
                keys += mixed((column + 0.0).view(np.uint64) ^ salt) * ~np.isnan(column)
        if (propensities := batch.propensities) is not None:
            keys += mixed(propensities.view(np.uint64)) * ~np.isnan(propensities)
        return mixed(keys)


def _summed(keys: Keys, lines: Floats) -> tuple[Keys, Floats]:
    distinct, group = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(group, lines).astype(np.float64)


def _tallies(contents: _Contents, log: Log) -> Iterator[tuple[Keys, Floats]]:
    """Each content with its number of lines, by ascending key. They wait in temporary files, one
    for each range of keys, so that memory does not grow with the log."""
    files = min(int(log.lines // _KEYS_AT_ONCE) + 1, _MOST_FILES)
    starts = np.array([2**64 // files * index for index in range(1, files)], np.uint64)
    with TemporaryDirectory(prefix="ctpsrl-segments-") as folder:
        for batch in log.batches():
            keys, lines = _summed(contents.keys(batch), batch.weights)
            tally = np.empty(len(keys), _TALLY)
            tally["key"], tally["lines"] = keys, lines
            for index, part in enumerate(np.split(tally, np.searchsorted(keys, starts))):
                if len(part):
                    with Path(folder, f"{index:04}").open("ab") as file:
                        file.write(part.tobytes())
        for path in sorted(Path(folder).iterdir()):
            tally = np.fromfile(path, _TALLY)
            yield _summed(tally["key"], tally["lines"])


def _binomial(keys: Keys, n: Floats, share: float, salt: int) -> Floats:
    """The greatest k with u < P(K >= k) = I_share(k, n - k + 1), for a uniform u from the hash."""
    if share >= 1:
        return n
    bits = mixed(keys ^ mixed(n.view(np.uint64) + np.uint64(salt)))
    u = (bits >> np.uint64(11)) / 2.0**53
    low = (u < -np.expm1(n * np.log1p(-share))).astype(np.float64)
    high = n * low
    while (at := np.flatnonzero(low < high)).size:
        k = low[at] + np.ceil((high[at] - low[at]) / 2)
        reached = u[at] < betainc(k, n[at] - k + 1, share)
        low[at], high[at] = np.where(reached, k, low[at]), np.where(reached, high[at], k - 1)
    return np.asarray(low)


def _gathered(contents: _Contents, log: Log, wanted: Keys) -> Batch:
    """One line for each of the ascending keys, in their order."""
    lacking, parts, places = np.ones(len(wanted) + 1, bool), [], []
    lacking[-1], padded = False, np.append(wanted, np.uint64(0))
    for batch in log.batches():
        keys, first = np.unique(contents.keys(batch), return_index=True)
        place = np.searchsorted(wanted, keys)
        new = lacking[place] & (padded[place] == keys)
        lacking[place[new]] = False
        parts.append(batch[first[new]])
        places.append(place[new])
        if len(parts) == _PARTS_BEFORE_JOINING:
            parts = [join(parts)]
    return join(parts)[np.argsort(np.concatenate(places))]
