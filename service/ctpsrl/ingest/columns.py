"""Match the columns of a table to the fields, features and metrics of a log."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, Metric, folded
from ctpsrl.ingest.formats.file_list import data_files
from ctpsrl.ingest.options import READ_IF_FITTING, Field, ReadOptions
from ctpsrl.ingest.validation_errors import listed, shown
from ctpsrl_client.column_names import words_of as words_of
from ctpsrl_client.fields import INFERRED, SHARED_NAMES
from ctpsrl_client.fields import exported_propensity as exported_propensity
from ctpsrl_client.messages import Message, give, join

Named = TypeVar("Named", Feature, Metric)

COLUMNS = 10_000
# The name of a column whose JSON objects hold the features, as in a request for a decision.
FEATURES_OBJECT = "features"
METRICS_OBJECT = "metrics"

# A column with one of these names is not always read, so even `time:time` is a meaningful mapping.
_OPTIONAL = (*READ_IF_FITTING, Field.REWARD_SUM, Field.PROPENSITY, Field.CANDIDATE)


def meaning_of(options: ReadOptions) -> dict[str, Any]:
    """Return the options that determine a file's rows, in a canonical form.

    The result is stored and compared with that of later uploads. An option at its default is left
    out, so that adding an option does not change what is stored.
    """
    mapping = {name: list(map(folded, given)) for name, given in sorted(options.mapping.items())}
    meaning: dict[str, Any] = {
        "dataset": options.dataset,
        "mapping": {n: given for n, given in mapping.items() if given != [n] or n in _OPTIONAL},
        "last_row_terminates": options.last_row_terminates,
    }
    if options.missing_reward is not None:
        meaning["missing_reward"] = float(options.missing_reward)
    if options.header_line is not None:
        meaning["header_line"] = options.header_line
    if options.rewards:
        meaning["rewards"] = _digest(options.rewards)
    return meaning


def _digest(paths: Sequence[Path]) -> str:
    """Hash the contents of the files, ignoring their names and order."""
    digests = []
    for path in filter(Path.is_file, (entry.path for entry in data_files(paths))):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


@dataclass(frozen=True)
class Wanted:
    """The column names to look for, by field, and the fields that a log must have."""

    names: dict[Field, tuple[str, ...]]
    required: frozenset[Field]
    features: tuple[Feature, ...] = ()
    # Whether to look for the propensity column of a ctpsrl export, as no propensity is mapped.
    finds_propensity: bool = False
    metrics: tuple[Metric, ...] = ()

    @classmethod
    def of(
        cls, options: ReadOptions, *, needs_observation: bool, features: tuple[Feature, ...] = ()
    ) -> "Wanted":
        names = {field: options.mapping.get(field, (field.value,)) for field in Field}
        required = {Field.ACTION, *filter(options.maps, Field)} - {Field.REWARD_EPISODE}
        names |= {field: options.mapping.get(field, ()) for field in (*INFERRED, Field.CANDIDATE)}
        names[Field.REWARD_EPISODE] = ()
        if options.maps(Field.REWARD_EPISODE) and not options.rewards:
            template = "The field reward_episode is for a second log of rewards. {fix} too."
            raise Invalid("invalid_mapping", Message(template, fix=give("rewards")))
        if finds_propensity := Field.PROPENSITY not in options.mapping:
            names[Field.PROPENSITY] = ()
        if needs_observation:
            required.add(Field.OBSERVATION)
        if options.dataset is not None:
            if Field.DATASET in required:
                raise _conflict("The dataset is both named and mapped to a column")
            names[Field.DATASET] = ()
        if options.rewards:
            if Field.REWARD_SUM in required:
                raise _conflict("The rewards are both totals and in a second log")
            names[Field.REWARD] = names[Field.REWARD_SUM] = ()
            required = required - {Field.REWARD, Field.REWARD_TIME} | {Field.EPISODE}
        elif Field.REWARD_SUM in required:
            if Field.REWARD in required:
                raise _conflict("Both reward and reward_sum are mapped to a column")
            names[Field.REWARD] = ()
            required.add(Field.COUNT)
        else:
            if Field.REWARD in required:
                names[Field.REWARD_SUM] = ()
            required.add(Field.REWARD)
        if Field.STEP not in required and _same(names[Field.TIME], names[Field.STEP]):
            names[Field.STEP] = ()
        if unread := [field for field in Field if field in required and not names[field]]:
            raise Invalid("invalid_mapping", f"The field {unread[0]} needs a column.")
        names = {field: given for field, given in names.items() if given}
        return cls(names, frozenset(required), features, finds_propensity)

    @classmethod
    def of_rewards(cls, options: ReadOptions) -> "Wanted":
        """Return what to look for in a separate log of rewards, using the main log's mapping."""
        fields = Field.EPISODE, Field.REWARD, Field.STEP, Field.DATASET
        names = {field: options.mapping.get(field, (field.value,)) for field in fields}
        names[Field.EPISODE] = options.mapping.get(Field.REWARD_EPISODE) or names[Field.EPISODE]
        names[Field.REWARD_TIME] = options.mapping.get(Field.REWARD_TIME, ())
        if not names[Field.REWARD]:
            raise Invalid("invalid_mapping", "The field reward needs a column.")
        return cls({field: given for field, given in names.items() if given}, frozenset(fields[:2]))

    @property
    def paths(self) -> list[str]:
        """The names that may refer to a field inside a column of objects."""
        names = [name for names in self.names.values() for name in names]
        for name, _ in self.features:
            names += name, f"{FEATURES_OBJECT}.{name}"
        for metric in self.metrics:
            names += metric.name, f"{METRICS_OBJECT}.{metric.name}"
        return [name for name in names if "." in name]

    def may_nest(self, columns: Sequence[str]) -> bool:
        """Return whether a feature or a metric may be inside a column of objects."""
        matches = (FEATURES_OBJECT, self.match_features), (METRICS_OBJECT, self.match_metrics)
        return any(
            (found := match(columns))
            and (holder in map(folded, columns) or not all(found.values()))
            for holder, match in matches
        )

    def match_features(self, columns: Sequence[str]) -> dict[Feature, tuple[int, ...]]:
        """Return the column indices of each feature. A row uses the first that has a value."""
        return _match_by_name(self.features, FEATURES_OBJECT, columns)

    def match_metrics(self, columns: Sequence[str]) -> dict[Metric, tuple[int, ...]]:
        return _match_by_name(self.metrics, METRICS_OBJECT, columns)

    def missing_from(self, columns: Sequence[str]) -> list[str]:
        return [name for _, name in self._missing(columns)]

    def _missing(self, columns: Sequence[str]) -> list[tuple[Field, str]]:
        present = set(map(folded, columns))
        required = self.required
        has_totals = self._has(Field.REWARD_SUM, present) and Field.COUNT in self.names
        if has_totals and not self._has(Field.REWARD, present):
            required = required - {Field.REWARD} | {Field.COUNT}
        return [
            (field, name)
            for field, names in self.names.items()
            for name in names
            if field in required and folded(name) not in present
        ]

    def _has(self, field: Field, present: set[str]) -> bool:
        return field in self.names and all(folded(n) in present for n in self.names[field])

    def match(self, columns: Sequence[str]) -> dict[Field, tuple[int, ...]]:
        """Return the column indices of each field that the table has, or refuse the table."""
        if missing := self._missing(columns):
            raise self._refusal(missing, columns)
        present = set(map(folded, columns))
        fields = [field for field in self.names if self._has(field, present)]
        # Next to a reward, a `reward_sum` column may be a running total. It is read only in an
        # export, which is recognised by its `count` and `episode_position`.
        if Field.REWARD in fields and not {Field.COUNT, Field.EPISODE_POSITION} <= set(fields):
            fields = [field for field in fields if field != Field.REWARD_SUM]
        for optional in set(READ_IF_FITTING) - self.required:
            if list(map(folded, columns)).count(optional) > 1:
                fields = [field for field in fields if field != optional]
        found = {f: tuple(index_of_column(name, columns) for name in self.names[f]) for f in fields}
        if self.finds_propensity and (name := exported_propensity(columns)):
            found[Field.PROPENSITY] = (index_of_column(name, columns),)
        return found

    def _refusal(self, missing: list[tuple[Field, str]], columns: Sequence[str]) -> Invalid:
        if Field.ACTION not in self.names:
            missing = [(Field.REWARD_EPISODE if f == Field.EPISODE else f, n) for f, n in missing]
        nested = [
            give("map", field, column)
            for field, name in missing
            for column in columns
            if folded(column).endswith(f".{folded(name)}")
        ]
        fields = [field for field, _ in missing]
        if nested:
            fixes = join(" or ", (Message("{fix}", fix=fix) for fix in nested[:3]))
            remedy: str = Message("For a nested one, {fixes}.", fixes=fixes)
        else:
            fix = give("map", fields[0], ...)
            remedy = Message("To read a field from a column of another name, {fix}.", fix=fix)
        if Field.REWARD_EPISODE in fields or (
            Field.EPISODE in fields and Field.REWARD not in self.names
        ):
            remedy += " Rewards in a second log are joined on the episode: an id that both have."
        elif fields == [Field.REWARD] and Field.ACTION in self.names and not nested:
            remedy += Message(" If the rewards are in a second log, {fix}.", fix=give("rewards"))
        names = [name for _, name in missing]
        return Invalid(
            "missing_columns",
            f"The log has no column {' or '.join(map(shown, names))}. Its columns are "
            f"{listed(columns, 30) or 'none'}. " + remedy,
            missing=names,
            columns=list(columns),
        )


