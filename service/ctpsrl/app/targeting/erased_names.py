"""Removing a category's name from a stored policy and from its description.

The name is replaced with a random one, so every other case keeps its action and its values.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from ctpsrl.agent.erasure import new_name, scrubbed
from ctpsrl.app.targeting.stored import Description
from ctpsrl.domain import limits
from ctpsrl.domain.tombstones import CATEGORY
from ctpsrl.inference.segments.rules import Among
from ctpsrl.inference.targeting.cases import OBSERVATION, Clause, describe
from ctpsrl.inference.targeting.formulas import Levels
from ctpsrl.inference.targeting.policy import Rules, Targeting
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.policy_data import PolicyRow

NewNames = Mapping[str, str]


def stored_policies(tx: Transaction, problem_id: int) -> Iterator[tuple[PolicyRow, Targeting]]:
    for row in tx.policies.listed(problem_id, 0, 2 * limits.POLICIES):
        yield row, Targeting.from_bytes(tx.policies.content(row.id))


def categories_in(policy: Targeting) -> set[str]:
    features = (each for name, each in policy.inputs.items() if name != OBSERVATION)
    return {category for each in features for category in each.categories}


def rename_in_stored(tx: Transaction, problem_id: int, names: NewNames) -> None:
    for row, policy in list(stored_policies(tx, problem_id)):
        if not categories_in(policy).isdisjoint(names):
            documents = _documents(names, policy, Description.from_bytes(row.description))
            tx.policies.save(problem_id, row.name, *documents)


def documents_to_store(
    tx: Transaction, problem_id: int, last: int, policy: Targeting, description: Description
) -> tuple[bytes, bytes]:
    """Serialise a new policy, without the categories forgotten after the tombstone `last`."""
    erased = tx.erasures.since(problem_id, last)
    named = categories_in(policy) if erased else ()
    names = {each: new_name() for each in named if erased and erased.covers(CATEGORY, each)}
    return _documents(names, policy, description)


def _documents(names: NewNames, policy: Targeting, description: Description) -> tuple[bytes, bytes]:
    if names:
        inputs = {
            name: replace(each, categories=tuple(names.get(c, c) for c in each.categories))
            for name, each in policy.inputs.items()
        }
        inputs[OBSERVATION] = policy.inputs[OBSERVATION]
        policy = replace(_renamed(names, policy), inputs=inputs)
        summary, rules = description.summary, list(description.summary.rules)
        for k, rule in enumerate(policy.choice.rules if isinstance(policy.choice, Rules) else ()):
            if (old := rules[k].when) and (new := describe(rule.clauses)) != old:
                statement = rules[k].statement.replace(old, new, 1)
                rules[k] = replace(rules[k], when=new, statement=statement)
        summary = replace(summary, rules=rules, warnings=scrubbed(summary.warnings, names))
        description = replace(description, summary=summary)
    return description.to_bytes(), policy.to_bytes()


def _renamed(names: NewNames, value: Any) -> Any:
    if isinstance(value, Clause | Levels) and value.column == OBSERVATION:
        return value
    if isinstance(value, Among):
        return replace(value, values=frozenset(names.get(each, each) for each in value.values))
    if isinstance(value, Levels):
        return replace(value, amounts=tuple((names.get(c, c), x) for c, x in value.amounts))
    if is_dataclass(value) and not isinstance(value, type):
        own = {each.name: _renamed(names, getattr(value, each.name)) for each in fields(value)}
        return replace(value, **own)
    if isinstance(value, dict):
        return {key: _renamed(names, each) for key, each in value.items()}
    return tuple(_renamed(names, each) for each in value) if isinstance(value, tuple) else value
