"""Decisions beside Vowpal Wabbit's, and a fit beside the tree library's, in CPU time."""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from threadpoolctl import threadpool_limits

from benchmarks.features.rivals import VowpalWabbit
from benchmarks.measuring import peak_megabytes, print_header, print_row
from ctpsrl.learners.linear.cases import Contexts, Log, TrainingRows
from ctpsrl.learners.linear.fit import fit_model
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.tuning import TUNING

FEATURES, ACTIONS, CHUNK = 20, 10, 50_000


def make_lines(n: int, seed: int) -> TrainingRows:
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(n, FEATURES))
    best = numbers[:, :ACTIONS].argmax(axis=1)
    actions = np.where(generator.random(n) < 0.7, best, generator.integers(ACTIONS, size=n))
    return TrainingRows.of(
        Contexts.of(numbers), actions, generator.random(n) < 0.2 + 0.4 * (actions == best)
    )


@dataclass
class Chunks:
    lines: int

    def __iter__(self) -> Iterator[TrainingRows]:
        return (make_lines(CHUNK, seed) for seed in range(self.lines // CHUNK))


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def print_decisions() -> None:
    log, live = make_lines(10_000, 0), make_lines(3_000, 1)
    learner = LinearLearner(fit_model(ACTIONS, [Log("log", [log])]), ACTIONS)
    rival = VowpalWabbit(ACTIONS, log.contexts, None, 0, "SquareCB")

    def ours(batches: list[TrainingRows]) -> None:
        for batch in batches:
            chosen = learner.rank(batch.contexts, 0, 0).actions[:, 0]
            learner.add(batch.contexts, chosen, batch.rewards)

    def theirs(batches: list[TrainingRows], texts: list[list[str]]) -> None:
        for batch, text in zip(batches, texts, strict=True):
            rival.learn(
                TrainingRows.of(batch.contexts, rival.choose_described(text), batch.rewards)
            )

    def compare(size: int) -> None:
        batches = list(live.batches(size))
        texts = [rival.describe(batch.contexts) for batch in batches]
        times = cpu_seconds(lambda: ours(batches)), cpu_seconds(lambda: theirs(batches, texts))
        print_row(size, *(f"{1e6 * each / len(live):.0f}" for each in times))

    ours([live[:1]])
    print_header("Batch", "ctpsrl, µs a decision and reward", "Vowpal Wabbit", labels=0)
    for size in (1_000, 20, 1):
        compare(size)


def print_fit(lines: int) -> None:
    ours = cpu_seconds(lambda: fit_model(ACTIONS, [Log("log", Chunks(lines))]))
    peak = peak_megabytes(os.getpid())
    log = TrainingRows.join(list(Chunks(lines)))
    one_tree = ExtraTreesClassifier(
        n_estimators=1,
        min_samples_leaf=TUNING.min_leaf_rows,
        max_features=TUNING.column_share,
        max_leaf_nodes=TUNING.max_leaves,
    )
    single, classes = log.contexts.numbers.astype(np.float32), 2 * log.actions + log.rewards
    theirs = TUNING.trees * cpu_seconds(lambda: one_tree.fit(single, classes))
    print_header(
        "TrainingRows", "ctpsrl, s", "Peak MB", "scikit-learn, s (one tree x trees)", labels=0
    )
    print_row(f"{lines:,}", f"{ours:.1f}", f"{peak:,.0f}", f"{theirs:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000, help="0 leaves the fit out")
    options = parser.parse_args()
    print_decisions()
    if options.lines:
        print_fit(options.lines)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
