"""Apply the user's own model: a column of its picks, or a Python function."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.domain.problem import Labels
from ctpsrl.inference.comparison.leakage import find_leak
from ctpsrl.inference.comparison.policies import CasePolicy
from ctpsrl.inference.rows import NO_PICK, Categories, Column
from ctpsrl.inference.targeting.cases import OBSERVATION
from ctpsrl.jit import Integers
from ctpsrl.reports.comparisons.by_case.conditions import shown
from ctpsrl.reports.comparisons.by_case.sampled import SampledRows
from ctpsrl.reports.comparisons.records import Assumption, Cause
from ctpsrl.reports.comparisons.requests import NamedPolicy
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl_client import values
from ctpsrl_client.display.scales import percent
from ctpsrl_client.fields import Field, candidate_name, folded
from ctpsrl_client.identity import likeness
from ctpsrl_client.messages import Message, Option, give


def column_policy(rows: SampledRows, given: dict[str, Any]) -> NamedPolicy:
    """Take each row's action from a column that was mapped as a candidate."""
    name, otherwise = given["column"], given.get("otherwise")
    phrase, causes = f"the column {name!r}", []
    picks = _picks(rows, name)
    if (is_empty := picks == NO_PICK).any():
        share = percent(rows.share(is_empty))
        if otherwise is None:
            detail = Message(
                "The column {name!r} has no action for {share} of the rows. Leaving those out "
                "could bias the answer. Upload them again with it, or name the action that the "
                "policy takes there as its 'otherwise'.",
                name=name,
                share=share,
            )
            raise Invalid("incomplete_policy", detail)
        picks = np.where(is_empty, rows.data.problem.actions.require(otherwise, "action"), picks)
        action = rows.data.naming.action(otherwise)
        text = f"The column {name!r} is empty in {share} of the rows, which get {action}."
        causes.append(Cause("empty_picks", text))
    _require_no_leak(rows, picks, phrase)
    text = (
        f"The picks in {name!r} come from a model that was not trained on these rows, and that "
        "used only what was known before each decision."
    )
    assumptions = [Assumption("not_trained_on_logs", text)]
    if names := [rows.names[k] for k in rows.data.logged if rows.data.datasets[k].confounded]:
        text = (
            f"The picks in {name!r} may use more than the features. If that also steered the "
            f"actions in {listed(names)}, it is hidden bias, and gamma must cover it both among "
            "all the cases and among those with the same pick."
        )
        assumptions.append(Assumption("picks_know_more", text))
    for k in rows.data.logged:
        if (picks == rows.rows.actions)[rows.fit.sample.datasets == k].all():
            text = (
                f"The column {name!r} equals the logged action in every row of {rows.names[k]!r}, "
                "so that log never shows what another action would have earned instead."
            )
            causes.append(Cause("same_as_logged", text))
    return NamedPolicy(given, phrase, CasePolicy(picks), phrase, None, assumptions, causes)


def _picks(rows: SampledRows, name: str) -> Integers:
    stored = rows.rows.candidates
    fix = give("map", Field.CANDIDATE, name)
    if (picks := stored.get(candidate_name(name))) is None:
        known = f"The logs have {listed(sorted(stored))}. " if stored else ""
        template = "No column {name!r} was uploaded as a candidate policy. {known}Upload the log "
        detail = Message(template + "again, and {fix}.", name=name, known=known, fix=fix)
        raise NotFound("column_not_found", detail)
    datasets = rows.fit.sample.datasets
    if lacking := [rows.names[k] for k in np.setdiff1d(datasets, datasets[picks != NO_PICK])]:
        detail = Message(
            "No row of {lacking} has the column {name!r}. Use {option} to name the datasets that "
            "have it, or upload the rows again and {fix}.",
            lacking=listed(lacking, "or"),
            name=name,
            option=Option("dataset"),
            fix=fix,
        )
        raise Invalid("incomplete_policy", detail)
    return picks


def _require_no_leak(rows: SampledRows, picks: Integers, phrase: str) -> None:
    data = rows.data
    randomised = [k for k in data.logged if not data.datasets[k].confounded]
    if not (leak := find_leak(rows.fit, picks, randomised)):
        return
    detail = Message(
        "In the randomised dataset {dataset!r}, {phrase} predicts the logged action: {if_picked} "
        "of the rows for which it picks {action} got that, against {otherwise} of the others. A "
        "comparison would be biased. If the picks were made after the action, or by a model that "
        "was trained on these rows, make them again without that knowledge. If the log followed "
        "the picks, map its propensities or declare it confounded. To judge what the log did, "
        "compare the dataset's own policy.",
        dataset=rows.names[leak.dataset],
        phrase=phrase,
        action=data.naming.action(data.problem.actions[leak.action]),
        if_picked=percent(leak.if_picked),
        otherwise=percent(leak.otherwise),
    )
    raise Invalid("predicts_logged_action", detail)


