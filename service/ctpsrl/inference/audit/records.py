"""What the audit of a randomised log finds. The field names are stored."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl_client import messages

# Raise this when the same rows should give a different audit, so that it is made again.
_METHOD = 1


def declaration_of(problem: ProblemSpec) -> str:
    """Return all that an audit depends on, other than the dataset's rows."""
    return repr((_METHOD, problem.known_beforehand, problem.removed_features))


@dataclass(frozen=True)
class Suspect:
    """A feature that predicts the action in a randomised log, and so may have come after it.

    Attributes:
        feature: Its index among the problem's features.
        is_certain: Whether it cannot be a stratum that had shares of its own.
        text: Sentences that give the evidence and the remedy.
    """

    feature: int
    dataset: str
    is_certain: bool
    text: str


@dataclass(frozen=True)
class Finding:
    """The stored form of a `Suspect`, whose remedy depends on the present declarations."""

    feature: int
    is_certain: bool
    evidence: str


@dataclass(frozen=True)
class Design:
    """How an experiment was run, as far as its log shows.

    Attributes:
        is_clustered: Whether some rows share a unit or an episode.
        is_weighted: Whether logged propensities vary. They then take the place of strata.
        strata: The features, known beforehand, by which the actions' shares differ. The rows are
            divided by one after another.
        doubtful_strata: The suspects that may be further strata.
        is_balanced: Whether those features stop predicting the action within their strata.
    """

    is_clustered: bool = False
    is_weighted: bool = False
    strata: tuple[int, ...] = ()
    doubtful_strata: tuple[int, ...] = ()
    is_balanced: bool = True


@dataclass(frozen=True)
class Audit:
    """A dataset's latest audit. The default is one that is still to be made.

    Attributes:
        has_ids_or_times: Whether any upload had units, episodes or times. If not, and there are no
            features, the audit needs only the counts.
        revision, rows, declaration: The state of the dataset and the problem that was audited.
        design: It is set if effective counts replace the logged ones.
        is_trusted: Whether the rows, once reweighted, are those of a sound experiment.
        warnings: The faults that widen the bounds.
        notes: The corrections that were made.
    """

    has_ids_or_times: bool = False
    revision: int = 0
    rows: int = 0
    declaration: str = ""
    findings: tuple[Finding, ...] = ()
    design: Design | None = None
    is_trusted: bool = True
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str | None:
        """A hash of the audit, or None if it found nothing."""
        if not (self.findings or self.design or self.warnings):
            return None
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def as_data(self) -> dict[str, Any]:
        return asdict(self) | {"warnings": list(map(messages.to_json, self.warnings))}

    @classmethod
    def of_data(cls, data: Mapping[str, Any]) -> "Audit":
        """Read the result of `as_data`. Raise ValueError if it is damaged."""
        audit = _adapter().validate_python({**data, "warnings": ()})
        return replace(audit, warnings=tuple(map(messages.from_json, data.get("warnings", ()))))


@cache
def _adapter() -> TypeAdapter[Audit]:
    return TypeAdapter(Audit)
