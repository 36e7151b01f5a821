"""A whole report: its lead, and its findings by observation or by segment."""

from ctpsrl.report.comparisons.lead import lead_of
from ctpsrl.report.comparisons.questions import Terms
from ctpsrl.report.comparisons.subject import Subject
from ctpsrl.report.findings import Findings
from ctpsrl.report.pages import VersionedBounds
from ctpsrl.report.segments import SegmentFindings


def findings_of(subject: Subject, bounds: VersionedBounds, terms: Terms, step: int) -> Findings:
    lead = lead_of(subject, terms)
    if not subject.problem.features:
        return bounds.findings(step, lead)
    division = subject.division.at_gamma(terms.gamma)
    return SegmentFindings(subject.problem, division, terms.confidence, step, lead=lead)
