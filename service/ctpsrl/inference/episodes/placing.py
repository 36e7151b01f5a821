"""Place sampled episodes in a partition's segments, and test the Markov assumption there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.bounds import Dataset, Evidence, weigh_evidence
from ctpsrl.inference.counts import has_propensities
from ctpsrl.inference.episodes.markov import MarkovCheck, check_markov
from ctpsrl.inference.episodes.sample import Episodes
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.jit import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class PlacedEpisodes:
    """Episodes with the stratum of each row, which is its observation, segment or group.

    Attributes:
        labels: The observation label that each stratum lies within.
        searched_share: The episodes whose draw is below this may have shaped the strata.
        is_weighted: Whether each dataset has its own propensities.
    """

    sample: Episodes
    strata: Integers
    labels: Integers
    searched_share: float
    is_weighted: Sequence[bool]
    check: MarkovCheck

    @cached_property
    def is_unsearched(self) -> Flags:
        is_divided = len(self.labels) > self.labels[-1] + 1
        return np.asarray(self.sample.draws >= self.searched_share * is_divided)

    def count_starts(self, dataset: int) -> Floats:
        """Estimate the number of a dataset's episodes that began in each stratum."""
        is_start = (self.sample.steps == 0) & (self.sample.datasets == dataset)
        weights = is_start * self.is_unsearched * self.sample.expansions[dataset]
        return group_sums(self.strata, weights, len(self.labels))

    def allowing_for_units(self, evidence: Evidence) -> Evidence:
        """Return the bounds that the logs' effective numbers of independent rows would give."""
        # A sample of episodes thins each unit, and so shows only a part of the design effect.
        effects = 1 + (self.check.design_effects - 1) * self.sample.expansions
        if (effects == 1).all():
            return evidence
        by_name, datasets = dict(zip(self.sample.names, effects, strict=True)), []
        for dataset in evidence.datasets:
            counts = dataset.counts.copy()
            counts["weight"] /= by_name[dataset.name]
            datasets.append(replace(dataset, counts=counts))
        return weigh_evidence(evidence.shape, datasets, evidence.confidence)


def place_episodes(episodes: Episodes, partition: Partition) -> PlacedEpisodes:
    datasets: Sequence[Dataset] = partition.datasets
    strata = np.asarray(partition.relabel(episodes.rows).observations)
    is_weighted = [has_propensities(each.logged_counts) for each in datasets]
    is_random = {k: not (each.confounded or is_weighted[k]) for k, each in enumerate(datasets)}
    check = check_markov(episodes, strata, is_random, is_weighted)
    return PlacedEpisodes(
        episodes, strata, partition.observations, partition.searched_share, is_weighted, check
    )
