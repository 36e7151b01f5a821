"""Growing a log's forest. Only this module imports scikit-learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeClassifier  # type: ignore[import-untyped]

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.cases import Lines
from ctpsrl.learners.linear.forest import Forest

TREES = 32
FEWEST_LINES_IN_A_LEAF = 4
SHARE_OF_COLUMNS_TRIED = 0.4
MOST_LEAVES = 1_024
MOST_LEAF_CELLS = 1_000_000
"""Of trees x leaves x actions. With many actions, the trees are smaller."""


def grow_forest(
    matrix: Floats, lines: Lines, actions: int, generator: np.random.Generator
) -> Forest:
    if matrix.shape[1] == 0:
        no_nodes = np.empty(0, np.int32)
        return Forest(0, 1, np.array([~0], np.int32), no_nodes, np.empty(0), no_nodes.reshape(0, 2))
    return export(grow_trees(matrix, lines, actions, generator))


def grow_trees(
    matrix: Floats, lines: Lines, actions: int, generator: np.random.Generator
) -> list[ExtraTreeClassifier]:
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) that tell apart the classes
    (action, success). So one forest serves every action, and both its share and its reward.

    A line is a success with weight r / mean r and a failure with weight (1 - r) / (1 - mean r),
    which lets rare rewards shape the trees too. An unknown reward is taken as the mean.
    """
    is_known = ~np.isnan(lines.rewards)
    mean = (lines.rewards[is_known].sum() + 0.5) / (is_known.sum() + 1)
    rewards = np.where(is_known, lines.rewards, mean)
    weights = (
        np.stack([(1 - rewards) / (1 - mean), rewards / mean], axis=1) * lines.weights[:, None]
    )
    line, success = np.nonzero(weights)
    single = np.asfortranarray(matrix[line], np.float32)
    classes = np.unique(2 * lines.actions[line] + success, return_inverse=True)[1]
    return [
        ExtraTreeClassifier(
            min_samples_leaf=FEWEST_LINES_IN_A_LEAF,
            max_features=SHARE_OF_COLUMNS_TRIED,
            max_leaf_nodes=min(MOST_LEAVES, MOST_LEAF_CELLS // (TREES * actions)),
            random_state=seed,
        ).fit(single, classes, weights[line, success])
        for seed in generator.integers(2**32, size=TREES).tolist()
    ]


def export(trees: Sequence[ExtraTreeClassifier]) -> Forest:
    roots, columns, thresholds, children = [], [], [], []
    nodes = leaves = 0
    for tree in trees:
        grown: Any = tree.tree_
        splits = grown.children_left >= 0
        references = np.where(
            splits, nodes + splits.cumsum() - 1, ~(leaves + (~splits).cumsum() - 1)
        )
        sides = np.stack([grown.children_left[splits], grown.children_right[splits]], axis=1)
        roots.append(references[0])
        columns.append(grown.feature[splits])
        thresholds.append(grown.threshold[splits])
        children.append(references[sides])
        nodes, leaves = nodes + int(splits.sum()), leaves + int((~splits).sum())
    return Forest(
        width=int(trees[0].n_features_in_),
        leaves=leaves,
        roots=np.array(roots, np.int32),
        columns=np.concatenate(columns).astype(np.int32),
        thresholds=np.concatenate(thresholds),
        children=np.concatenate(children).astype(np.int32),
    )
