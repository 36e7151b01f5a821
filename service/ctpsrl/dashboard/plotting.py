"""An agent's mean reward over time, as places in a chart."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctpsrl.services.agents.history import Stretch
from ctpsrl_client.display.scales import Axis


@dataclass(frozen=True)
class Curve:
    """Places from the top left: the means, and the outline of two standard errors each way."""

    x: Axis
    y: Axis
    line: list[tuple[float, float]]
    band: list[tuple[float, float]]


def curve_of(stretches: Sequence[Stretch]) -> Curve:
    def shifted(errors: int) -> list[tuple[float, float]]:
        return [(each.last, each.mean + errors * (each.error or 0)) for each in stretches]

    def places(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
        return [(x.place(last), round(100 - y.place(mean), 3)) for last, mean in points]

    band = shifted(2) + shifted(-2)[::-1]
    x = Axis.over([stretches[0].first - 1, stretches[-1].last], least_step=1)
    y = Axis.over(mean for _, mean in band)
    return Curve(x, y, places(shifted(0)), places(band))
