"""Giving the ids in live requests the form in which an agent stores them.

That is their canonical form. But version 0.2.0 stored ids as they were sent, and a unit's arm is a
hash of that text. So for an agent that `has_raw_ids`, a spelling that it has stored comes first.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from ctpsrl.agent.decision_requests import DecisionContext, DecisionRequest, DecisionResponse
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.agent.outcomes import Transition, TransitionResponse
from ctpsrl.domain.errors import Refusal
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow
from ctpsrl_client.identity import NO_UNIT, identity

T = TypeVar("T", bound=Transition)
_Finder = Callable[[Collection[str]], Collection[str]]
_IDS = attrgetter("episode", "unit", "event")


def spellings(text: str) -> list[str]:
    """Return the usual spellings of an id, starting with the given one."""
    canonical = identity(text)
    others = f"{canonical}.0", canonical.upper(), unicodedata.normalize("NFD", canonical)
    return [text, *{each: 0 for each in (canonical, *others) if identity(each) == canonical}]


def _may_change(row: AgentRow, text: str | None) -> bool:
    return text is not None and (row.has_raw_ids or identity(text) != text)


def _stored_forms(row: AgentRow, texts: Iterable[str | None], find: _Finder) -> dict[str, str]:
    """Map each text that is stored in another form to that form."""
    forms = {text: identity(text) for text in texts if text}
    if row.has_raw_ids:
        possible = {text: own for text in forms if len({*(own := spellings(text))}) > 1}
        stored = find({each for own in possible.values() for each in own}) if possible else ()
        for text, own in possible.items():
            forms[text] = next((each for each in own if each in stored), forms[text])
    return {text: form for text, form in forms.items() if form != text}


def _known_units(tx: Transaction, row: AgentRow, units: Collection[str]) -> set[str]:
    keys = {unit_key(row.salt, unit): unit for unit in units}
    with_totals = {keys[key] for key in tx.launches.units(row.id, keys)}
    return with_totals | {each.unit or "" for each in tx.decisions.of_units(row.id, units, 1)}


def _known_episodes(tx: Transaction, row: AgentRow, names: Collection[str]) -> set[str]:
    return {each.episode for each in tx.decisions.of_episodes(row.id, names)}


def stored_episode(tx: Transaction, row: AgentRow, name: str) -> str:
    return _stored_forms(row, [name], partial(_known_episodes, tx, row)).get(name, name)


def respell_contexts(tx: Transaction, row: AgentRow, contexts: Sequence[DecisionContext]) -> bool:
    """Change the ids of these requests, and return whether any episode's has changed.

    A unit such as `anonymous` becomes no unit.
    """
    named = [
        each
        for each in contexts
        if (each.unit is not None and (each.unit in NO_UNIT or _may_change(row, each.unit)))
        or (not each.is_new and _may_change(row, each.key[0]))
    ]
    if not named:
        return False
    names = (each.key[0] for each in named if not each.is_new)
    episodes = _stored_forms(row, names, partial(_known_episodes, tx, row))
    units = _stored_forms(row, (each.unit for each in named), partial(_known_units, tx, row))
    for context in named:
        if (name := context.key[0]) in episodes:
            context.key = episodes[name], context.key[1]
        if context.unit:
            unit = units.get(context.unit, context.unit)
            context.unit = None if unit in NO_UNIT else unit
    return bool(episodes)


def respelled_transitions(tx: Transaction, row: AgentRow, given: Sequence[T]) -> Sequence[T]:
    """Return the transitions with their ids changed, or the same sequence if none needs it."""
    texts = [*filter(None, chain.from_iterable(map(_IDS, given)))]
    if not row.has_raw_ids and [*map(identity, texts)] == texts:
        return given

    def known_events(_: Collection[str]) -> set[str]:
        own = {units.get(each.unit, each.unit) for each in given if each.unit and each.event}
        return {each.event or "" for each in tx.decisions.of_units(row.id, own)}

    episodes = _stored_forms(row, (t.episode for t in given), partial(_known_episodes, tx, row))
    units = _stored_forms(row, (t.unit for t in given), partial(_known_units, tx, row))
    events = _stored_forms(row, (t.event for t in given), known_events)
    changed = list(map(copy, given))
    for name, forms in (("episode", episodes), ("unit", units), ("event", events)):
        for transition in changed:
            if form := forms.get(getattr(transition, name)):
                setattr(transition, name, form)
    return changed


def echo_episodes(
    requests: Sequence[DecisionRequest | Transition],
    results: Sequence[DecisionResponse | TransitionResponse | Refusal],
) -> None:
    """Spell each result's episode as its request did, so that the caller can match them."""
    for request, result in zip(requests, results, strict=True):
        if request.episode and not isinstance(result, Refusal):
            result.episode = request.episode
