"""Apply rules that the user wrote, or a stored policy, to the sampled rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.inference.rows import Categories
from ctpsrl.inference.segments.rules import format_value
from ctpsrl.inference.targeting.cases import OBSERVATION, Cases
from ctpsrl.inference.targeting.holdout import Holdout
from ctpsrl.inference.targeting.logged import action_indices
from ctpsrl.inference.targeting.policy import Rule, Rules, Targeting
from ctpsrl.jit import Integers
from ctpsrl.reports.comparisons.by_case.conditions import Alternatives, ConditionReader, shown
from ctpsrl.reports.comparisons.by_case.sampled import SampledRows
from ctpsrl.reports.comparisons.records import Assumption, Cause
from ctpsrl.reports.comparisons.requests import NamedPolicy
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.reports.targeting.records import PolicyRule
from ctpsrl.reports.targeting.task import todays_dataset
from ctpsrl_client.fields import MISSING_NAMES
from ctpsrl_client.identity import identity, likeness
from ctpsrl_client.messages import join

_LONGEST_NAME = 80
# Each clause keeps a flag for every row, so many rules are applied to few rows at a time.
_FLAGS_AT_ONCE = 2**24
_IN_ADVANCE = Assumption(
    "chosen_in_advance",
    "The rules were written without looking at the rewards of these rows. Rules that were tuned "
    "on them look better than they are.",
)
_NOT_REPEATED = Assumption(
    "new_rows",
    "The rows that a policy was fitted to have not since been uploaded as another dataset, or "
    "with other values.",
)


class Origin(NamedTuple):
    """A stored policy's `rules`, the rows that chose them, and the dataset that it defers to."""

    rules: Sequence[PolicyRule]
    holdout: Holdout
    today: str


def stored_policy(rows: SampledRows, name: str, policy: Targeting, origin: Origin) -> NamedPolicy:
    """Apply a stored policy, which is then judged only on the rows that did not choose it."""
    who, choice = f"The policy {name!r}", policy.choice
    used = choice.columns() if isinstance(choice, Rules) else policy.columns
    rows.require_known_beforehand(used, who)
    rows.require_recorded(used, who, exempt=origin.holdout.datasets)
    actions = action_indices(rows.data.problem, choice.actions, policy.assign(rows.cases).choices)
    phrase, found = f"the policy {name!r}", rows.policy(actions, origin.today)
    unseen = rows.unseen(origin.holdout)
    return NamedPolicy({"policy": name}, phrase, found, phrase, unseen, [_NOT_REPEATED])


def written_rules(
    rows: SampledRows, given: dict[str, Any], stored: Sequence[Origin]
) -> NamedPolicy:
    """Apply rules. If they are those of one of the `stored` policies, they are judged as it is."""
    problem = rows.data.problem
    written = [(each.get("when"), each["action"]) for each in given["rules"]]
    written += [(None, given["otherwise"])] if "otherwise" in given else []
    reader = ConditionReader(problem, observation_column=rows.data.naming.column(OBSERVATION))
    copied = [each for each in stored if _are_the_same(reader, written, each.rules)]
    if not copied:
        reader = replace(reader, category=_LoggedCategories(rows))
    conditions = [_read(reader, number, when) for number, (when, _) in enumerate(written, 1)]
    size = sum(len(each) or 1 for own in conditions for each in own)
    limits.require_within("The number of tests in the rules", size, limits.RULE_TESTS, "Use fewer.")
    clauses = [clause for own in conditions for each in own for clause in each]
    rows.require_known_beforehand({each.column for each in clauses}, "A rule")
    # A rule that says what to do without a feature is meant for rows that lack it.
    optional = {each.column for each in clauses if each.condition.missing}
    exempt = [name for each in copied for name in each.holdout.datasets]
    rows.require_recorded({each.column for each in clauses} - optional, "A rule", exempt)

    numbers = _first_that_holds(rows.cases, conditions, size)
    actions = action_indices(problem, [action for _, action in written], numbers)
    today = copied[0].today if copied else rows.names[todays_dataset(rows.data)]
    name = _name(rows, written)
    named = NamedPolicy(given, name, rows.policy(actions, today), name)
    if copied:
        unseen = np.all([rows.unseen(each.holdout) for each in copied], axis=0)
        return replace(named, unseen=unseen, assumptions=[_NOT_REPEATED])
    return replace(named, assumptions=[_IN_ADVANCE], causes=[*_idle(written, numbers)])


