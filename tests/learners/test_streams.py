import threading

import numpy as np
import pytest

from ctpsrl.domain.problem import Shape
from ctpsrl.learners.random_streams import begin_stream, this_thread
from ctpsrl.learners.tabular import LearnerOptions
from tests.learners.making import COIN, assert_mean, flips, learner_of, rankings_of

LAST = 2**63 - 1


def start_of(seed, position, size=4):
    streams = this_thread.streams.value
    begin_stream(streams, seed, position)
    return streams.generator.bit_generator.random_raw(size)


def test_a_stream_is_numpys_own_from_that_state_whatever_came_before():
    """This fails if NumPy changes the private layout that `random_streams` writes to."""
    bits = np.random.SFC64()
    bits.state = {**bits.state, "state": {"state": np.array([7, LAST, 0, 1], np.uint64)}}
    bits.random_raw(32)
    streams = this_thread.streams.value
    streams.generator.random(dtype=np.float32)
    begin_stream(streams, 7, LAST)
    wanted = np.random.Generator(bits).random(5, np.float32)
    np.testing.assert_array_equal(streams.generator.random(5, np.float32), wanted)


@pytest.mark.parametrize("step", [(0, 1), (1, 0), (1, -1), (0, 2**32), (2**62, 0)])
def test_neighbouring_streams_agree_in_each_bit_half_of_the_time(step):
    starts = [(seed, position) for seed in range(0, 90, 3) for position in range(1, 150, 3)]
    differences = [start_of(s, n) ^ start_of(s + step[0], n + step[1]) for s, n in starts]
    bits = np.unpackbits(np.array(differences).view(np.uint8), axis=1)
    assert_mean(bits, 0.5)
    assert_mean((bits.sum(axis=1) - 128.0) ** 2, 64)


def test_neighbouring_decisions_are_independent():
    learner = learner_of()
    coins = np.array([rankings_of(learner, [0] * 200, seed, 0) for seed in range(200)])[..., 0]
    assert_mean(coins.ravel(), 0.5)
    assert_mean((coins[1:] ^ coins[:-1]).ravel(), 0.5)
    assert_mean((coins[:, 1:] ^ coins[:, :-1]).ravel(), 0.5)
    assert_mean((coins ^ coins.T)[np.triu_indices(200, 1)], 0.5)


@pytest.mark.parametrize(("seed", "first"), [(0, 0), (LAST, LAST - 20)])
def test_batching_changes_no_ranking(seed, first):
    learner = learner_of(Shape(3, 5, 1, COIN), LearnerOptions(), [flips(0, 3, 4)])
    observations = [0, 1, 2] * 7
    singly = [rankings_of(learner, [o], seed, n) for n, o in enumerate(observations, first)]
    rankings = rankings_of(learner, observations, seed, first)
    assert singly == [[ranking] for ranking in rankings]
    assert len(set(map(tuple, rankings))) > 10


def test_threads_do_not_share_a_stream():
    learner, results = learner_of(), []

    def rank():
        results.append(rankings_of(learner, [0] * 20_000, 1, 0))

    threads = [threading.Thread(target=rank) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [rankings_of(learner, [0] * 20_000, 1, 0)] * 3
