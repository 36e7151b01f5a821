"""The values of a decision's metrics."""

import orjson

from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec

MetricValues = tuple[float | None, ...]
"""A value for each of the problem's metrics, or None where it is unknown."""


def metric_values(problem: ProblemSpec, decision: Decision) -> MetricValues:
    """Return the metrics as they stand now, with the default wherever none was reported."""
    reported = dict(enumerate(orjson.loads(decision.metrics))) if decision.metrics else {}
    return tuple(
        metric.default if (value := reported.get(index)) is None else value
        for index, metric in enumerate(problem.metrics)
    )
