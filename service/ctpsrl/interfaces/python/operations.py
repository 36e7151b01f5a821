"""The use case behind each operation that the client can call."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from ctpsrl.app.agents import decision_log, forecast, launch, lifecycle, snapshots
from ctpsrl.app.catalog import analysis, datasets, erasure, problems, uploads
from ctpsrl.app.comparisons.compare import compare_policies
from ctpsrl.app.context import Context
from ctpsrl.app.targeting import assignments, policies
from ctpsrl.domain import comparison_requests, live_requests, queries, requests
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.ingest import Format
from ctpsrl.interfaces.python.validation import validated
from ctpsrl.reports.comparisons.by_case.own_models import PolicyFunction
from ctpsrl_client.transport import Fields, Target
from ctpsrl_client.values import is_function

T = TypeVar("T")

_ALL = PageRequest(limit=sys.maxsize // 2, most_bytes=sys.maxsize)


@dataclass(frozen=True)
class Call:
    """One call, whose body and query are validated when they are asked for."""

    context: Context
    target: Target
    given_body: object
    given_query: Fields

    @property
    def problem(self) -> tuple[Context, str]:
        return self.context, self.target.problem

    @property
    def agent(self) -> tuple[Context, str, str]:
        return self.context, self.target.problem, self.target.agent

    @property
    def item(self) -> tuple[Context, str, str]:
        return self.context, self.target.problem, self.target.item

    def body(self, kind: type[T]) -> T:
        return validated(kind, self.given_body)

    def query(self, kind: type[T]) -> T:
        return validated(kind, self.given_query)


def _compare(call: Call) -> object:
    """Compare two policies, either of which may be a function, which no request can hold."""
    body = cast(Fields, call.given_body)
    functions = {key: PolicyFunction(each) for key, each in body.items() if is_function(each)}
    stand_ins = dict.fromkeys(functions, "function")
    policy, against, among = validated(
        comparison_requests.ComparisonIn, {**body, **stand_ins}
    ).question()
    question = functions.get("policy", policy), functions.get("against", against), among
    return compare_policies(*call.problem, question, call.query(queries.ComparisonQuery))


OPERATIONS: dict[str, Callable[[Call], object]] = {
    "list_problems": lambda c: problems.list_problems(c.context, _ALL, None),
    "put_problem": lambda c: problems.put_problem(*c.problem, c.body(requests.ProblemIn).change())[
        0
    ],
    "get_problem": lambda c: problems.get_problem(*c.problem),
    "delete_problem": lambda c: problems.delete_problem(*c.problem),
    "erase": lambda c: erasure.erase(*c.problem, c.body(live_requests.ErasureIn)),
    "list_uploads": lambda c: uploads.list_uploads(
        *c.problem, _ALL, c.query(queries.UploadsQuery).dataset
    ),
    "withdraw_upload": lambda c: uploads.withdraw_upload(*c.problem, int(c.target.item)),
    "list_datasets": lambda c: datasets.list_datasets(*c.problem, _ALL),
    "put_dataset": lambda c: datasets.put_dataset(
        *c.problem, c.target.item, c.body(requests.DatasetIn).change()
    )[0],
    "delete_dataset": lambda c: datasets.delete_dataset(*c.problem, c.target.item),
    "get_bounds": lambda c: analysis.get_bounds(*c.problem, c.query(queries.BoundsQuery), _ALL)[0],
    "get_report": lambda c: analysis.get_report(*c.problem, c.query(queries.ReportQuery), _ALL)[0],
    "compare_policies": _compare,
    "find_segments": lambda c: analysis.find_segments(
        *c.problem, c.body(list[live_requests.CaseIn]), c.query(queries.SegmentsQuery)
    ),
    "evaluate_policy": lambda c: analysis.evaluate_policy(
        *c.problem, c.body(comparison_requests.EvaluationIn), c.query(queries.Selection), _ALL
    )[0],
    "list_policies": lambda c: policies.list_policies(*c.problem, _ALL),
    "put_policy": lambda c: policies.put_policy(
        *c.item, c.body(PolicyIn).model_dump(exclude_unset=True)
    )[0],
    "get_stored_policy": lambda c: policies.get_policy(*c.item),
    "get_policy_sql": lambda c: assignments.policy_sql(*c.item, c.query(queries.SqlQuery)),
    "delete_policy": lambda c: policies.delete_policy(*c.item),
    "list_agents": lambda c: lifecycle.list_agents(*c.problem, _ALL),
    "put_agent": lambda c: lifecycle.put_agent(
        *c.agent, c.body(requests.AgentIn).model_dump(exclude_unset=True)
    )[0],
    "get_agent": lambda c: lifecycle.get_agent(*c.agent),
    "delete_agent": lambda c: lifecycle.delete_agent(*c.agent),
    "get_lift": lambda c: launch.get_lift(*c.agent),
    "get_forecast": lambda c: forecast.get_forecast(*c.agent, c.query(queries.ForecastQuery)),
    "get_policy": lambda c: lifecycle.get_policy(*c.agent, c.query(queries.AgentPolicyQuery), _ALL),
    "get_odds": lambda c: lifecycle.get_odds(*c.agent, c.body(live_requests.OddsIn)),
    "list_decisions": lambda c: decision_log.list_decisions(
        *c.agent, c.query(queries.DecisionLogQuery), _ALL
    ),
}

# Each is given the media type and a folder to write in, and returns the file that it wrote.
DOWNLOADS: dict[str, Callable[[Call, str, Path], Path]] = {
    "export_logs": lambda c, media_type, folder: uploads.export_logs(
        *c.problem, c.query(queries.DatasetsQuery).datasets, Format(media_type), folder
    ),
    "list_decisions": lambda c, media_type, folder: decision_log.export_decisions(
        *c.agent, c.query(queries.DecisionLogQuery), Format(media_type), folder
    ),
    "get_snapshot": lambda c, _, folder: snapshots.export_snapshot(*c.agent, folder),
}
