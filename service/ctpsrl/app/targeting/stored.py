"""What is stored about a policy besides the policy itself."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from itertools import product
from typing import Any, Self

from pydantic import TypeAdapter

from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.context import Context
from ctpsrl.domain.problem import folded
from ctpsrl.domain.serialization import find_messages
from ctpsrl.inference.targeting.cases import OBSERVATION, UNIT
from ctpsrl.inference.targeting.holdout import Holdout
from ctpsrl.ingest.uploads.incoming import SPELLED_COLUMNS
from ctpsrl.reports.targeting.records import PolicySummary
from ctpsrl_client import messages

_UPLOADS_FOR_NAMES = 20


@dataclass(frozen=True)
class Description:
    """Field names are stored keys.

    Attributes:
        basis: The result of `basis_of` when the policy was fitted.
        today: The dataset whose policy decides where the action is null.
        message_parts: The parts of the summary's messages, which each interface spells its own way.
    """

    summary: PolicySummary
    holdout: Holdout
    basis: str
    today: str
    fitted_at: float
    message_parts: Sequence[Any] = ()

    def to_bytes(self) -> bytes:
        parts = [messages.to_json(each) for each in find_messages(self.summary)]
        return _adapter().dump_json(replace(self, message_parts=parts))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        found = _adapter().validate_json(content)
        assert isinstance(found, cls)
        by_text = {each: each for each in map(messages.from_json, found.message_parts)}
        return replace(found, summary=_with_messages(found.summary, by_text)) if by_text else found


@cache
def _adapter() -> TypeAdapter[Description]:
    return TypeAdapter(Description)


def _with_messages(value: Any, by_text: dict[str, str]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        own = {f.name: _with_messages(getattr(value, f.name), by_text) for f in fields(value)}
        return replace(value, **own)
    if isinstance(value, list):
        return [_with_messages(each, by_text) for each in value]
    return by_text.get(value, value) if isinstance(value, str) else value


def logged_columns(context: Context, state: ProblemState) -> dict[str, list[str]]:
    """Return the columns of the observation and of the unit, in the latest logs that named any."""
    with context.storage.read() as tx:
        uploads = tx.uploads.latest(state.problem_id, _UPLOADS_FOR_NAMES)
    found = {OBSERVATION: [OBSERVATION], UNIT: [UNIT]}
    for upload, field in product(reversed(uploads), list(found)):
        if names := upload.options.get("mapping", {}).get(field):
            # A mapping is stored in folded form, and SQL needs the log's own spelling.
            own = (upload.summary or {}).get(SPELLED_COLUMNS, {}).get(field, "")
            spelled = own.split(",") if len(names) > 1 else [own]
            found[field] = spelled if list(map(folded, spelled)) == names else list(names)
    return found


def basis_of(state: ProblemState, names: Sequence[str] | None) -> str:
    """Return a hash of all that a policy depends on, besides its settings."""
    problem, rows = state.usable, (row for row, _ in state.datasets.values())
    chosen = (row for row in rows if row.rows and (names is None or row.name in names))
    logs = [(*row.state, row.erased_revision) for row in chosen]
    sizes = len(problem.observations), len(problem.actions)
    facts = logs, sizes, problem.features_in_use, problem.costs, problem.constraints
    return hashlib.sha256(repr(facts).encode()).hexdigest()
