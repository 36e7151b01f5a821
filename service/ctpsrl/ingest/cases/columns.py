"""Find the columns that a policy reads, among those of a file or a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, folded
from ctpsrl.inference.targeting.cases import OBSERVATION, UNIT
from ctpsrl.inference.targeting.policy import Targeting
from ctpsrl.ingest.columns import FEATURES_OBJECT, Wanted, index_of_column
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.validation_errors import listed, shown
from ctpsrl_client.messages import Message, give

Places = dict[str, tuple[int, ...]]
"""The columns of each input. A field joins them, and a feature uses the first filled one."""


@dataclass(frozen=True)
class WantedCases(Wanted):
    """The columns of cases. Their fields are the observation and, for a lottery, the unit.

    An observation that the policy does not need is still checked.

    Attributes:
        mapped: The fields whose columns the caller named. The others have those of the logs, and a
            column with the field's own name can take their place.
        declared: The folded names of all the problem's features.
    """

    mapped: frozenset[str] = frozenset()
    declared: frozenset[str] = frozenset()

    @classmethod
    def of_policy(
        cls,
        policy: Targeting,
        logged: Mapping[str, Sequence[str]],
        mapping: Mapping[str, tuple[str, ...]],
        declared: Collection[str] = (),
    ) -> Self:
        """`logged` are the columns that the logs' fields were read from."""
        if others := [field for field in mapping if field not in (OBSERVATION, UNIT)]:
            detail = f"Only a case's observation and unit can be mapped, and not its {others[0]}."
            raise Invalid("invalid_mapping", detail)
        needed = [
            name for name in policy.columns if name == OBSERVATION or policy.inputs[name].is_id
        ]
        names = {f: mapping.get(f, tuple(logged.get(f, [f]))) for f in (OBSERVATION, *needed)}
        if unread := [field for field in needed if not names[field]]:
            raise Invalid("invalid_mapping", f"The policy needs a column for the {unread[0]}.")
        return cls(
            {Field(field): own for field, own in names.items() if own},
            frozenset(Field(field) for field in names if field in needed or mapping.get(field)),
            tuple(Feature(n, policy.inputs[n].kind) for n in policy.columns if n not in needed),
            mapped=frozenset(mapping),
            declared=frozenset(map(folded, declared)),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.required or self.features)

    def _columns_of(self, field: Field, columns: Sequence[str]) -> tuple[str, ...]:
        present = set(map(folded, columns))
        choices = [self.names[field], *[(field.value,)] * (field not in self.mapped)]
        return next((names for names in choices if present >= set(map(folded, names))), ())

    def missing_from(self, columns: Sequence[str]) -> list[str]:
        present = set(map(folded, columns))
        fields = (f for f in self.names if f in self.required and not self._columns_of(f, columns))
        named = [name for f in fields for name in self.names[f] if folded(name) not in present]
        return named + [each.name for each, own in self.match_features(columns).items() if not own]

    def places(self, columns: Sequence[str], *, may_omit: bool = False) -> Places:
        """Return the columns of each input, or refuse a table that lacks one.

        With `may_omit`, an object of `features` may leave out the missing ones, as in a request for
        a decision, unless it has a name that could be a misspelling.
        """
        missing = self.missing_from(columns)
        if may_omit and self._has_only_declared_features(columns):
            named = {name for names in self.names.values() for name in names}
            missing = [name for name in missing if name in named]
        if missing:
            raise self.refusal(missing, columns)
        found = {each.name: own for each, own in self.match_features(columns).items()}
        for field in self.names:
            if names := self._columns_of(field, columns):
                found[field.value] = tuple(index_of_column(name, columns) for name in names)
        return found

    def _has_only_declared_features(self, columns: Sequence[str]) -> bool:
        names, prefix = list(map(folded, columns)), f"{FEATURES_OBJECT}."
        inner = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        return FEATURES_OBJECT in names and inner <= self.declared

    def refusal(self, missing: Sequence[str], columns: Sequence[str]) -> Invalid:
        remedy = "Add or rename a column. Its value may be empty, or null, where it is unknown."
        if field := next((f for f, names in self.names.items() if missing[0] in names), None):
            why = "Cases that are alike draw lots by the customer's id. " * (field == Field.UNIT)
            template = "To read the {field} from a column of another name, {fix}."
            remedy = why + Message(template, field=field.value, fix=give("map", field, ...))
        return Invalid(
            "missing_columns",
            f"The cases have no column {' or '.join(map(shown, missing))}, which the policy needs. "
            f"Their columns are {listed(columns, 30) or 'none'}. " + remedy,
            missing=list(missing),
            columns=list(columns),
        )
