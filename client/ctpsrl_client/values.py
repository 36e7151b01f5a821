"""Convert Python, NumPy and pandas values to JSON, spelled as they would be in a log file.

Neither library is imported: their values are recognised by their attributes.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any

from ctpsrl_client.identity import LARGEST_EXACT

_LABEL_FIELDS = {
    "episode",
    "observation",
    "previous_action",
    "next_observation",
    "baseline",
    "unit",
    "action",
    "event",
}
# pandas' two markers of a missing value.
_MISSING_TYPES = ("NAType", "NaTType")
_TRAILING_ZEROS = re.compile(r"(\.[0-9]*[1-9])0+(?![0-9])|\.0+(?![0-9])")


def plain(value: Any) -> Any:
    """Convert a value to plain JSON types. A missing value, NaN included, becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Enum):
        return plain(value.value)
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, datetime):
        return _time_text(value)
    if isinstance(value, timedelta):
        return plain(value / timedelta(seconds=1))
    if isinstance(value, Decimal):
        if value.is_nan():
            return None
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, Mapping):
        return {key if type(key) is str else label(key): plain(v) for key, v in value.items()}
    if getattr(value, "ndim", None) == 0:
        return _array_scalar(value)
    if hasattr(value, "as_py"):
        return plain(value.as_py())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [plain(each) for each in value]
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return str(value)


def _array_scalar(value: Any) -> Any:
    held, kind = value.item(), getattr(value.dtype, "kind", "")
    if kind == "f":
        # Going through text keeps a float32's 0.1 from becoming 0.10000000149.
        return plain(float(str(value)))
    if kind == "M" and isinstance(held, int):
        return _time_text(value)
    if kind == "m" and isinstance(held, int):
        return float(value / type(value)(1, "s"))
    return plain(held)


def _time_text(moment: object) -> str:
    return _TRAILING_ZEROS.sub(r"\1", str(moment).replace("T", " "))


def text_of(held: object) -> str:
    """Spell a plain value. The parts of a list are joined with `|`, as columns are."""
    if isinstance(held, list):
        return "|".join("" if part is None else text_of(part) for part in held)
    return str(held).lower() if isinstance(held, bool) else str(held)


def label(value: object) -> str:
    """Convert a label or an id to text, and refuse one that is missing or has a missing part."""
    if type(value) is str:
        return value
    held = plain(value)
    if held is None or isinstance(held, dict):
        raise ValueError(f"{value!r} cannot be a label or an id. Give text or a number.")
    if isinstance(held, float) and abs(held) >= LARGEST_EXACT:
        raise ValueError(f"The float {held!r} has lost digits. Give an id as text or an integer.")
    return "|".join(map(label, held)) if isinstance(held, list) else text_of(held)


def labels(values: object) -> list[str]:
    """Convert one label or several to a list of texts."""
    held = plain(values)
    return [label(each) for each in held] if isinstance(held, list) else [label(held)]


def number(value: object) -> float | None:
    """Convert a reward to a float. A boolean becomes 1 or 0, and a missing value becomes None."""
    held = plain(value)
    if held is None:
        return None
    if isinstance(held, int | float):
        return float(held)
    raise ValueError(f"{value!r} is not a number. Give a number, or None if it is unknown.")


def finite(value: object) -> Any:
    """Convert a number for a field in which null has a meaning of its own.

    NaN and infinity would become null in JSON. They are sent as text, which the service refuses.
    """
    held = plain(value)
    is_lost = value is not None if held is None else held in (math.inf, -math.inf)
    return str(value) if is_lost else held


def flag(value: object) -> bool:
    """Convert a value to a boolean. A missing value is false."""
    return bool(plain(value))


def case(features: Any, field: str = "features") -> dict[str, Any]:
    """Return the request field for features, given as a mapping or as a row of a DataFrame."""
    if features is None:
        return {}
    return {field: plain(features.to_dict() if hasattr(features, "to_dict") else features)}


def live_fields(given: Mapping[str, object]) -> dict[str, Any]:
    """Convert the fields of a decision request or a transition, and drop those that are missing.

    A value that cannot be converted is left as it is, so that the service refuses it.
    """
    fields = {name: held for name, value in given.items() if (held := plain(value)) is not None}
    for name, held in fields.items():
        if name in _LABEL_FIELDS and not isinstance(held, dict):
            fields[name] = label(held)
        elif name == "allowed":
            fields[name] = labels(held)
        elif name == "metrics" and hasattr(given[name], "to_dict"):
            fields |= case(given[name], name)
        elif name == "reward" and isinstance(held, bool):
            fields[name] = int(held)
        elif name in ("terminated", "truncated") and held in (0, 1):
            fields[name] = bool(held)
        elif name == "correction" and isinstance(held, bool):
            fields[name] = int(held) or None
        elif name in ("step", "correction") and isinstance(held, float) and held.is_integer():
            fields[name] = int(held)
    return fields


