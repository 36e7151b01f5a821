"""What the logs tell, with labels and in words. Pure: evidence in, plain records out."""

from ctpsrl.report.evaluation import PolicyValue, evaluate
from ctpsrl.report.findings import Findings, ObservationReport
from ctpsrl.report.pairs import RowBounds, describe_bounds
from ctpsrl.report.summary import Summary

__all__ = [
    "Findings",
    "ObservationReport",
    "PolicyValue",
    "RowBounds",
    "Summary",
    "describe_bounds",
    "evaluate",
]
