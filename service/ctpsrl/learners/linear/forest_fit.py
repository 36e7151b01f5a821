"""Growing a log's forest. Only this module imports scikit-learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeClassifier  # type: ignore[import-untyped]

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.cases import TrainingRows
from ctpsrl.learners.linear.forest import Forest
from ctpsrl.learners.linear.tuning import TUNING

# This limits trees x leaves x actions, so the trees are smaller with many actions.
MAX_LEAF_CELLS = 1_000_000


def grow_forest(
    matrix: Floats, rows: TrainingRows, actions: int, generator: np.random.Generator
) -> Forest:
    if matrix.shape[1] == 0:
        return Forest.single_leaf(0)
    return export(grow_trees(matrix, rows, actions, generator))


def grow_trees(
    matrix: Floats, rows: TrainingRows, actions: int, generator: np.random.Generator
) -> list[ExtraTreeClassifier]:
    """Grow extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) on (action, success).

    One forest thus predicts both the share and the reward of every action. A row is a success with
    weight r / mean r, and a failure with weight (1 - r) / (1 - mean r), so that rare rewards also
    shape the trees. An unknown reward is replaced by the mean.
    """
    is_known = ~np.isnan(rows.rewards)
    mean = (rows.rewards[is_known].sum() + 0.5) / (is_known.sum() + 1)
    rewards = np.where(is_known, rows.rewards, mean)
    weights = np.stack([(1 - rewards) / (1 - mean), rewards / mean], axis=1) * rows.weights[:, None]
    row, success = np.nonzero(weights)
    single = np.asfortranarray(matrix[row], np.float32)
    classes = np.unique(2 * rows.actions[row] + success, return_inverse=True)[1]
    return [
        ExtraTreeClassifier(
            min_samples_leaf=TUNING.min_leaf_rows,
            max_features=TUNING.column_share,
            max_leaf_nodes=min(TUNING.max_leaves, MAX_LEAF_CELLS // (TUNING.trees * actions)),
            random_state=seed,
        ).fit(single, classes, weights[row, success])
        for seed in generator.integers(2**32, size=TUNING.trees).tolist()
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
