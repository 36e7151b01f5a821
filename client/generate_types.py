"""Generate ctpsrl_client/types.py from the service's OpenAPI document. Run it with `make types`."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

from ctpsrl.interfaces.http.app import create_app

TARGET = Path(__file__).parent / "ctpsrl_client" / "types.py"

# The schemas to generate, with their names in the client. Any that they refer to are generated too.
REQUESTS = {
    "Limit": "Limit",
    "ProblemIn": "Declaration",
    "AgentIn": "Settings",
    "PolicyIn": "PolicySettings",
    "CaseIn": "Case",
    "DecisionIn": "Question",
    "TransitionIn": "Transition",
}
RESPONSES = {
    "ProblemView": "ProblemInfo",
    "DatasetView": "Dataset",
    "Receipt": "Receipt",
    "UploadView": "Upload",
    "Erased": "Erased",
    "BoundsPage": "Bounds",
    "ReportPage": "Report",
    "CaseSegments": "Segments",
    "EvaluationPage": "Evaluation",
    "AgentCounts": "Counts",
    "ChangeRow": "Change",
    "AgentView": "AgentInfo",
    "DecisionResponse": "Decision",
    "TransitionResult": "TransitionResult",
    "PolicyPage": "Policy",
    "PolicyView": "PolicyInfo",
    "AuditEntry": "AuditEntry",
    "Lift": "Lift",
    "Forecast": "Forecast",
}
# Groups of fields that several responses share, each taken from the schema that is named first.
BASES = {
    "Interval": ("Gain", "lower", "upper"),
    "Difference": ("Gain", "lower", "upper", "verdict", "estimate", "standard_error"),
    "Basis": ("BoundsPage", "version", "datasets", "confidence", "gamma", "costs"),
    "Lead": ("ReportPage", "answer", "comparisons", "assumptions", "warnings"),
}
# The fields for which the client accepts or returns a different type from the schema's.
OVERRIDES = {
    "Declaration": {
        "reward": "Mapping[str, Any]",
        "returns": "Mapping[str, float] | None",
        "available": "Mapping[Any, Sequence[Label]] | None",
        "costs": "Mapping[Any, float] | None",
    },
    "Case": {"features": "Features | None"},
    "Question": {"features": "Features | None"},
    "Transition": {
        "next_features": "Features | None",
        "metrics": "Mapping[str, float | None] | None",
        "time": "datetime | str | float | None",
    },
    "ProblemInfo": {"reward": "dict[str, Any]", "returns": "dict[str, float] | None"},
    "SideValue": {"side": "Side"},
    "PolicyGain": {"against": "Side"},
    "PolicyInfo": {"recommended": "Side | None"},
    "Comparison": {"among": "Among"},
    # A dry run has no upload, unless it is a duplicate.
    "Receipt": {"upload": "NotRequired[int]"},
    # Only a decision that the client made itself, after a timeout, has this key.
    "Decision": {"fallback": "NotRequired[bool]"},
}
HEADER = '''\
"""The requests and responses of the API, as plain dictionaries. Later releases may add keys.

This file is generated from the service's declarations by `make types`. Do not edit it.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, Protocol, TypedDict

Label = str | int
Status = {status}
ArmName = {arm}

Side = Label | Mapping[str, Any]
"""A policy to compare: an action, or a mapping in one of the forms that `Problem.compare` lists."""

Among = Literal["all", "overlap"] | Mapping[str, Label]


class Predictor(Protocol):
    def predict(self, table: Any, /) -> Any:
        """Return an action for each row of a table of features."""


Model = Callable[[Any], Any] | Predictor
"""A policy as code, which only the library can compare."""

Features = Mapping[str, object]
"""Features by name: numbers, and categories as text or numbers. None and NaN are missing."""
'''
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}

Schema = dict[str, Any]


class Generator:
    """Collects the source of one TypedDict for each schema, after those that it refers to."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self.schemas = schemas
        self.classes: dict[str, str] = {}
        self.bases: dict[str, dict[str, str]] = {}

    def module(self) -> str:
        for schema, name in REQUESTS.items():
            self.add_class(name, self.fields(schema, name, is_request=True), is_request=True)
        for name, (schema, *keys) in BASES.items():
            properties = self.schemas[schema]["properties"]
            fields = {key: self.annotation(properties[key], False) for key in keys}
            self.add_class(name, fields)
            self.bases[name] = fields
        for schema in RESPONSES:
            self.response(schema)
        header = HEADER.format(
            status=self.fields("TransitionResult", "")["status"],
            arm=self.fields("DecisionResponse", "")["arm"],
        )
        return "\n\n".join([header, *self.classes.values()])

    def response(self, schema: str) -> str:
        name = RESPONSES.get(schema, schema)
        if name not in self.classes:
            self.add_class(name, self.fields(schema, name))
        return name

    def fields(self, schema: str, name: str, is_request: bool = False) -> dict[str, str]:
        overrides = OVERRIDES.get(name, {})
        return {
            key: overrides.get(key) or self.annotation(value, is_request)
            for key, value in self.schemas[schema]["properties"].items()
            # The client joins all pages, so its results have no `next`.
            if key != "next" and not value.get("readOnly")
        } | overrides

    def add_class(self, name: str, fields: dict[str, str], is_request: bool = False) -> None:
        parents = []
        for base, inherited in reversed(self.bases.items()):
            if inherited.items() <= fields.items():
                parents.insert(0, base)
                fields = {key: value for key, value in fields.items() if key not in inherited}
        head = ", ".join(parents) or "TypedDict" + ", total=False" * is_request
        lines = [f"class {name}({head}):", *(f"    {k}: {v}" for k, v in fields.items())]
        self.classes[name] = "\n".join(lines) + "\n"

    def annotation(self, schema: Schema, is_request: bool) -> str:
        if "$ref" in schema:
            return self.response(schema["$ref"].rpartition("/")[2])
        if "anyOf" in schema:
            members = dict.fromkeys(self.annotation(each, is_request) for each in schema["anyOf"])
            return " | ".join(members).replace("str | int", "Label")
        if "enum" in schema:
            return f"Literal{json.dumps(schema['enum'])}"
        if schema.get("type") == "array":
            item = self.annotation(schema["items"], is_request)
            return f"Sequence[{item}]" if is_request else f"list[{item}]"
        if schema.get("type") == "object":
            values = schema.get("additionalProperties")
            value = self.annotation(values, is_request) if isinstance(values, dict) else "Any"
            return f"Mapping[str, {value}]" if is_request else f"dict[str, {value}]"
        return SCALARS.get(schema.get("type", ""), "Any")


def generate() -> str:
    # The document depends only on the routes, so no service is needed.
    document = create_app(cast(Any, None)).openapi()
    module = Generator(document["components"]["schemas"]).module()
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(TARGET)]
    return subprocess.check_output(command, input=module, encoding="utf-8")


if __name__ == "__main__":
    TARGET.write_text(generate(), encoding="utf-8", newline="\n")
