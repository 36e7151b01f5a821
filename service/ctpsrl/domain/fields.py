"""The Pydantic types of request fields, with their validators.

Types are strict: `true` is not a number, and `"1"` is not a reward.
"""

import math
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import PydanticCustomError

from ctpsrl.domain import limits
from ctpsrl.domain.problem import NAME_PATTERN, UNPRINTABLE, canonical

LARGEST_ID = 2**53
CENTURY_SECONDS = 100 * 365 * 86_400
_LATEST_TIME = 2**37
_AWARE_TIME = TypeAdapter(AwareDatetime)


def _as_text(value: object) -> object:
    """Accept a whole number as text, also if it comes as a float."""
    if type(value) is float and value.is_integer():
        if abs(value) >= LARGEST_ID:
            raise ValueError("It is a float that has lost digits. Send it as text")
        return str(int(value))
    return str(value) if type(value) is int else value


def _require_printable(text: str) -> str:
    if (not text.isprintable() and UNPRINTABLE.search(text)) or not text.strip():
        raise ValueError("It must be printable text on one line, and not blank")
    return text


def _as_label(value: object) -> object:
    """Do the work of `_as_text` and `_require_printable` in one call, as every request needs it."""
    if not isinstance(value, str):
        return _as_text(value)
    is_usual = value.isprintable() and not value.isspace()
    return value if is_usual or len(value) > limits.LABEL_LENGTH else _require_printable(value)


def _require_distinct(labels: list[str]) -> list[str]:
    seen: set[str] = set()
    for label in labels:
        if canonical(label) in seen:
            raise ValueError(f"{label!r} is listed twice, ignoring outer spaces and Unicode form")
        seen.add(canonical(label))
    return labels


def _feature_value(value: object) -> object:
    """Check a feature's value. A union type would report one error for each of its members."""
    if isinstance(value, str) and len(value) > limits.LABEL_LENGTH:
        raise ValueError(f"It must have at most {limits.LABEL_LENGTH} characters")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("It must be a finite number, or null")
    if not isinstance(value, str | float | int | None):
        raise ValueError("It must be a number, text, a flag or null")
    return value


def _metric_value(value: object) -> float | None:
    if not isinstance(value, float | int | None):
        raise ValueError("It must be a number, a flag or null")
    if value is not None and not abs(value) <= limits.REWARD_MAGNITUDE:
        raise ValueError("It must be a finite number within ±10^15, or null")
    return None if value is None else float(value)


def _seconds_since_1970(value: object) -> float:
    """Convert a time. One without a zone could be hours off, and reach the wrong decision."""
    try:
        seconds = _AWARE_TIME.validate_python(value).timestamp()
    except ValidationError:
        seconds = -1.0
    if not 0 <= seconds < _LATEST_TIME:
        raise ValueError(
            "It must be a time with its zone, such as 2025-03-01T09:30:00Z, or the seconds or "
            "milliseconds since 1970"
        )
    return seconds


def _expand_count(value: object) -> object:
    """Expand a number n to the labels "0" to "n-1"."""
    if type(value) is not int:
        return value
    if value > limits.OBSERVATIONS:
        limit = f"{limits.OBSERVATIONS:,} observations and {limits.ACTIONS:,} actions"
        raise PydanticCustomError("too_long", "The limits are {limit}", {"limit": limit})
    return [str(index) for index in range(value)]


_TEXT_SCHEMA = {"type": "string", "minLength": 1, "maxLength": limits.LABEL_LENGTH}
_LABEL_SCHEMA = {"anyOf": [_TEXT_SCHEMA, {"type": "integer"}]}

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
_OF_LABEL_LENGTH = StringConstraints(min_length=1, max_length=limits.LABEL_LENGTH)
Text = Annotated[str, _OF_LABEL_LENGTH, AfterValidator(_require_printable)]
Label = Annotated[
    str,
    _OF_LABEL_LENGTH,
    BeforeValidator(_as_label),
    WithJsonSchema(_LABEL_SCHEMA, mode="validation"),
]
# An observation's label, or a segment's rule, which can be longer than a label.
Rule = Annotated[str, BeforeValidator(_as_text)]
Declared = Annotated[
    list[Label],
    Field(min_length=1, max_length=limits.OBSERVATIONS),
    AfterValidator(_require_distinct),
    BeforeValidator(_expand_count),
    WithJsonSchema(
        {
            "description": 'Labels, or a number n for the labels "0" to "n-1".',
            "anyOf": [
                {"type": "array", "items": _LABEL_SCHEMA, "minItems": 1, "uniqueItems": True},
                {"type": "integer", "minimum": 1, "maximum": limits.OBSERVATIONS},
            ],
        }
    ),
]
Actions = Annotated[list[Label], Field(min_length=1, max_length=limits.ACTIONS, fail_fast=True)]
RewardValue = Annotated[float, Field(ge=-limits.REWARD_MAGNITUDE, le=limits.REWARD_MAGNITUDE)]
FeatureValue = Annotated[
    str | float | None,
    PlainValidator(_feature_value, json_schema_input_type=str | float | bool | None),
]
Harm = Annotated[float, Field(ge=0, le=limits.REWARD_MAGNITUDE)]
Share = Annotated[float, Field(ge=0, le=1)]
Confidence = Annotated[float, Field(ge=0, lt=1)]
Gamma = Annotated[float, Field(ge=1, allow_inf_nan=False)]
Features = Annotated[dict[Text, FeatureValue], Field(max_length=limits.FEATURES)]
MetricValue = Annotated[
    float | None, PlainValidator(_metric_value, json_schema_input_type=float | bool | None)
]
Metrics = Annotated[dict[Text, MetricValue], Field(max_length=limits.METRICS)]
Time = Annotated[float, PlainValidator(_seconds_since_1970, json_schema_input_type=str | float)]
StepNumber = Annotated[int, Field(ge=0, le=LARGEST_ID)]
Seconds = Annotated[float, Field(gt=0, le=CENTURY_SECONDS)]
# A field that is accepted and ignored, so that a response can be sent back as a request.
ReadOnly = Annotated[Any, Field(exclude=True, json_schema_extra={"readOnly": True})]


OptionText = Annotated[str, Field(min_length=1, max_length=1024)]
HeaderLine = Annotated[int, Field(ge=0, le=10**6)]


def _unquoted(key: str) -> str:
    """Unquote an `Idempotency-Key` header that is sent as an RFC 8941 string."""
    is_quoted = re.fullmatch(r'"(?:[^"\\]|\\["\\])+"', key)
    return re.sub(r"\\(.)", r"\1", key[1:-1]) if is_quoted else key


UploadKey = Annotated[
    str, Field(max_length=limits.LABEL_LENGTH, pattern=r"^[ -~]+$"), AfterValidator(_unquoted)
]


class Body(BaseModel):
    """The base of request bodies. An unknown field is refused."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
