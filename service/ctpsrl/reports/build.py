"""A whole report: its lead, and its findings by observation or by segment."""

from ctpsrl.reports.comparisons.headline import lead_of
from ctpsrl.reports.comparisons.requests import ComparisonOptions
from ctpsrl.reports.comparisons.subject import ComparisonData
from ctpsrl.reports.findings import Findings
from ctpsrl.reports.pages import VersionedBounds
from ctpsrl.reports.segments import SegmentFindings


def findings_of(
    subject: ComparisonData, bounds: VersionedBounds, terms: ComparisonOptions, step: int
) -> Findings:
    lead = lead_of(subject, terms)
    if not subject.problem.features:
        return bounds.findings(step, lead)
    division = subject.division.at_gamma(terms.gamma)
    return SegmentFindings(subject.problem, division, terms.confidence, step, lead=lead)
