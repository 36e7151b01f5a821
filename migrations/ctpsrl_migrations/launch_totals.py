"""Converting the totals of a launch as 0.2.0 stored them, in a database or in a saved agent."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

_END = -1


class Step(NamedTuple):
    """The columns of a decision that say whether its episode has finished."""

    episode: str
    step: int
    learned_at: float | None
    learned_following: int | None
    truncated: bool
    arm: str
    traffic: float | None


def with_unfinished(totals: dict[str, Any], steps: Iterable[Step], horizon: int) -> dict[str, Any]:
    """Return the totals as one cohort, with the unfinished episodes among these sorted steps."""
    split, shadow = totals.get("lift", {}), totals.get("shadow", {})
    finished = sum(split.get(arm, {}).get("episodes", 0) for arm in ("agent", "baseline"))
    split |= {"finished": finished, "unfinished": 0}
    shadowed = shadow.pop("episodes", 0)
    shadow |= {"finished": shadowed, "unfinished": 0, "unit_squares": shadowed}
    for _, grouped in groupby(steps, lambda step: step.episode):
        first, *_ = own = list(grouped)
        if first.step or first.traffic is None or _is_finished(own, horizon):
            continue
        (split if first.traffic else shadow)["unfinished"] += 1
        if first.traffic:
            weight = abs((first.arm == "agent") - first.traffic)
            arm = split.setdefault(f"{first.arm}_unfinished", {})
            for name, added in (("episodes", 1), ("weight", weight), ("squared_weight", weight**2)):
                arm[name] = arm.get(name, 0) + added
    return {"split": [split], "shadow": [shadow], "next_point": totals.get("next_point", 20)}


def _is_finished(steps: list[Step], horizon: int) -> bool:
    for expected, step in enumerate(steps):
        if step.step != expected or step.learned_at is None:
            return False
        if step.learned_following == _END or step.truncated or step.step == horizon - 1:
            return True
    return False
