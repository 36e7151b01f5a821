"""Build a whole report."""

from dataclasses import replace

from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.headline import lead_of
from ctpsrl.reports.comparisons.requests import ComparisonOptions
from ctpsrl.reports.findings import Findings
from ctpsrl.reports.pages import VersionedBounds
from ctpsrl.reports.segments import SegmentFindings


def findings_of(
    data: ComparisonData, bounds: VersionedBounds, options: ComparisonOptions, step: int
) -> Findings:
    """Build the headline comparisons, and the findings by observation or else by segment."""
    lead = lead_of(data, options)
    if not data.problem.features:
        return replace(bounds, episodes=data.episodes).findings(step, lead, data.naming)
    partition = data.partition.at_gamma(options.gamma)
    return SegmentFindings(
        data.problem, partition, options.confidence, step, lead, data.naming, data.episodes
    )
