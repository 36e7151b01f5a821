"""A random stream for each (seed, position), begun in nanoseconds.

Making a NumPy Generator takes several times as long as a decision. So each thread keeps one, on
NumPy's SFC64, and compiled code writes its state. SFC64's step is invertible and its state includes
a counter, so streams that start at the same count from different states never meet.
"""

import ctypes
import os
import random
import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Handle, hold, subroutine

# SFC64's three words and its counter, then one that holds the unused half of a 32-bit draw.
_STATE_WORDS = 5
_WORD = 2**64 - 1
# Streams whose starts differ in one bit look alike at first. This is well past where that ends.
_DISCARDED = 32


class Streams(NamedTuple):
    generator: np.random.Generator
    state: NDArray[np.uint64]  # (5,) the generator's own memory


class _PerThread(threading.local):
    @cached_property
    def streams(self) -> Handle[Streams]:
        bits = np.random.SFC64(0)
        words = (ctypes.c_uint64 * _STATE_WORDS).from_address(bits.ctypes.state_address)
        return hold(Streams(np.random.Generator(bits), np.ctypeslib.as_array(words)))


this_thread = _PerThread()

unseeded = random.Random()
"""For ids, and agents without a seed. Asking the system each time would cost as much as a draw."""
# Workers that are forked with a loaded agent must not all explore alike.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=unseeded.seed)


def draw_seed(generator: np.random.Generator) -> int:
    return int(generator.integers(2**63))


@subroutine
def begin_stream(streams: Streams, seed: int, position: int) -> None:
    """Sets `streams.generator` to the start of this stream."""
    generator, state = streams
    state[0], state[1], state[2], state[3], state[4] = seed, position, 0, 1, 0
    for _ in range(_DISCARDED):
        generator.random()


def luck_of(seed: int, number: int, purpose: int) -> float:
    """Uniform on [0, 1), for a choice beside the `number`-th draw. It is SplitMix64's mixing."""
    z = (seed * 0xD1342543DE82EF95 + (4 * number + purpose) * 0x9E3779B97F4A7C15) & _WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _WORD
    return (z >> 11) / 2**53
