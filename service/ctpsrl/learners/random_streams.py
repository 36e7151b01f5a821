"""A separate random stream for each (seed, position), which takes nanoseconds to start.

Creating a NumPy Generator takes several times as long as a decision, and so does setting its state
through the public interface. So each thread keeps one SFC64 generator, and compiled code overwrites
its state in memory. This is the only file that relies on NumPy's private layout of that state.

SFC64's step is invertible and its state includes a counter, so streams that start at the same count
from different states never overlap.
"""

import ctypes
import os
import random
import threading
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Handle, compiled, subroutine

# The state is three words and a counter, then a word for the unused half of a 32-bit draw.
_STATE_WORDS = 5
_WORD = 2**64 - 1
# Streams whose starts differ in one bit are correlated at first, so these draws are discarded.
_DISCARDED = 32


class Streams(NamedTuple):
    generator: np.random.Generator
    state: NDArray[np.uint64]  # (5,) a view of the generator's own memory


@compiled
def _new_handle(streams: Streams) -> Handle[Streams]:
    return Handle(streams)


class _PerThread(threading.local):
    @cached_property
    def streams(self) -> Handle[Streams]:
        bits = np.random.SFC64(0)
        words = (ctypes.c_uint64 * _STATE_WORDS).from_address(bits.ctypes.state_address)
        if list(words) != [*bits.state["state"]["state"], 0]:
            raise RuntimeError(
                f"NumPy {np.__version__} stores a generator's state in a way that ctpsrl does not "
                "know. Upgrade ctpsrl, or install an earlier NumPy."
            )
        streams = Streams(np.random.Generator(bits), np.ctypeslib.as_array(words))
        handle = _new_handle(streams)
        handle.value = streams
        return handle


this_thread = _PerThread()

# Ids and unseeded agents use this. Asking the system each time would cost as much as a draw.
unseeded = random.Random()
# Workers that are forked with a loaded agent must not all explore alike.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=unseeded.seed)


def draw_seed(generator: np.random.Generator) -> int:
    return int(generator.integers(2**63))


@subroutine
def begin_stream(streams: Streams, seed: int, position: int) -> None:
    """Set `streams.generator` to the start of the stream for (seed, position)."""
    generator, state = streams
    state[0], state[1], state[2], state[3], state[4] = seed, position, 0, 1, 0
    for _ in range(_DISCARDED):
        generator.random()


def uniform_for(seed: int, number: Any, purpose: int) -> Any:
    """Return a number in [0, 1) that depends only on the arguments, by SplitMix64's mixing.

    `number` is an integer, or an array of unsigned ones.
    """
    z = ((seed * 0xD1342543DE82EF95 & _WORD) + (4 * number + purpose) * 0x9E3779B97F4A7C15) & _WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _WORD
    return (z >> 11) / 2**53


def uniforms_for(seed: int, first: int, count: int, purpose: int) -> list[float]:
    """Return `uniform_for` of `count` consecutive numbers."""
    if count == 1:
        return [uniform_for(seed, first, purpose)]
    numbers = np.arange(first, first + count, dtype=np.uint64)
    uniforms: list[float] = uniform_for(seed, numbers, purpose).tolist()
    return uniforms
