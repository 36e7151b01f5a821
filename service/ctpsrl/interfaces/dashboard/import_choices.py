"""Parsing of the import forms into the same choices that the command line builds."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import get_args

from starlette.datastructures import QueryParams

from ctpsrl.domain.declaration import DatasetChange
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import folded
from ctpsrl.ingest import Field, ReadOptions
from ctpsrl.ingest.importer.destination import StoredProblem
from ctpsrl.ingest.importer.features import offered
from ctpsrl.ingest.importer.plan import Choices
from ctpsrl.ingest.importer.problems import Stated
from ctpsrl.ingest.options import JOINABLE, READ_IF_FITTING
from ctpsrl.ingest.validation_errors import listed
from ctpsrl.interfaces.dashboard.forms import (
    constraints_in,
    costs_in,
    goal_in,
    horizon_in,
    metrics_in,
    missing_reward_in,
    name_in,
    problem_in,
)
from ctpsrl.interfaces.dashboard.uploaded_files import UploadedFiles
from ctpsrl_client.fields import IfExists
from ctpsrl_client.spellings import FEATURE_TITLES, FIELD_TITLES

# Checkboxes that map a field to no column.
UNMAPPING_BOXES = {
    "no_episodes": Field.EPISODE,
    "no_totals": Field.REWARD_SUM,
    "no_clusters": Field.CLUSTER,
    "no_delays": Field.REWARD_TIME,
}
# The choices to read a column with a field's own name only if its values fit that field.
IF_IT_FITS: dict[str, str] = {field: f"{field}?" for field in READ_IF_FITTING}
# The choices that make a column a feature, and the type that each states.
FEATURE_CHOICES = {f"feature-{kind}": kind for kind in FEATURE_TITLES}


def reading_in(form: QueryParams, files: UploadedFiles) -> ReadOptions:
    """Parse the options that are needed to read a log's columns."""
    header_line = form.get("header_line", "").strip()
    if not re.fullmatch(r"[0-9]{0,6}", header_line):
        raise Invalid("invalid_request", "The line of the column names must be a whole number.")
    return ReadOptions(
        header_line=int(header_line) if header_line else None,
        charset=form.get("charset", "").strip() or None,
        sheet=form.get("sheet") or None,
        max_bytes=files.max_bytes,
    )


def stated_in(form: QueryParams) -> Stated:
    reward = None if form.get("reward") == "logged" else problem_in(form).reward
    limits = constraints_in(form)
    constraints = limits.returns, limits.available, costs_in(form).costs
    return Stated(horizon_in(form), reward, goal_in(form), {}, *constraints)


def choices_in(
    form: QueryParams, files: UploadedFiles, stored: StoredProblem | None, stated: Stated
) -> Choices:
    chosen: dict[str, list[str]] = defaultdict(list)
    for spec in form.getlist("map"):
        name, _, column = spec.partition(":")
        chosen[name].append(column)
    for box, field in UNMAPPING_BOXES.items():
        if box in form:
            chosen[field] = []
    _check(chosen, needs_observation=bool(stored and len(stored.definition.observations) > 1))
    has_name = form.get("dataset", "").strip() and not chosen[Field.DATASET]
    options = replace(
        reading_in(form, files),
        dataset=name_in(form, "dataset", "dataset") if has_name else None,
        mapping=_mapping(form, chosen),
        last_row_terminates="last_row" in form,
        skip_empty_labels="skip_empty" in form,
        missing_reward=missing_reward_in(form),
        rewards=files.rewards,
        if_exists=next(
            (if_exists for if_exists in get_args(IfExists) if if_exists == form.get("if_exists")),
            None,
        ),
    )
    confounded = {"yes": True, "no": False}.get(form.get("confounded", ""))
    declared = DatasetChange.typed(confounded, form.get("gamma"))
    columns = (spec.partition(":") for spec in form.getlist("map"))
    features = offered(
        (column, FEATURE_CHOICES[choice] or None)
        for choice, _, column in columns
        if choice in FEATURE_CHOICES
    )
    stated = replace(stated, features=features, metrics=metrics_in(form))
    return Choices(options, stated, declared, "add_labels" in form, "similar_labels" in form)


def _mapping(form: QueryParams, chosen: dict[str, list[str]]) -> dict[str, tuple[str, ...]]:
    """Return only the mappings that differ from the default.

    The same log then has the same options whichever interface uploads it, and so counts once. The
    form's `named` fields have a column of their own name, which is read unless it is ignored.
    """
    unread = {
        *form.getlist("named"),
        *(field for box, field in UNMAPPING_BOXES.items() if box in form),
    }
    # A propensity is read by default only from an agent's export, not by its column's name.
    unread -= {Field.PROPENSITY, Field.CANDIDATE}
    if exported := form.getlist("exported"):
        if list(map(folded, chosen[Field.PROPENSITY])) == exported:
            chosen[Field.PROPENSITY] = []
        else:
            unread.add(Field.PROPENSITY)
    unread -= {field for field, choice in IF_IT_FITS.items() if chosen[choice]}
    return {
        field.value: tuple(chosen[field])
        for field in Field
        if (chosen[field] or field in unread)
        and (
            field in (*IF_IT_FITS, Field.PROPENSITY, Field.CANDIDATE)
            or list(map(folded, chosen[field])) != [field]
        )
    }


def _check(chosen: dict[str, list[str]], *, needs_observation: bool) -> None:
    needed = [Field.OBSERVATION] * needs_observation + [Field.ACTION]
    needed += [Field.COUNT if chosen[Field.REWARD_SUM] else Field.REWARD]
    if missing := [FIELD_TITLES[field] for field in needed if not chosen[field]]:
        raise Invalid("missing_columns", f"Choose a column for: {', '.join(missing)}.")
    for field, title in FIELD_TITLES.items():
        if len(chosen[field]) > 1 and field not in (*JOINABLE, Field.CANDIDATE):
            detail = f"Only one column can be read as {title}, not {listed(chosen[field])}."
            raise Invalid("invalid_mapping", detail)
