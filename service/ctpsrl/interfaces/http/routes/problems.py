"""Problems and their datasets."""

from fastapi import Response

from ctpsrl.agent.erasure import Erased
from ctpsrl.app.catalog import datasets, erasure, problems
from ctpsrl.app.keys import Role
from ctpsrl.domain.declaration import DatasetView, ProblemView
from ctpsrl.domain.live_requests import ErasureIn
from ctpsrl.domain.pagination import Page
from ctpsrl.domain.requests import DatasetIn, ProblemIn
from ctpsrl.interfaces.http.guarded_routes import (
    PROBLEM,
    TheContext,
    TheGrant,
    answer_put,
    needs,
    new_router,
    or_created,
)
from ctpsrl.interfaces.http.parameters import PathName, ThePage

router = new_router("Problems")
_DATASET = PROBLEM + "/datasets/{dataset}"


@router.get("/v1/problems", openapi_extra=needs(Role.READ, any_problem=True))
def list_problems(context: TheContext, grant: TheGrant, page: ThePage) -> Page[ProblemView]:
    """List the problems that this key may read."""
    return problems.list_problems(context, page, only=grant.problem)


@router.put(PROBLEM, responses=or_created(ProblemView))
def put_problem(
    context: TheContext, problem: PathName, body: ProblemIn, response: Response
) -> ProblemView:
    """Declare a problem, append labels or features to it, or widen its reward's range."""
    return answer_put(response, *problems.put_problem(context, problem, body.change()))


@router.get(PROBLEM)
def get_problem(context: TheContext, problem: PathName) -> ProblemView:
    """Return the problem's declaration."""
    return problems.get_problem(context, problem)


@router.delete(PROBLEM, status_code=204)
def delete_problem(context: TheContext, problem: PathName) -> None:
    """Delete the problem with all its logs, agents and decisions."""
    problems.delete_problem(context, problem)


@router.post(PROBLEM + "/erasures")
def erase(context: TheContext, problem: PathName, body: ErasureIn) -> Erased:
    """Remove these customers' or episodes' ids and features from all logs and decisions."""
    return erasure.erase(context, problem, body)


@router.get(PROBLEM + "/datasets")
def list_datasets(context: TheContext, problem: PathName, page: ThePage) -> Page[DatasetView]:
    """List the datasets. Each holds the logs of one behaviour policy."""
    return datasets.list_datasets(context, problem, page)


@router.put(_DATASET, responses=or_created(DatasetView))
def put_dataset(
    context: TheContext, problem: PathName, dataset: PathName, body: DatasetIn, response: Response
) -> DatasetView:
    """State how much hidden bias a dataset may have, and create it if need be."""
    return answer_put(response, *datasets.put_dataset(context, problem, dataset, body.change()))


@router.get(_DATASET)
def get_dataset(context: TheContext, problem: PathName, dataset: PathName) -> DatasetView:
    """Return one dataset."""
    return datasets.get_dataset(context, problem, dataset)


@router.delete(_DATASET, status_code=204)
def delete_dataset(context: TheContext, problem: PathName, dataset: PathName) -> None:
    """Delete a dataset with its rows, unless an agent's settings name it."""
    datasets.delete_dataset(context, problem, dataset)