def _match_by_name(
    declared: Sequence[Named], holder: str, columns: Sequence[str]
) -> dict[Named, tuple[int, ...]]:
    """Find the column of each one's own name, and its field in the column of objects `holder`."""
    by_name: dict[str, list[int]] = {}
    for index, column in enumerate(columns if declared else ()):
        # An export puts an apostrophe before a name that a spreadsheet would read as a formula.
        by_name.setdefault(folded(column).removeprefix("'"), []).append(index)
    matched: dict[Named, tuple[int, ...]] = {}
    for each in declared:
        own: list[int] = by_name.get(folded(each.name).removeprefix("'"), [])
        if len(own) > 1:
            own = [index_of_column(each.name, columns)]
        inner: list[int] = by_name.get(folded(f"{holder}.{each.name}"), [])
        if folded(each.name) in SHARED_NAMES and (inner or is_decision_log(columns)):
            own = []  # The features are kept apart, so the outer column is the field.
        if holder == METRICS_OBJECT and is_decision_log(columns):
            # The export's own columns end with this one, and may have the name of a metric.
            [last, *_] = by_name.get("learned_by", [-1])
            own = [] if inner else [index for index in own if index > last]
        matched[each] = (*own, *inner)
    return matched


def is_decision_log(columns: Sequence[str]) -> bool:
    """Return whether a table is an export of an agent's decisions."""
    return {"bounds_version", "decided_at", "arm"} <= set(map(folded, columns))


def _same(first: Sequence[str], second: Sequence[str]) -> bool:
    return list(map(folded, first)) == list(map(folded, second))


def _conflict(what: str) -> Invalid:
    return Invalid("invalid_mapping", f"{what}. Give one of the two.")


def index_of_column(name: str, columns: Sequence[str]) -> int:
    alike = [index for index, column in enumerate(columns) if folded(column) == folded(name)]
    exact = [index for index in alike if columns[index] == name]
    if len(exact or alike) > 1:
        raise Invalid(
            "ambiguous_columns",
            f"The log has {len(alike)} columns that could be {shown(name)}: "
            f"{listed([columns[index] for index in alike])}. Rename or remove all but one.",
        )
    return (exact or alike)[0]
