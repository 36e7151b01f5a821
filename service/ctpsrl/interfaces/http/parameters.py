"""Path and query parameters that several routes share."""

from typing import Annotated

from fastapi import Depends, Path, Query

from ctpsrl.app.catalog.analysis import Selection
from ctpsrl.domain import limits
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.domain.requests import Gamma, Name

PathName = Annotated[str, Path(pattern=NAME_PATTERN)]
Step = Annotated[int, Query(ge=0, description="Counts from 0.")]
Datasets = Annotated[
    list[Name] | None, Query(alias="dataset", description="Repeat for several. Default: all.")
]
Observations = Annotated[
    list[str] | None, Query(alias="observation", description="Repeat for several. Default: all.")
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


async def _selection(
    datasets: Datasets = None,
    confidence: Annotated[
        float,
        Query(ge=0, lt=1, description="That all bounds hold together. 0 adds no margin."),
    ] = 0.95,
    gamma: Annotated[
        Gamma | None,
        Query(description="A limit on hidden bias to try on every confounded dataset."),
    ] = None,
) -> Selection:
    return Selection(datasets, confidence, gamma)


ThePage = Annotated[PageRequest, Depends(_page)]
TheSelection = Annotated[Selection, Depends(_selection)]
