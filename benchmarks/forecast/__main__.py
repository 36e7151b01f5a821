"""Print how often the forecast's 80% ranges hold what a real launch did, and how wide they are."""

import argparse
import math
from collections.abc import Sequence

import numpy as np

from benchmarks.forecast.launches import DAYS, Outcome, launch
from benchmarks.forecast.worlds import HELD_OUT, TUNING
from benchmarks.measuring import print_header, print_row


def _days(outcome: Outcome) -> tuple[float, float]:
    lower, upper = outcome.forecast["days"]["lower"], outcome.forecast["days"]["upper"]
    return math.inf if lower is None else lower, math.inf if upper is None else upper


def _print_summary(name: str, outcomes: Sequence[Outcome]) -> None:
    """An open range counts as ending on the last day. A width is the ratio of a range's ends."""
    days, count = np.array([_days(each) for each in outcomes]), len(outcomes)
    real = np.array([each.day for each in outcomes])
    is_held, is_closed = (days[:, 0] <= real) & (real <= days[:, 1]), np.isfinite(days[:, 1])
    costs = [(each.forecast["cost"], each.cost) for each in outcomes]
    gains = [(each.forecast["gain"], each.gain) for each in outcomes]
    ends = days.clip(1, DAYS)
    print_row(
        name,
        count,
        f"{is_held.mean():.0%}",
        *(
            f"{np.mean([r['lower'] <= x <= r['upper'] for r, x in own]):.0%}"
            for own in (costs, gains)
        ),
        f"{np.median(ends[:, 1] / ends[:, 0]):.1f}",
        f"{np.median([r['upper'] / max(r['lower'], 1e-9) for r, _ in costs]):.1f}",
        f"{is_held[is_closed].sum()} of {is_closed.sum()}",
        f"{np.mean([each.forecast['chances']['better'] for each in outcomes]):.0%}",
        f"{np.mean([each.verdict == 'better' for each in outcomes]):.0%}",
        f"{max(each.seconds for each in outcomes):.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tuning", action="store_true", help="Use the worlds that it was tuned on."
    )
    parser.add_argument("--runs", type=int, default=12, help="The launches in each family.")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="Only the families with this in their name.")
    parser.add_argument("--each", action="store_true", help="Also print every launch.")
    options, everything = parser.parse_args(), []
    titles = "Day held", "Cost held", "Gain held", "Width of days", "Width of cost"
    more = "Day held by a closed range", "Better, forecast", "Better, real", "Most seconds"
    print_header("Worlds", "Launches", *titles, *more)
    for family in TUNING if options.tuning else HELD_OUT:
        if options.only not in family.name:
            continue
        outcomes = [launch(family, options.first_seed + run) for run in range(options.runs)]
        for each in outcomes if options.each else ():
            cost = "{lower:.1f}, {median:.1f}, {upper:.1f}".format(**each.forecast["cost"])
            days, launches = [*each.forecast["days"].values()], each.forecast["launches"]
            print(f"  day {each.day} in {days}, cost {each.cost:.1f} in [{cost}], {launches=}")
        _print_summary(family.name, outcomes)
        everything += outcomes
    _print_summary("All", everything)


if __name__ == "__main__":
    main()
