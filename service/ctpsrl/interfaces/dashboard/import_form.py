"""The initial state of the form that matches a log's columns to fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from starlette.datastructures import QueryParams

from ctpsrl.domain.problem import FeatureKind, ProblemSpec, folded
from ctpsrl.ingest import Field, Preview, preview
from ctpsrl.ingest.columns import Wanted, exported_propensity
from ctpsrl.ingest.importer.open_log import about
from ctpsrl.ingest.parser.reward_join import naming_reward_log
from ctpsrl.interfaces.dashboard.import_choices import (
    FEATURE_CHOICES,
    IF_IT_FITS,
    UNMAPPING_BOXES,
    reading_in,
)
from ctpsrl.interfaces.dashboard.uploaded_files import UploadedFiles
from ctpsrl_client.fields import CANDIDATE_PREFIX
from ctpsrl_client.spellings import FEATURE_TITLES, FIELD_TITLES

_LINES_PREVIEWED = 4
_FITTING_VALUES = {
    "time": "times",
    "unit": "customer ids",
    "reward_time": "times",
    "cluster": "groups that share an action",
    "too_recent": "an export's marks",
}


@dataclass(frozen=True)
class Column:
    """One column of the log, as the form shows it.

    `field` is empty if the column is ignored. Columns that are joined into one field are ordered by
    `turn`. A column that holds a declared `feature` or metric is always read.
    """

    name: str
    samples: list[str]
    is_of_rewards: bool
    field: str = ""
    turn: int = 0
    feature: FeatureKind | None = None
    may_become_feature: bool = False
    is_metric: bool = False

    @property
    def titles(self) -> dict[str, str]:
        if self.is_of_rewards:
            fields_of_rewards = Field.REWARD, Field.REWARD_EPISODE, Field.REWARD_TIME
            return {field: FIELD_TITLES[field] for field in fields_of_rewards}
        titles, name = dict(FIELD_TITLES), folded(self.name)
        del titles[Field.REWARD_EPISODE]
        if name in IF_IT_FITS:
            title = name.replace("_", " ").capitalize()
            titles[IF_IT_FITS[name]] = f"{title}, if it holds {_FITTING_VALUES[name]}"
        if not self.may_become_feature:
            return titles
        # The menu lists features after the observation, the action and the reward.
        features = [(choice, FEATURE_TITLES[kind]) for choice, kind in FEATURE_CHOICES.items()]
        fields = list(titles.items())
        return dict([*fields[:3], *features, *fields[3:]])


@dataclass(frozen=True)
class ImportForm:
    """`named_fields` have a column of their own name, and `ticked` names the ticked boxes."""

    columns: list[Column]
    header_line: int | None
    named_fields: list[Field]
    missing_reward: str
    ticked: set[str]
    exported_propensity: str | None


def blank_form(
    files: UploadedFiles,
    query: QueryParams,
    recalled: Mapping[str, Any],
    problem: ProblemSpec | None,
) -> ImportForm:
    """Build the form from an earlier upload's `recalled` options, so that a repeat is noticed."""
    log, options = files.logs[0], reading_in(query, files)
    with about(log):
        top = preview(log.paths, options, _LINES_PREVIEWED)
    columns = _with_features(_columns(top, is_of_rewards=False), problem)
    if files.rewards:
        own = replace(options, sheet=None, header_line=None)
        with naming_reward_log(files.rewards):
            others = _columns(preview(files.rewards, own, _LINES_PREVIEWED), is_of_rewards=True)
        shared = set(map(folded, top.columns))
        columns += [column for column in others if folded(column.name) not in shared]
    columns = _with_metrics(columns, problem)
    names = [folded(column.name) for column in columns]
    mapping = recalled.get("mapping", {})
    exported = exported_propensity(top.columns)
    by_default: dict[str, Sequence[str]] = {Field.PROPENSITY: [exported] if exported else []}
    if {"upload", Field.EPISODE_POSITION} <= set(names):
        by_default[Field.CANDIDATE] = [n for n in names if n.startswith(CANDIDATE_PREFIX)]
    fields = _fields(names, by_default | dict(mapping))
    ticked = {box for box, field in UNMAPPING_BOXES.items() if mapping.get(field) == []}
    ticked -= {box for box, field in UNMAPPING_BOXES.items() if field in names}
    missing_reward = recalled.get("missing_reward")
    return ImportForm(
        [replace(each, **fields.get(name, {})) for each, name in zip(columns, names, strict=True)],
        top.header_line,
        [field for field in Field if field in names],
        "" if missing_reward is None else f"{missing_reward:.15g}",
        ticked | ({"last_row"} if recalled.get("last_row_terminates") else set()),
        exported,
    )


def _columns(top: Preview, *, is_of_rewards: bool) -> list[Column]:
    return [
        Column(name, [row[index] for row in top.rows], is_of_rewards)
        for index, name in enumerate(top.columns)
    ]


def _with_features(columns: list[Column], problem: ProblemSpec | None) -> list[Column]:
    wanted = Wanted({}, frozenset(), problem.features if problem else ())
    matched = wanted.match_features([column.name for column in columns])
    kinds = {index: each.kind for each, indices in matched.items() for index in indices}
    return [
        replace(column, feature=kinds.get(index), may_become_feature=index not in kinds)
        for index, column in enumerate(columns)
    ]


def _with_metrics(columns: list[Column], problem: ProblemSpec | None) -> list[Column]:
    wanted = Wanted({}, frozenset(), metrics=problem.metrics if problem else ())
    taken = set[int]().union(*wanted.match_metrics([each.name for each in columns]).values())
    return [
        replace(column, is_metric=True, may_become_feature=False) if index in taken else column
        for index, column in enumerate(columns)
    ]


def _fields(
    names: Sequence[str], recalled: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, Any]]:
    """Choose each column's field as the earlier upload did, or else by the column's name."""
    usable = {field: given for field, given in recalled.items() if set(given) <= set(names)}
    fields: dict[str, dict[str, Any]] = {
        field: {"field": IF_IT_FITS.get(field, field.value)}
        for field in Field
        if field not in usable
        and field not in (Field.PROPENSITY, Field.REWARD_EPISODE, Field.CANDIDATE)
    }
    for field, given in usable.items():
        # The turns are negative, so that columns that the user adds are joined after these.
        fields |= {
            name: {"field": field, "turn": turn} for turn, name in enumerate(given, -len(given))
        }
    return fields
