"""Parse and format a problem's available actions, typed as `OBSERVATION:ACTION,ACTION`."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.fields import split_names

_SPEC = re.compile(r'\s*(?:"((?:[^"]|"")*)"\s*|([^":][^:]*)):(.*)')


def parse_available(specs: Iterable[str]) -> dict[str, list[str]]:
    """Parse the specs. An observation with a colon, or an action with a comma, is in quotes."""
    available: dict[str, list[str]] = {}
    for spec in specs:
        found, actions = _SPEC.fullmatch(spec.strip()), []
        if found and "\r" not in found[3] and len(spec) < csv.field_size_limit():
            actions = split_names(found[3])
        if not found or not actions or not all(actions):
            raise Invalid(
                "invalid_request",
                f"{shown(spec)} does not list the actions that are available at an observation. "
                "Write OBSERVATION:ACTION,ACTION, as in guest:none,coupon.",
            )
        observation = found[2].strip() if found[2] else found[1].replace('""', '"')
        available.setdefault(observation, []).extend(actions)
    return available


def available_specs(available: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Format available actions so that `parse_available` reads them back."""
    for observation, actions in available.items():
        yield f"{_quoted(observation)}: {', '.join(map(_quoted, actions))}"


def _quoted(label: str) -> str:
    return '"' + label.replace('"', '""') + '"' if set(label) & set(':,"') else label
