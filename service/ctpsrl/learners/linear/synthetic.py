"""Synthetic contexts, which resemble real ones without being anybody's."""

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.cases import Contexts, TrainingRows
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.encoder import Encoder
from ctpsrl.learners.linear.learner import LinearLearner

SYNTHETIC_ROWS = 4_096
# The noise that is added to a number, in standard deviations of that number.
_NOISE = 0.4
# The probability that a category, or whether a number is missing, is drawn from all contexts.
_SWAP_SHARE = 0.2
# The noise's covariance is measured on this many contexts.
_COVARIANCE_ROWS = 256
# Every category of the encoder appears about this often at least, so that a refit keeps it.
_MIN_LEVEL_ROWS = 8


def synthesise(encoder: Encoder, seeds: Floats, generator: np.random.Generator) -> Contexts:
    """Draw contexts near the encoded `seeds`, by a smoothed bootstrap that keeps the covariance.

    A number x becomes mean + (x - mean + h e) / sqrt(1 + h^2), where e is normal with the seeds'
    covariance. A feature that has no column in the encoder is missing.
    """
    n, scaled = SYNTHETIC_ROWS, len(encoder.scaled)
    numbers, texts = np.full((n, encoder.numbers), np.nan), np.full((n, encoder.categories), None)
    if seeds.size == 0:
        return Contexts(numbers, texts)
    mean, seeds = seeds.mean(axis=0), seeds[generator.permutation(len(seeds))[:n]]
    offsets = seeds[np.arange(n) % len(seeds)] - mean
    spread = offsets[:_COVARIANCE_ROWS, :scaled] / np.sqrt(_COVARIANCE_ROWS)
    noise = _NOISE * generator.normal(size=(n, _COVARIANCE_ROWS)) @ spread
    scores = mean[:scaled] + (offsets[:, :scaled] + noise) / np.hypot(1, _NOISE)
    numbers[:, encoder.scaled] = encoder.means + encoder.deviations * scores

    shares = (mean + (1 - _SWAP_SHARE) * offsets)[:, scaled:]
    for feature in np.unique(sources := encoder.sources[scaled:]):
        [columns] = np.nonzero(sources == feature)
        # The index past the last column stands for none of them.
        drawn = (shares[:, columns].cumsum(axis=1) < generator.random((n, 1))).sum(axis=1)
        every = np.tile(np.arange(len(columns)), _MIN_LEVEL_ROWS)
        drawn[generator.choice(n, len(every), replace=False)] = every
        if feature < encoder.numbers:
            numbers[drawn == 0, feature] = np.nan
        else:
            levels = [encoder.levels[column - len(encoder.flagged)] for column in columns]
            texts[:, feature - encoder.numbers] = np.array([*levels, None], object)[drawn]
    return Contexts(numbers, texts)


def typical_contexts(design: Design) -> Contexts:
    """Draw contexts like those that a design was fitted to, from its kernel's centres."""
    seeds = design.basis.centres / design.basis.stretch
    return synthesise(design.encoder, seeds, np.random.default_rng(0))


def simulated_rows(learner: LinearLearner, outcomes: int) -> TrainingRows:
    """Simulate rows from a posterior, from which a refit can tell which features matter.

    Only `outcomes` of them have a reward, so that they are no more convincing than the real ones
    were. Relevance does not depend on the rewards' scale, so they are scaled to fit in [0, 1].
    """
    contexts, generator = typical_contexts(learner.model.design), np.random.default_rng(1)
    actions = generator.integers(learner.actions, size=len(contexts))
    means = learner.estimate(contexts).means[np.arange(len(contexts)), actions]
    rewards = generator.normal(means, learner.noises()[0])
    rewards = (rewards - rewards.min()) / np.ptp(rewards)
    rewards[outcomes:] = np.nan
    return TrainingRows.of(contexts, actions, rewards)
