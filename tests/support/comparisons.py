"""Comparisons that are built by hand, to test how each kind is worded and drawn."""

from dataclasses import asdict, replace

from ctpsrl.reports.comparisons.records import (
    Balance,
    Comparison,
    Gain,
    Overlap,
    PropensityBin,
    Relative,
    SideValue,
)
from ctpsrl.reports.comparisons.statements import Statement

BALANCE = [
    Balance("income", None, -0.62, 0.02),
    Balance("region", "north", 0.3, -0.14),
    Balance("age", None, 0.9, 0.04),
    *(Balance(f"x{k}", None, 0.01 * k, 0.01) for k in range(9)),
]
COUNTS = [(0, 4000), (1, 900), (20, 500), (60, 300), (90, 110), (120, 80), (70, 30), (9, 0)]
HISTOGRAM = [PropensityBin(k / 8, (k + 1) / 8, *each) for k, each in enumerate(COUNTS)]


def gain(lower, upper, estimate=None, relative=None):
    verdict = "better" if lower > 0 else "worse" if upper < 0 else "open"
    return Gain(lower, upper, verdict, estimate, None, relative and Relative(*relative))


def partial_overlap(difference, without_bias=None, breakdown=None):
    found = difference, without_bias, breakdown
    return Overlap(0.62, "age >= 70", ["1"], *found, "1", HISTOGRAM)


def comparison(difference, **changes):
    """Compares `drug = 1` with `drug = 0`, whose reward is the column `cured`."""
    names, columns = ("drug = 1", "drug = 0"), {"action": "drug", "reward": "cured"}
    fields = {
        "statement": "",
        "policy": SideValue("1", names[0], 0.2, 0.7, None),
        "against": SideValue("0", names[1], 0.3, 0.4, None),
        **dict.fromkeys(("without_bias", "breakdown_gamma", "overlap", "gamma", "metric")),
        **{name: [] for name in ("assumptions", "warnings", "curve", "items", "causes")},
        **{name: [] for name in ("recorded_gammas", "least_gammas", "balance", "adjusted_for")},
        "among": "all",
        "datasets": ["wards"],
        "confidence": 0.95,
        "sequential": False,
        "horizon": 1,
        "goal": "max",
        "costs": {},
        "columns": columns,
        "short_names": {},
    }
    result = Comparison(**vars(difference), **fields | changes)
    statement = Statement(result, names, "", columns, is_rate=True)
    return asdict(replace(result, statement=str(statement)))