@dataclass(frozen=True)
class PolicyFunction:
    """A function from a table of features to actions, or an object whose `predict` is one."""

    model: Any

    @property
    def name(self) -> str:
        return str(getattr(self.model, "__name__", type(self.model).__name__)).strip("<>")


def function_policy(rows: SampledRows, function: PolicyFunction) -> NamedPolicy:
    """Call the function once, with all the sampled rows."""
    problem, model, causes = rows.data.problem, function.model, []
    phrase = f"the {'model' if hasattr(model, 'predict') else 'function'} {function.name!r}"
    who, withheld = phrase[0].upper() + phrase[1:], []
    if (wanted := getattr(model, "feature_names_in_", None)) is not None:
        columns = {str(name): _column_named(rows, str(name), who) for name in wanted}
        rows.require_known_beforehand([*columns.values()], who)
        rows.require_recorded(columns.values(), who)
    else:
        suspects = {each.feature for each in rows.data.suspects}
        usable = [problem.features[k].name for k in problem.features_in_use if k not in suspects]
        withheld = [name for name in problem.feature_names if name not in usable]
        has_labels = len(problem.observations) > 1 or not usable
        columns = {name: name for name in usable + [OBSERVATION] * has_labels}
        causes = rows.about_absent(usable, phrase)
    table = _table({name: rows.cases.columns[own] for name, own in columns.items()})
    try:
        returned = getattr(model, "predict", model)(table)
    except Exception as error:
        note = f"ctpsrl gave {phrase} a table with the columns {[*columns]}."
        if withheld:
            note += f" It left out {withheld}, as removed or possibly recorded after the action."
        error.add_note(note)
        raise
    picks = _actions(problem.actions, returned, len(rows.rows), who)
    _require_no_leak(rows, picks, phrase)
    text = f"{who} was not trained or tuned on these rows. If it was, it looks better than it is."
    assumptions, given = [Assumption("not_trained_on_logs", text)], {"function": function.name}
    return NamedPolicy(given, phrase, CasePolicy(picks), phrase, None, assumptions, causes)


def _column_named(rows: SampledRows, name: str, who: str) -> str:
    known = {folded(rows.data.naming.column(OBSERVATION)): OBSERVATION}
    known |= {folded(each): each for each in rows.cases.columns}
    if (found := known.get(folded(name))) is None:
        raise Invalid(
            "unknown_feature",
            f"{who} needs the column {shown(name)}, which is not a feature of the problem. Pass a "
            "function that prepares the model's input from the features, or upload the model's "
            "picks as a candidate column.",
        )
    return found


def _table(columns: dict[str, Column]) -> Any:
    """Return a pandas DataFrame if pandas is installed, and otherwise an Arrow table."""

    def array(column: Column) -> pa.Array:
        if not isinstance(column, Categories):
            return pa.array(column, from_pandas=True)
        codes = pa.array(column.codes, mask=column.codes < 0)
        return pa.array(column.values, pa.string()).take(codes)

    table = pa.table({name: array(column) for name, column in columns.items()})
    # The copy can be written to, and does not share its memory with the cached sample.
    return table.to_pandas().copy() if find_spec("pandas") else table


def _actions(labels: Labels, returned: Any, size: int, who: str) -> Integers:
    """Convert what a function returned to the index of each row's action."""
    if hasattr(returned, "sort_index") and np.array_equal(np.sort(returned.index), range(size)):
        returned = returned.sort_index()  # The function has reordered the table's rows.
    found = np.asarray(returned, None if hasattr(returned, "__array__") else object)
    if found.shape not in ((size,), (size, 1)):
        what = f"values of shape {found.shape}" if found.ndim else f"one {type(returned).__name__}"
        detail = f"{who} must return one action for each of the table's {size:,} rows, not {what}."
        raise Invalid("invalid_policy_output", detail)
    picked: Sequence[Any] = found.ravel().tolist()
    if not all(type(each).__hash__ for each in picked):
        raise Invalid("invalid_policy_output", f"{who} must return labels, and not containers.")
    indices = {each: _index(labels, each, who) for each in dict.fromkeys(picked)}
    return np.fromiter(map(indices.__getitem__, picked), np.int64, size)


def _index(labels: Labels, returned: object, who: str) -> int:
    """Find a label. A number is never taken for a position, as the declared order is arbitrary."""
    value = values.plain(returned)
    if value is not None:
        if (index := labels.find(text := values.text_of(value))) is not None:
            return index
        alike = [k for k, label in enumerate(labels) if likeness(label) == likeness(text)]
        if value in (0, 1) and len(alike) == 1:
            return alike[0]
    remedy = "Return the labels"
    if isinstance(value, int | float):
        chosen = "score > 0.5" if isinstance(value, float) else "picked"
        remedy += f", as with `numpy.where({chosen}, {labels[-1]!r}, {labels[0]!r})`"
    what = "a missing value" if value is None else shown(value) if type(value) is str else value
    detail = f"{who} returned {what}, which is none of the actions {listed(labels)}. {remedy}."
    raise Invalid("unknown_action", detail)
