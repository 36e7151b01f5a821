"""Removing a category's name from a stored model and from segments.

The name is replaced with a random one, so predictions for every other context stay the same.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import orjson

from ctpsrl.agent.feature_fit import SAVED_LOGS, SavedLogs
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.sums import Sums

Parts = Mapping[str, bytes]
NewNames = Mapping[str, str]


def categories_in_segments(data: object) -> Iterator[str]:
    """Yield the categories in segments that are given as JSON values."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, list | dict):
        for each in data.values() if isinstance(data, dict) else data:
            yield from categories_in_segments(each)


def renamed_in_segments(names: NewNames, data: object) -> object:
    if isinstance(data, dict):
        return {key: renamed_in_segments(names, each) for key, each in data.items()}
    if isinstance(data, list):
        return [renamed_in_segments(names, each) for each in data]
    return names.get(data, data) if isinstance(data, str) else data


def categories_in(parts: Parts) -> set[str]:
    """Return every category that the parts of a stored model name."""
    if "model" not in parts:
        return set()
    models = [FeatureModel.from_bytes(parts["model"])]
    if SAVED_LOGS in parts:
        models.append(SavedLogs.from_bytes(parts[SAVED_LOGS]).model)
    levels = {level for model in models for level in model.design.encoder.levels}
    return levels.union(categories_in_segments(orjson.loads(parts["safe"])))


def renamed(names: NewNames, parts: Parts) -> dict[str, bytes]:
    model = _renamed_model(names, FeatureModel.from_bytes(parts["model"]))
    new = {
        "model": model.to_bytes(),
        "sums": Sums(model.design.digest, Sums.from_bytes(parts["sums"]).products).to_bytes(),
        "safe": orjson.dumps(renamed_in_segments(names, orjson.loads(parts["safe"]))),
    }
    if SAVED_LOGS in parts:
        saved = SavedLogs.from_bytes(parts[SAVED_LOGS])
        new[SAVED_LOGS] = replace(saved, model=_renamed_model(names, saved.model)).to_bytes()
    return new


def _renamed_model(names: NewNames, model: FeatureModel) -> FeatureModel:
    old = model.design.encoder
    encoder = replace(old, levels=tuple(names.get(level, level) for level in old.levels))
    design = replace(model.design, encoder=encoder)
    return replace(model, design=design, logged=Sums(design.digest, model.logged.products))
