"""Path and query parameters that several routes share."""

from inspect import Parameter, Signature
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request
from pydantic import BaseModel

from ctpsrl.domain import limits
from ctpsrl.domain.fields import Name
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.problem import NAME_PATTERN

PathName = Annotated[str, Path(pattern=NAME_PATTERN)]
Step = Annotated[int, Query(ge=0, description="Counts from 0.")]
Datasets = Annotated[
    list[Name] | None, Query(alias="dataset", description="Repeat for several. Default: all.")
]
By = Annotated[
    list[str] | None,
    Query(description="A feature to group by, in place of learned segments. Repeat for several."),
]


async def _page(
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = 1000,
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,15}$", description="The `next` of the last page.")
    ] = None,
) -> PageRequest:
    return PageRequest(limit, int(cursor or 0))


ThePage = Annotated[PageRequest, Depends(_page)]


def from_query(model: type[BaseModel]) -> Any:
    """Return a dependency that reads a model's fields from the query parameters.

    FastAPI's own query models cannot be combined with other parameters, such as those of a page.
    """
    names = {name: field.alias or name for name, field in model.model_fields.items()}

    async def read(request: Request, **values: Any) -> BaseModel:
        given = {name for name, alias in names.items() if alias in request.query_params}
        return model.model_construct(given, **values)

    parameters = [Parameter("request", Parameter.KEYWORD_ONLY, annotation=Request)]
    for name, field in model.model_fields.items():
        query = Query(alias=names[name], description=field.description)
        kind: Any = Annotated[field.annotation, *field.metadata, query]
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=field.default, annotation=kind)
        )
    read.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return Depends(read)
