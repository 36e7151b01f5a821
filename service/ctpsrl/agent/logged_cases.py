"""Stored lines as the feature learner takes them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.stored import chunks
from ctpsrl.learners.linear.cases import Cases, Lines


def cases_of(stored: pa.Table, problem: ProblemSpec) -> Cases:
    """From a decoded chunk. Of several observations, the label is the first category."""
    columns: dict[str, list[pa.ChunkedArray]] = {"number": [], "category": []}
    if len(problem.observations) > 1:
        columns["category"].append(pa.array(problem.observations).take(stored["observation"]))
    for index, (_, kind) in enumerate(problem.features):
        columns[kind].append(stored[chunks.feature_column(index)])
    numbers = np.empty((len(stored), len(columns["number"])))
    for place, column in enumerate(columns["number"]):
        numbers[:, place] = column.to_numpy()
    categories = np.empty((len(stored), len(columns["category"])), object)
    for place, column in enumerate(columns["category"]):
        categories[:, place] = _objects(column)
    return Cases(numbers, categories)


def _objects(texts: pa.ChunkedArray) -> NDArray[np.object_]:
    """Equal texts share one object."""
    encoded = texts.combine_chunks().dictionary_encode(null_encoding="encode")
    distinct: NDArray[np.object_] = np.array(encoded.dictionary.to_pylist(), object)
    return distinct.take(np.asarray(encoded.indices))


def lines_of(chunk: bytes, problem: ProblemSpec) -> Lines:
    """A total says nothing of its rewards' spread, so its line becomes two, one at each end of the
    range, whose weights keep the mean."""
    stored = chunks.decode(chunk, problem.features)
    weights = stored["count"].to_numpy().astype(np.float64)
    totals = stored["reward_sum"].to_numpy()
    summed = np.flatnonzero(~np.isnan(totals) & (weights > 0))
    rewards = np.array(stored["reward"].to_numpy())
    rewards[summed] = totals[summed] / weights[summed]
    positions = problem.reward.position(rewards)
    if problem.goal == "min":
        positions = 1 - positions
    lines = Lines.of(cases_of(stored, problem), stored["action"].to_numpy(), positions, weights)
    if len(summed):
        at_best = weights[summed] * positions[summed]
        lines = Lines.join([lines, lines[summed]])
        lines.rewards[summed], lines.rewards[len(stored) :] = 1.0, 0.0
        lines.weights[summed] = at_best
        lines.weights[len(stored) :] -= at_best
    return lines if lines.weights.all() else lines[lines.weights > 0]


@dataclass(frozen=True)
class StoredRows:
    """The lines of a dataset's `stored` chunks, decoded anew on each pass."""

    stored: Iterable[bytes]
    problem: ProblemSpec

    def __iter__(self) -> Iterator[Lines]:
        return (lines_of(chunk, self.problem) for chunk in self.stored)
