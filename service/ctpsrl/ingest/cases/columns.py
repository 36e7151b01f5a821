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
"""The columns of each input. An observation joins them, and a feature uses the first filled one."""


@dataclass(frozen=True)
class WantedCases(Wanted):
    """The columns of cases. An observation that the policy does not need is still checked.

    Attributes:
        is_mapped: Whether the caller named the observation's columns. Otherwise they are those of
            the logs, and a column that is called `observation` can take their place.
        declared: The folded names of all the problem's features.
    """

    is_mapped: bool = False
    declared: frozenset[str] = frozenset()

    @classmethod
    def of_policy(
        cls,
        policy: Targeting,
        logged: Sequence[str],
        mapping: Mapping[str, tuple[str, ...]],
        declared: Collection[str] = (),
    ) -> Self:
        """`logged` are the columns that the logs' observation was read from."""
        if others := [field for field in mapping if field != OBSERVATION]:
            detail = f"Only the observation of a case can be mapped, and not its {others[0]}."
            raise Invalid("invalid_mapping", detail)
        names = mapping.get(OBSERVATION, tuple(logged))
        is_needed = OBSERVATION in policy.columns
        if is_needed and not names:
            raise Invalid("invalid_mapping", "The policy needs a column for the observation.")
        used = (name for name in policy.columns if name != OBSERVATION)
        return cls(
            {Field.OBSERVATION: names} if names else {},
            frozenset([Field.OBSERVATION] * (is_needed or bool(mapping.get(OBSERVATION)))),
            tuple(Feature(name, policy.inputs[name].kind) for name in used),
            is_mapped=OBSERVATION in mapping,
            declared=frozenset(map(folded, declared)),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.required or self.features)

    def _observation_in(self, columns: Sequence[str]) -> tuple[str, ...]:
        present = set(map(folded, columns))
        choices = [*self.names.values(), *[(OBSERVATION,)] * (not self.is_mapped)]
        return next((names for names in choices if present >= set(map(folded, names))), ())

    def missing_from(self, columns: Sequence[str]) -> list[str]:
        lacking = [each.name for each, own in self.match_features(columns).items() if not own]
        if not self.required or self._observation_in(columns):
            return lacking
        present = set(map(folded, columns))
        return [*(n for n in self.names[Field.OBSERVATION] if folded(n) not in present), *lacking]

    def places(self, columns: Sequence[str], *, may_omit: bool = False) -> Places:
        """Return the columns of each input, or refuse a table that lacks one.

        With `may_omit`, an object of `features` may leave out the missing ones, as in a request for
        a decision, unless it has a name that could be a misspelling.
        """
        missing = self.missing_from(columns)
        if may_omit and self._has_only_declared_features(columns):
            missing = [name for name in missing if folded(name) not in self.declared]
        if missing:
            raise self.refusal(missing, columns)
        found = {each.name: own for each, own in self.match_features(columns).items()}
        if names := self._observation_in(columns):
            found[OBSERVATION] = tuple(index_of_column(name, columns) for name in names)
        return found

    def _has_only_declared_features(self, columns: Sequence[str]) -> bool:
        names, prefix = list(map(folded, columns)), f"{FEATURES_OBJECT}."
        inner = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        return FEATURES_OBJECT in names and inner <= self.declared

    def refusal(self, missing: Sequence[str], columns: Sequence[str]) -> Invalid:
        remedy = "Add or rename a column. Its value may be empty, or null, where it is unknown."
        if missing[0] == UNIT and UNIT not in self.declared:
            remedy = "Call the column of customers' ids `unit`. Alike cases draw lots by that."
        if missing[0] not in dict(self.features):
            template = "To read the observation from a column of another name, {fix}."
            remedy = Message(template, fix=give("map", Field.OBSERVATION, ...))
        return Invalid(
            "missing_columns",
            f"The cases have no column {' or '.join(map(shown, missing))}, which the policy needs. "
            f"Their columns are {listed(columns, 30) or 'none'}. " + remedy,
            missing=list(missing),
            columns=list(columns),
        )
