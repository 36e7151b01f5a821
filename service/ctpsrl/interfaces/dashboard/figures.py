"""The data of a figure: the intervals at one observation, drawn on one axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.values import Interval
from ctpsrl.interfaces.dashboard.pagination import Listing, paged
from ctpsrl.reports.facts import Facts
from ctpsrl_client.display.scales import Axis, decimals_for, decimals_showing

_GROUPS_IN_A_LIST = 4
_GROUPS_A_PAGE = 25

Tag = Literal["safe", "best", "open", "ruled-out", "conflict", "released", "retired", "decided"]


@dataclass(frozen=True)
class Bar:
    """One interval. `colour` is a dataset's index, and `lines` its number of rows."""

    label: str
    kind: Literal["source", "result"]
    lower: float
    upper: float
    colour: int | None = None
    point: float | None = None
    lines: float | None = None


@dataclass(frozen=True)
class Group:
    """The bars of one action, or of one `outcome` of it.

    `probability` is that of serving the action next, and `served` is its share of recent decisions.
    `not_drawn` counts the datasets that are left out.
    """

    action: str
    bars: list[Bar]
    tags: list[Tag]
    probability: float | None = None
    outcome: str | None = None
    not_drawn: int = 0
    served: float | None = None


@dataclass(frozen=True)
class Figure:
    """A page of groups. An action whose interval is wholly worse than `floor` is ruled out."""

    observation: str
    groups: list[Group]
    listing: Listing[int]
    floor: float | None = None
    tags: list[Tag] = field(default_factory=list)

    @property
    def noun(self) -> str:
        return "outcomes" if self.groups[0].outcome else "actions"

    @cached_property
    def _decimals(self) -> int:
        return decimals_for([(bar.lower, bar.upper) for group in self.groups for bar in group.bars])

    def number(self, value: float, digits: int = 0) -> str:
        """Format a value with the figure's decimals, or with more to show `digits` digits."""
        decimals = max(self._decimals, decimals_showing(value, digits) if digits else 0)
        return f"{value:z,.{decimals}f}"

    @property
    def axis(self) -> Axis:
        bars = [bar for group in self.groups for bar in group.bars]
        marks = [self.floor, *(mark for bar in bars for mark in (bar.lower, bar.upper, bar.point))]
        return Axis.over(mark for mark in marks if mark is not None)


def ends(interval: Interval, row: int, column: int) -> tuple[float, float]:
    return float(interval.lower[row, column]), float(interval.upper[row, column])


def ranked(*keys: NDArray[np.generic] | Sequence[float]) -> list[int]:
    """Return indices in descending order of the first key, then of the second, and so on."""
    order: list[int] = np.lexsort([-np.asarray(key, float) for key in reversed(keys)]).tolist()
    return order


def groups_shown(order: Sequence[int], page: int | None) -> Listing[int]:
    """Return a page of groups, or only the first few if `page` is None, as in a list."""
    return paged(order, page or 1, _GROUPS_IN_A_LIST if page is None else _GROUPS_A_PAGE)


def verdicts(facts: Facts, observation: int, action: int) -> list[Tag]:
    tags: list[Tag] = []
    # Where the logs say nothing, the first action is "safe" only by its place in the list.
    if action == facts.safe[observation] and facts.rows[observation].any():
        tags.append("best" if facts.decided[observation] else "safe")
    if facts.ruled_out[observation, action]:
        tags.append("ruled-out")
    if facts.conflict[observation, action]:
        tags.append("conflict")
    return tags
