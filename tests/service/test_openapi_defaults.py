"""Requests have no `default` in the OpenAPI document, which still tells their real defaults."""

import json
from dataclasses import asdict

from ctpsrl.domain.agent_settings import AgentSettings
from tests.support.calls import ok


def keys_within(node, document):
    """Yield every key below a node, following references. A field's name gets a leading dot."""
    if isinstance(node, list):
        for each in node:
            yield from keys_within(each, document)
    elif isinstance(node, dict):
        for key, value in node.items():
            yield key
            if key == "$ref":
                value = document["components"]["schemas"][value.rpartition("/")[2]]
            elif key == "properties":
                value = {f".{name}": field for name, field in value.items()}
            yield from keys_within(value, document)


def test_no_request_field_or_parameter_has_the_default_keyword(api):
    document = ok(api.get("/openapi.json"))
    operations = [each for path in document["paths"].values() for each in path.values()]
    inputs = [[each.get("parameters"), each.get("requestBody")] for each in operations]
    keys = set(keys_within(inputs, document))
    assert "default" not in keys
    assert {"x-default", ".default"} <= keys

    schemas = document["components"]["schemas"]
    for name, default in asdict(AgentSettings()).items():
        field = schemas["AgentIn"]["properties"][name]
        assert field.get("x-default") == default
        assert default is None or field["description"].endswith(f"`{json.dumps(default)}`.")
    for schema in schemas.values():
        required = (schema["properties"][name] for name in schema.get("required", ()))
        assert not any(field.get("readOnly") for field in required)
    [limit, _] = document["paths"]["/v1/problems"]["get"]["parameters"]
    assert limit["description"] == "Default: `1000`."
