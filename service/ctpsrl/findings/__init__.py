"""What the logs tell, with labels and in words. Pure: evidence in, plain records out."""

from ctpsrl.findings.evaluation import PolicyValue, evaluate
from ctpsrl.findings.report import Findings, ObservationReport
from ctpsrl.findings.rows import RowBounds, describe_bounds
from ctpsrl.findings.summary import Summary

__all__ = [
    "Findings",
    "ObservationReport",
    "PolicyValue",
    "RowBounds",
    "Summary",
    "describe_bounds",
    "evaluate",
]
