"""Compare two policies, after looking up those that are stored and applying them to the rows."""

from dataclasses import replace
from typing import Any, cast

from ctpsrl.app.catalog.analysis import comparison_data
from ctpsrl.app.catalog.audits import audited_state
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.comparisons.agents import agent_policy
from ctpsrl.app.comparisons.metrics import MetricAsReward
from ctpsrl.app.context import Context
from ctpsrl.app.targeting.policies import load_policy
from ctpsrl.app.targeting.stored import Description
from ctpsrl.domain import limits
from ctpsrl.domain.comparison_requests import AmongGiven, SideGiven
from ctpsrl.domain.queries import ComparisonQuery
from ctpsrl.reports.comparisons.by_case.own_models import (
    PolicyFunction,
    column_policy,
    function_policy,
)
from ctpsrl.reports.comparisons.by_case.rules import Origin, stored_policy, written_rules
from ctpsrl.reports.comparisons.by_case.sampled import SampledRows, require_single_decisions
from ctpsrl.reports.comparisons.compare import compare
from ctpsrl.reports.comparisons.data import ComparisonData, live_outcomes
from ctpsrl.reports.comparisons.records import Comparison
from ctpsrl.reports.comparisons.requests import Asked, ComparisonOptions

Side = SideGiven | PolicyFunction


def compare_policies(
    context: Context, problem: str, question: tuple[Side, Side, AmongGiven], query: ComparisonQuery
) -> Comparison:
    """Return an interval for the gain of one policy over another, with its sensitivity analysis."""
    state, (*sides, among) = audited_state(context, problem), question
    if is_by_case := any(map(_chooses_by_case, question[:2])):
        require_single_decisions(problem, state.problem)
    needs_rows, observations = is_by_case or not isinstance(among, str), query.observations or ()

    def data_of(state: ProblemState, query: ComparisonQuery) -> ComparisonData:
        partition = partition_of(context, state, query.datasets, query.by)
        return comparison_data(context, state, query, partition, needs_rows, observations)

    if query.metric is None:
        with context.storage.read() as tx:
            counts = tx.experience.counts_of_problem(state.problem_id, state.problem)
        data = replace(data_of(state, query), live=live_outcomes(state.problem, [counts]))
    else:
        view = MetricAsReward(context, state, query.metric, query.datasets)
        data = view.describe(
            data_of(view.state, query.model_copy(update={"datasets": view.datasets}))
        )
    # Agents and stored policies get the problem itself, so they still choose by the reward.
    policy, against = (_asked(context, state, data, side, query) for side in sides)
    options = ComparisonOptions(query.confidence, query.gamma, query.sequential)
    return compare(data, policy, against, options, observations, among)


def _chooses_by_case(side: Side) -> bool:
    kinds = {"rules", "column", "policy", "agent"}
    return not kinds.isdisjoint(side) if isinstance(side, dict) else not isinstance(side, str)


def _asked(
    context: Context, state: ProblemState, data: ComparisonData, side: Any, query: ComparisonQuery
) -> Asked:
    """Apply a policy that chooses case by case to the sample. Any other stays as it was given."""
    if not _chooses_by_case(side):
        return cast(SideGiven, side)
    rows = SampledRows(data)
    if isinstance(side, PolicyFunction):
        return function_policy(rows, side)
    if "column" in side:
        return column_policy(rows, side)
    if "agent" in side:
        key = state.problem_id, state.revision, tuple(rows.names), tuple(query.observations or ())
        return agent_policy(context, state, rows, side["agent"], (key, data.problem.measured))
    if "policy" in side:
        policy, description = load_policy(context, state.name, side["policy"])
        return stored_policy(rows, side["policy"], policy, _origin(description))
    with context.storage.read() as tx:
        stored = tx.policies.listed(state.problem_id, 0, limits.POLICIES)
    origins = [_origin(Description.from_bytes(each.description)) for each in stored]
    return written_rules(rows, side, origins)


def _origin(description: Description) -> Origin:
    return Origin(description.summary.rules, description.holdout, description.today)
