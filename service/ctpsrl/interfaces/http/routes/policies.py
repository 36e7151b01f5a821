"""Stored policies."""

from fastapi import Response

from ctpsrl.app.targeting import policies
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.interfaces.http.guarded_routes import (
    PROBLEM,
    TheContext,
    answer_put,
    new_router,
    or_created,
)
from ctpsrl.interfaces.http.parameters import PathName, ThePage
from ctpsrl.reports.targeting.records import PolicyView

router = new_router("Policies")
POLICY = PROBLEM + "/policies/{policy}"


@router.get(PROBLEM + "/policies")
def list_policies(context: TheContext, problem: PathName, page: ThePage) -> Page[PolicyView]:
    """List the problem's stored policies."""
    return policies.list_policies(context, problem, page)


@router.put(POLICY, responses=or_created(PolicyView))
def put_policy(
    context: TheContext, problem: PathName, policy: PathName, body: PolicyIn, response: Response
) -> PolicyView:
    """Fit a policy to the logs, estimate its gain, and store it. It responds when that is done."""
    changes = body.model_dump(exclude_unset=True)
    return answer_put(response, *policies.put_policy(context, problem, policy, changes))


@router.get(POLICY)
def get_stored_policy(context: TheContext, problem: PathName, policy: PathName) -> PolicyView:
    """Return a stored policy's rules, shares and gain."""
    return policies.get_policy(context, problem, policy)


@router.delete(POLICY, status_code=204)
def delete_policy(context: TheContext, problem: PathName, policy: PathName) -> None:
    """Delete a stored policy."""
    policies.delete_policy(context, problem, policy)
