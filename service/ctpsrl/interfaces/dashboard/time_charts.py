"""Charts of an agent's mean return and of its lift over time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ctpsrl.agent.launch.lift import Lift
from ctpsrl.app.agents.return_history import Stretch
from ctpsrl_client.display.scales import Axis

# The first intervals of a lift are as wide as the range, and would flatten all the others.
_WIDTHS_SHOWN = 4


class _Point(NamedTuple):
    x: float
    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Curve:
    """A line and the outline of its band, in percent of the chart from its top left corner."""

    x: Axis
    y: Axis
    line: list[tuple[float, float]]
    band: list[tuple[float, float]]


def _curve(points: Sequence[_Point], x: Axis, y: Axis) -> Curve:
    def place(at: float, value: float) -> tuple[float, float]:
        return x.place(at), round(100 - min(max(y.place(value), 0), 100), 3)

    band = [place(p.x, p.upper) for p in points] + [place(p.x, p.lower) for p in points[::-1]]
    return Curve(x, y, [place(p.x, p.value) for p in points], band)


def curve_of(stretches: Sequence[Stretch], low: float = -math.inf, high: float = math.inf) -> Curve:
    """Chart the mean return, with a band of two standard errors within the possible returns."""
    margins = ((each, 2 * (each.error or 0)) for each in stretches)
    points = [
        _Point(s.last, s.mean, max(s.mean - m, low), min(s.mean + m, high)) for s, m in margins
    ]
    x = Axis.over([stretches[0].first - 1, stretches[-1].last], least_step=1)
    return _curve(points, x, Axis.over(end for p in points for end in (p.lower, p.upper)))


def lift_curve(lift: Lift) -> Curve:
    assert lift.estimate is not None
    episodes = lift.arms.agent.episodes + lift.arms.baseline.episodes
    points = [_Point(p.episodes, p.estimate, p.lower, p.upper) for p in lift.history]
    points.append(_Point(episodes, lift.estimate, lift.lower, lift.upper))
    widest = _WIDTHS_SHOWN * (lift.upper - lift.lower)
    ends = (end for p in points if p.upper - p.lower <= widest for end in (p.lower, p.upper))
    return _curve(points, Axis.over([0, episodes], least_step=1), Axis.over([0, *ends]))
