"""Converting an agent that learned by frozen segments, as in 0.2.0, in a database or in a file."""

from collections.abc import Iterable
from typing import Any

# No model has this design, so an episode with such a draw gets a new one at its next step.
STALE_DESIGN = -1
# The detector with this in place of a baseline action holds the record of a change.
CHANGE_SLOT = -2


def labels_of_segments(segments: dict[str, Any], labels: int) -> list[int]:
    """Return each segment's label. A label that was appended after the trees is one segment."""
    trees = segments["trees"] + [None] * (labels - len(segments["trees"]))
    return [label for label, tree in enumerate(trees) for _ in range(_count_leaves(tree))]


def _count_leaves(tree: list[Any] | None) -> int:
    return 1 if tree is None else _count_leaves(tree[3]) + _count_leaves(tree[4])


def changes_by_action(detectors: Iterable[dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """Return a record of each action's latest change, which makes the new learner drop nothing.

    A change concerned only one segment. Its earlier outcomes are dropped by getting no number.
    """
    changed = sorted((d for d in detectors if d["change"]), key=lambda d: d["change"]["at"])
    return {d["change"]["action"]: d | {"change": d["change"] | {"learned": 0}} for d in changed}
