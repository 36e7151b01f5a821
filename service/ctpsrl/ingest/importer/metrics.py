"""Parse and describe the declarations of metrics, typed as `NAME=MIN..MAX,GOAL[,default=VALUE]`."""

import re
from collections.abc import Iterable

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Metric
from ctpsrl.domain.requests import MetricIn
from ctpsrl.domain.validation import parse_body
from ctpsrl.ingest.validation_errors import shown

EXAMPLE = "unsubscribed=0..1,min,default=0"
_NUMBER = r"\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*"
_SPEC = re.compile(
    rf"(.+?)={_NUMBER}\.\.{_NUMBER},\s*(max|min)\s*(?:,\s*default\s*={_NUMBER})?", re.IGNORECASE
)


def parse_metrics(specs: Iterable[str]) -> list[Metric]:
    metrics: dict[str, Metric] = {}
    for spec in specs:
        if not (match := _SPEC.fullmatch(spec)):
            raise Invalid(
                "invalid_metric",
                f"{shown(spec)} does not declare a metric. Write its name, its range, max or min "
                f"for which way is better, and any default, as in {EXAMPLE}.",
            )
        name, low, high, goal, default = match.groups()
        body = {"min": float(low), "max": float(high), "goal": goal.lower()}
        try:
            given = parse_body(MetricIn, body | {"default": default and float(default)})
        except Invalid as fault:
            raise Invalid("invalid_metric", f"In {shown(spec)}: " + fault.detail) from None
        metric = given.declared(name)
        if metrics.setdefault(metric.name, metric) != metric:
            raise Invalid("invalid_metric", f"The metric {shown(metric.name)} is given twice.")
    return list(metrics.values())


def metric_spec(metric: Metric) -> str:
    """Return the text that declares a metric."""
    default = "" if metric.default is None else f", default = {metric.default:.15g}"
    return f"{metric.name} = {metric.low:.15g}..{metric.high:.15g}, {metric.goal}{default}"


def about_metric(metric: Metric) -> str:
    """Describe a metric in words that follow its name."""
    better = "higher" if metric.goal == "max" else "lower"
    default = "unknown" if metric.default is None else f"{metric.default:.15g}"
    return f"{metric.range}, {better} is better, {default} where no value is given"
