"""Describe the datasets that a log goes into, and check what it does to the rows already there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import inf

from ctpsrl.domain.declaration import DatasetChange
from ctpsrl.domain.errors import Conflict
from ctpsrl.ingest.importer.destination import StoredDataset
from ctpsrl.ingest.validation_errors import counted, listed
from ctpsrl_client.messages import Message, Option, give


def describe_confounding(
    names: Iterable[str],
    stored: Mapping[str, StoredDataset],
    declared: DatasetChange,
    has_propensities: bool,
) -> Iterator[str]:
    """Say what will be assumed about the hidden bias of each dataset."""
    groups: dict[tuple[bool, float | None], list[str]] = defaultdict(list)
    for name in names:
        before = stored.get(name, StoredDataset(True, 0, None))
        groups[declared.applied(name, before.confounded, before.gamma)].append(name)
    for (confounded, gamma), group in sorted(groups.items(), key=lambda each: not each[0][0]):
        if not confounded and has_propensities:
            meaning = "declared unconfounded: its propensities are the true probabilities"
        elif not confounded:
            meaning = "declared unconfounded: its policy used nothing but the observation"
        elif gamma:
            meaning = (
                f"confounded, with a gamma of {gamma:g}: what went unrecorded multiplied or "
                "divided the odds of an action by at most that"
            )
        else:
            meaning = "confounded: its policy may have used more than the observation"
        yield f"{'Each of ' * (len(group) > 1)}{listed(group, 4)} is {meaning}."


def redeclares(dataset: StoredDataset, declared: DatasetChange) -> bool:
    """Return whether a declaration changes the kind of a dataset, or lowers its gamma."""
    is_limited = dataset.confounded and (declared.gamma or inf) < (dataset.gamma or inf)
    return is_limited or declared.confounded not in (None, dataset.confounded)


def check_joining(
    name: str,
    dataset: StoredDataset,
    declared: DatasetChange,
    already_held: int,
    *,
    is_duplicate: bool,
    is_named_by_file: bool,
) -> Iterator[str]:
    """Warn about a log that joins a dataset, or refuse it if it would redeclare it by accident."""
    others = max(dataset.decisions - already_held, 0)
    held = counted(others, "other decision")
    # Taking back a declaration only widens the bounds, so a duplicate may do that.
    if others and redeclares(dataset, declared) and (dataset.confounded or not is_duplicate):
        kind = "unconfounded" if declared.confounded is False else "of limited bias"
        if is_named_by_file:
            raise Conflict(
                "dataset_named_by_file",
                Message(
                    "By its name alone it would join the dataset {name!r}, and declare the {held} "
                    "there {kind} too. {fix} for a dataset of its own or, if one policy made them "
                    "all, {same}.",
                    name=name,
                    held=held,
                    kind=kind if dataset.confounded else "confounded",
                    fix=give("dataset", ...),
                    same=Option("dataset", name),
                ),
            )
        if dataset.confounded:
            effect = "count as randomised" if declared.confounded is False else "have this gamma"
            yield f"The {held} in the dataset {name!r} will {effect} too."
    inherits = not dataset.confounded and declared.confounded is None
    if is_named_by_file and (others or inherits) and not already_held:
        yield Message(
            "By its name alone it joins the dataset {name!r}, which has {held}{risk}. If another "
            "policy made it, {fix}.",
            code="dataset_named_by_file",
            name=name,
            held=held,
            risk=" and is unconfounded, so its rows count as randomised" * inherits,
            fix=give("dataset", ...),
        )
