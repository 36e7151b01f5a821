"""The values of a decision's metrics."""

from collections.abc import Mapping

import orjson

from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec

MetricValues = tuple[float | None, ...]
"""A value for each of the problem's metrics, or None where it is unknown."""


def metric_values(problem: ProblemSpec, decision: Decision) -> MetricValues:
    """Return the metrics as they stand now, with the default wherever none was reported."""
    reported = reported_metrics(decision)
    return tuple(reported.get(index, each.default) for index, each in enumerate(problem.metrics))


def reported_metrics(decision: Decision) -> dict[int, float]:
    """Return the value of each metric that was reported, by index."""
    listed = orjson.loads(decision.metrics) if decision.metrics else ()
    return {index: value for index, value in enumerate(listed) if value is not None}


def set_metrics(decision: Decision, values: Mapping[int, float]) -> None:
    """Replace the values of these metrics, and keep the others."""
    merged = {**reported_metrics(decision), **values}
    decision.metrics = orjson.dumps(list(map(merged.get, range(max(merged) + 1)))).decode()
