"""Corrections to the OpenAPI document that FastAPI generates."""

import json
from collections.abc import Iterator
from typing import Any

from ctpsrl.interfaces.http.errors import MEDIA_TYPE, ProblemDetails
from ctpsrl.interfaces.http.flag_errors import FLAGS

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"


def corrected(document: Json) -> Json:
    _add_keys_and_errors(document)
    _describe_request_defaults(document)
    return document


def _add_keys_and_errors(document: Json) -> None:
    """Replace FastAPI's default description of errors, and describe authentication."""
    components = document["components"]
    components["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer"},
        "key_header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    }
    for assumed in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][assumed]
    components["schemas"]["ProblemDetails"] = ProblemDetails.model_json_schema()
    of_api = {MEDIA_TYPE: {"schema": {"$ref": _SCHEMAS + "ProblemDetails"}}}
    of_flags = {"application/json": {"schema": {"$ref": _SCHEMAS + "FlagFailure"}}}
    for path, operations in document["paths"].items():
        content = of_flags if path.startswith(FLAGS) else of_api
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)
            responses["4XX"] = {"description": "Refused; nothing changed", "content": content}
            responses["503"] = {"description": "Send it again later", "content": content}
            if operation.get("x-role"):
                # The empty alternative is for a service that has no keys set up.
                operation["security"] = [{"key": []}, {"key_header": []}, {}]


def _describe_request_defaults(document: Json) -> None:
    """Move the `default` of every request field and parameter to its description and `x-default`.

    Code generators make a field that has a `default` required, or send that value for it. Either
    turns an update of one setting into a reset of all the others.
    """
    named = document["components"]["schemas"]
    for operations in document["paths"].values():
        for operation in operations.values():
            bodies = operation.get("requestBody", {}).get("content", {}).values()
            for part in (*operation.get("parameters", ()), *bodies):
                for schema in _schemas_within(part.get("schema", {}), named):
                    if "default" in schema:
                        schema["x-default"] = default = schema.pop("default")
                        said = schema.get("description", "")
                        schema["description"] = f"{said} Default: `{json.dumps(default)}`.".strip()
                if "in" in part and "description" in part["schema"]:
                    part["description"] = part["schema"]["description"]


def _schemas_within(root: Json, named: Json) -> Iterator[Json]:
    """Yield a schema and all that it contains or refers to."""
    waiting, seen = [root], set()
    for schema in waiting:
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        if "$ref" in schema:
            waiting.append(named[schema["$ref"].removeprefix(_SCHEMAS)])
        for keyword in ("properties", "patternProperties"):
            waiting += schema.get(keyword, {}).values()
        for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            waiting += schema.get(keyword, ())
        waiting += [schema[key] for key in ("items", "additionalProperties") if key in schema]