def transition(
    episode: object,
    step: int,
    reward: object,
    following: object,
    terminated: object,
    truncated: object,
    next_features: object = None,
    action: object = None,
    metrics: object = None,
) -> dict[str, Any]:
    """Return the fields of a transition. A terminated episode has no next observation."""
    fields = {"episode": episode, "step": step, "reward": reward}
    if action is not None:
        fields["action"] = action
    if metrics is not None:
        fields["metrics"] = metrics
    if terminated is not False and flag(terminated):
        fields["terminated"] = True
    elif following is not None or next_features is not None:
        fields |= {"next_observation": following} | case(next_features, "next_features")
    if truncated is not False and flag(truncated):
        fields["truncated"] = True
    return fields


def has_only_metrics(transition: Mapping[str, object]) -> bool:
    return live_fields(transition).keys() == {"episode", "step", "metrics"}


def erasure(units: object, episodes: object) -> dict[str, list[str]]:
    return {"units": labels(units), "episodes": labels(episodes)}


def policy(actions: Mapping[Any, object]) -> dict[str, str]:
    return {label(observation): label(action) for observation, action in actions.items()}


def is_function(policy: object) -> bool:
    """Return whether a policy is code to run: a function, or an object with `predict`."""
    return callable(policy) or callable(getattr(policy, "predict", None))


def sides(policy: object, against: object, among: object = "all") -> dict[str, Any]:
    """Return the request body that compares two policies."""

    def side(given: object) -> object:
        if not isinstance(given, Mapping):
            return given if is_function(given) else label(given)
        fields = plain(given)
        for holder in (fields, *(fields["rules"] if type(fields.get("rules")) is list else ())):
            for key in ("action", "otherwise") if isinstance(holder, dict) else ():
                if isinstance(holder.get(key), bool):
                    holder[key] = label(holder[key])
        if isinstance(actions := given.get("actions"), Mapping):
            fields["actions"] = {label(at): label(action) for at, action in actions.items()}
        return fields

    if isinstance(among, Mapping):
        among = {key: label(value) for key, value in among.items()}
    return {"policy": side(policy), "against": side(against), "among": among}


_QUERY_PARAMETERS: dict[str, tuple[str, Callable[[object], object]]] = {
    "datasets": ("dataset", labels),
    "observations": ("observation", labels),
    "by": ("by", labels),
    "episode": ("episode", label),
    "baseline": ("baseline", label),
    "gamma": ("gamma", finite),
    "confidence": ("confidence", finite),
}


def query(**arguments: object) -> dict[str, Any]:
    """Convert a call's arguments to query parameters, leaving out those that are None."""
    parameters = {}
    for argument, value in arguments.items():
        if value is not None:
            name, convert = _QUERY_PARAMETERS.get(argument, (argument, plain))
            parameters[name] = convert(value)
    if "datasets" in arguments and parameters.get("dataset") == []:
        raise ValueError("`datasets` is empty. Name at least one, or leave it out to use all.")
    return parameters


def declared(declaration: Mapping[str, object]) -> dict[str, Any]:
    """Convert the declaration of a problem to its request body."""
    fields: dict[str, Any] = plain(declaration)
    for name in ("observations", "actions"):
        if isinstance(fields.get(name), list):
            fields[name] = labels(fields[name])
    if isinstance(available := fields.get("available"), dict):
        fields["available"] = {o: labels(own) for o, own in available.items()}
    if isinstance(reward := fields.get("reward"), dict) and isinstance(reward.get("values"), list):
        reward["values"] = [int(v) if isinstance(v, bool) else v for v in reward["values"]]
    return fields


def with_limit(settings: Mapping[str, object]) -> dict[str, Any]:
    """Convert settings to a request body. One dataset, or one limited action, needs no list."""
    fields: dict[str, Any] = plain(settings)
    if isinstance(fields.get("datasets"), str):
        fields["datasets"] = [fields["datasets"]]
    if isinstance(limit := fields.get("limit"), dict) and "actions" in limit:
        limit["actions"] = labels(limit["actions"])
    return fields
