"""The datasets, confidence and gamma that are selected in a page's form."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from ctpsrl.app.catalog import datasets, problems
from ctpsrl.domain import limits
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.queries import Selection
from ctpsrl.interfaces.dashboard.forms import gamma_in
from ctpsrl.interfaces.http.guarded_routes import TheContext
from ctpsrl.interfaces.http.parameters import By, Datasets, PathName

_CONFIDENCES = {0.0, 0.8, 0.9, 0.95, 0.99}
# The fields that the Bounds and Compare pages pass on to each other.
_SHARED_FIELDS = ("ticked", "dataset", "confidence", "gamma", "by")


@dataclass(frozen=True)
class DatasetSelection:
    """A parsed selection. `form` holds the values that parts/dataset_selection.html shows."""

    selection: Selection
    by: list[str]
    has_logs: bool
    form: dict[str, Any]


def _chosen(
    request: Request,
    context: TheContext,
    problem: PathName,
    names: Datasets = None,
    confidence: Annotated[float, Query(ge=0, lt=1)] = 0.95,
    gamma: str = "",
    by: By = None,
    ticked: bool = False,
) -> DatasetSelection:
    """Parse the form. Browsers omit unticked boxes, so `ticked` tells no datasets from all."""
    stored = datasets.list_datasets(context, problem, PageRequest()).items
    chosen = names or ([] if ticked else None)
    # The values are already checked, and a page, unlike the API, can ask for an infinite gamma.
    selection = Selection.model_construct(
        datasets=chosen, confidence=confidence, gamma=gamma_in(gamma)
    )
    used = [each for each in stored if selection.datasets is None or each.name in (names or ())]
    features = list(dict.fromkeys(name for name in by or () if name))
    form = {
        "problem": problem,
        "definition": problems.problem_definition(context, problem)[1],
        "datasets": stored,
        "used": used,
        "selection": selection,
        "declared_gammas": sorted({each.gamma or math.inf for each in used if each.confounded}),
        "confidences": sorted(_CONFIDENCES | {confidence}),
        "by": features,
        "most_by": limits.BY,
        "shared_fields": _SHARED_FIELDS,
        "shared": [
            each for each in request.query_params.multi_items() if each[0] in _SHARED_FIELDS
        ],
    }
    return DatasetSelection(
        selection, features, bool(names) or any(each.rows for each in used), form
    )


TheDatasetSelection = Annotated[DatasetSelection, Depends(_chosen)]
