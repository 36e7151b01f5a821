"""Conversion of results to JSON values, without losing the parts of their messages."""

from typing import Any

import orjson

from ctpsrl_client.messages import Message, restore

_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_SERIALIZE_NUMPY


def find_messages(result: object) -> list[Message]:
    """Return the distinct messages anywhere in a result of dataclasses, dictionaries and lists."""
    found: dict[Message, None] = {}

    def visit(value: object) -> object:
        if isinstance(value, Message):
            found[value] = None
        elif isinstance(value, dict | list):
            return value.copy()
        return None

    # orjson walks a large report far faster than Python, and hands `visit` each subclass of str.
    options = _OPTIONS | orjson.OPT_PASSTHROUGH_SUBCLASS | orjson.OPT_NON_STR_KEYS
    orjson.dumps(result, default=visit, option=options)
    return list(found)


def as_json(result: object) -> Any:
    """Return a result as the JSON values that the client reads from a response."""
    document = orjson.loads(orjson.dumps(result, option=_OPTIONS))
    return restore(document, find_messages(result), "python")