Written = Sequence[tuple[str | None, str | None]]


def _are_the_same(reader: ConditionReader, written: Written, rules: Sequence[PolicyRule]) -> bool:
    if [action for _, action in written] != [each.action for each in rules]:
        return False

    def meaning(when: str | None) -> object:
        return when and {frozenset(each) for each in reader.read(when)}

    try:
        pairs = zip(written, rules, strict=True)
        return all(meaning(when) == meaning(rule.when) for (when, _), rule in pairs)
    except Invalid:
        return False


def _read(reader: ConditionReader, number: int, when: str | None) -> Alternatives:
    try:
        return [()] if when is None else reader.read(when)
    except Invalid as refusal:
        detail = join(" ", [f"Rule {number}, {shown(when or '')}, is refused.", refusal.detail])
        raise Invalid(refusal.code, detail) from None


class _LoggedCategories:
    """Refuses a category that no row has, which is more likely a slip than what the user meant."""

    def __init__(self, rows: SampledRows) -> None:
        self._rows = rows
        self._spellings: dict[str, dict[str, list[str]]] = {}

    def __call__(self, feature: str, text: str) -> str:
        column, value = self._rows.cases.columns[feature], identity(text)
        assert isinstance(column, Categories)
        if feature not in self._spellings:
            self._spellings[feature] = {}
            for each in column.values:
                self._spellings[feature].setdefault(likeness(each), []).append(each)
        alike = self._spellings[feature].get(likeness(value), [])
        if value in alike or not column.values:
            return value
        if alike:
            remedy = f"The logs spell it {listed(alike, 'or')}, and case and spelling matter."
        elif value in ("", "missing", *MISSING_NAMES):
            remedy = f"For rows without a value, write `{format_value(feature)} is missing`."
        elif not self._rows.is_whole:
            return value  # It may be too rare for the sample.
        else:
            common = column.most_common(np.ones(len(column.codes)), len(column.values))
            remedy = f"Its categories are {listed(common)}."
        detail = f"No logged row has {shown(text)} as {feature!r}. {remedy}"
        raise Invalid("unknown_category", detail)


def _first_that_holds(cases: Cases, conditions: Sequence[Alternatives], tests: int) -> Integers:
    """Return the index of each case's condition. The last one always holds."""
    numbers = [number for number, own in enumerate(conditions) for _ in own]
    rules = Rules(tuple(Rule(each, None) for own in conditions for each in own), None)
    used = Cases({name: cases.columns[name] for name in rules.columns()}, cases.size)
    pieces = np.array_split(np.arange(cases.size), cases.size * tests // _FLAGS_AT_ONCE + 1)
    return np.array(numbers, np.int64).take(np.concatenate([rules.choose(used[p]) for p in pieces]))


def _idle(written: Written, numbers: Integers) -> Iterator[Cause]:
    if idle := [str(k + 1) for k in np.setdiff1d(np.arange(len(written) - 1), numbers).tolist()]:
        text = f"No logged row is decided by rule {listed(idle, 'or', str)}, so that is untested."
        yield Cause("unused_rules", text)


def _name(rows: SampledRows, written: Written) -> str:
    def action(label: str | None) -> str:
        return "as today" if label is None else rows.data.naming.action(label)

    *first, (_, last) = written
    parts = [f"{action(own)} if {when}" for when, own in first]
    spelled = ", ".join([*parts, f"{'otherwise' if first else 'always'} {action(last)}"])
    return f"the rule set ({spelled})" if len(spelled) <= _LONGEST_NAME else "the rule set"
