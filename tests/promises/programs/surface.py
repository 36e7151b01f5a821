"""What a version offers to programs and demands of them, as facts that can be compared.

A fact is a place, such as a route's parameter, and something that holds there. Run as a program
with Python names as its arguments, this prints the facts of whichever version Python imports.
"""

import enum
import inspect
import json
import pkgutil
import runpy
import sys
import typing
from collections import defaultdict
from contextlib import suppress
from unittest import mock

# JSON Schema's limits, and the sign of a change that loosens each.
_LIMITS = dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), 1)
_LIMITS |= dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems"), -1)
# Users name these classes in annotations, and never call them.
_TYPE_MARKERS = {"ctpsrl_client.Sync", "ctpsrl_client.Async"}
# Users get these from another handle, so their constructors are private.
_NOT_CONSTRUCTED = {"ctpsrl.Agent", "ctpsrl.Episode"}
_NOT_CONSTRUCTED |= {f"ctpsrl_client.{name}" for name in ("Problem", "Agent", "Episode")}


def new_surface():
    return {"offers": defaultdict(list), "demands": defaultdict(list)}


def breaks(released, today):
    """List what is no longer offered, and what is newly demanded at an existing place."""
    found = [
        f"{place}: lost {fact}"
        for place, facts in released["offers"].items()
        for fact in facts
        if fact not in today["offers"].get(place, ())
    ]
    found += [
        f"{place}: now {fact}"
        for place, facts in today["demands"].items()
        if place in released["offers"]
        for fact in facts
        if not any(_covers(earlier, fact) for earlier in released["demands"].get(place, ()))
    ]
    return sorted(set(found))


def _covers(earlier, demand):
    if isinstance(demand, str) or isinstance(earlier, str) or earlier[0] != demand[0]:
        return earlier == demand
    return (demand[1] - earlier[1]) * _LIMITS[demand[0]] >= 0


def of_openapi(document):
    surface = new_surface()

    def resolved(node):
        if "$ref" not in node:
            return node
        *_, section, name = node["$ref"].split("/")
        return document["components"][section][name]

    def add(place, schema, is_input):
        schema = resolved(schema)
        offers, demands = surface["offers"][place], surface["demands"][place]
        offers.append("exists")
        # What a caller may send is offered. What a caller must be ready to get is demanded.
        allowed, required = (offers, demands) if is_input else (demands, offers)
        allowed += [f"may be {schema['type']}"] if "type" in schema else []
        if not is_input and not schema.keys() & {"type", "anyOf", "oneOf"}:
            # A response that is not described may be anything, so describing it demands nothing.
            allowed.append("may be object")
        required += [f"has {name}" for name in schema.get("required", ())]
        if is_input:
            offers += [
                f"takes {each}" for each in schema.get("enum", [schema.get("const")]) if each
            ]
            offers += [f"defaults to {schema[k]}" for k in ("default", "x-default") if k in schema]
            demands += [(name, schema[name]) for name in _LIMITS if name in schema]
            demands += [f"matches {schema['pattern']}"] if "pattern" in schema else []
        for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            add(place, branch, is_input)
        for name, inner in schema.get("properties", {}).items():
            add(f"{place}.{name}", inner, is_input)
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                add(f"{place}[]", schema[key], is_input)

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            surface["offers"][route] += [
                operation["operationId"],
                f"role {operation.get('x-role')}",
            ]
            for each in operation.get("parameters", ()):
                add(f"{route} {each['in']} {each['name']}", each["schema"], True)
                surface["demands"][route] += [f"needs {each['name']}"] * each.get("required", False)
            for kind, body in operation.get("requestBody", {}).get("content", {}).items():
                add(f"{route} body {kind}", body["schema"], True)
            for status, response in operation["responses"].items():
                surface["offers"][route].append(f"answers {status}")
                for kind, body in resolved(response).get("content", {}).items():
                    add(f"{route} {status} {kind}", body.get("schema", {}), False)
    return surface


def add_python(surface, place, thing):
    """Add the facts of a module, a class or a function, and of all that is public in it."""
    offers = surface["offers"][place]
    offers.append("exists")
    if inspect.ismodule(thing):
        own = [name for name, each in vars(thing).items() if _is_ours(each)]
        for name in filter(_is_public, getattr(thing, "__all__", own)):
            add_python(surface, f"{place}.{name}", getattr(thing, name))
    elif hasattr(thing, "__required_keys__"):
        offers += [f"key {name}" for name in thing.__annotations__]
    elif inspect.isclass(thing):
        offers += [f"is a {base.__name__}" for base in thing.__mro__ if issubclass(base, Exception)]
        offers += [f"field {name}" for name in getattr(thing, "__dataclass_fields__", ())]
        for name in _members(place, thing):
            add_python(surface, f"{place}.{name}", getattr(thing, name))
    elif callable(thing):
        _add_signature(surface, place, thing)


def _members(place, kind):
    if place in _TYPE_MARKERS:
        return []
    special = {"__enter__", "__aenter__"} | (set() if place in _NOT_CONSTRUCTED else {"__init__"})
    names = {name for base in filter(_is_ours, kind.__mro__) for name in vars(base)}
    return sorted(name for name in names if _is_public(name) or name in special)


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("ctpsrl")


def _is_public(name):
    return not name.startswith("_")


def _add_signature(surface, place, function):
    facts = surface["offers"][place]
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if typing.get_origin(each.annotation) is typing.Unpack:
            [options] = typing.get_args(each.annotation)
            facts += [f"argument {name}" for name in options.__annotations__]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            # What a bare `**options` takes is unknown. The programs that make every call try it.
            continue
        else:
            facts.append(f"argument {each.name}")
            if each.kind != each.KEYWORD_ONLY:
                facts.append(f"{each.name} at {position}")
            if each.default is each.empty:
                surface["demands"][place].append(f"needs {each.name}")
            elif isinstance(each.default, str | int | float):
                facts.append(f"{each.name}={each.default!r}")


def _add_command(surface, place, command):
    offers = surface["offers"][place]
    offers.append("exists")
    for each in command.params:
        is_option = each.param_type_name == "option"
        names = [*each.opts, *each.secondary_opts] if is_option else ["an argument"]
        for name in names:
            offers.append(f"{name} with {0 if is_option and each.is_flag else each.nargs} values")
            offers += [f"{name} repeated"] * each.multiple
            offers += [f"{name} {choice}" for choice in _choices(each.type_descriptor.annotation)]
        surface["demands"][place] += [f"needs {names[0]}"] * each.required
    for name, inner in getattr(command, "commands", {}).items():
        _add_command(surface, f"{place} {name}", inner)


def _choices(kind):
    if isinstance(kind, enum.EnumType):
        return [each.value for each in kind]
    return typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()


def _root_command(*words):
    """Return the command that `ctpsrl WORDS` would run, which loads only the one that is named."""
    from typer.core import TyperGroup

    with (
        mock.patch.object(TyperGroup, "main", autospec=True) as run,
        mock.patch.object(sys, "argv", ["ctpsrl", *words]),
        suppress(SystemExit),
    ):
        runpy.run_module("ctpsrl", run_name="__main__")
    return run.call_args.args[0]


def _of_this_version(names):
    from pydantic_settings import BaseSettings

    surface = new_surface()
    for name in names:
        add_python(surface, name, pkgutil.resolve_name(name))
    for name in _root_command().commands:
        _add_command(surface, f"ctpsrl {name}", _root_command(name).commands[name])
    for settings in filter(_is_ours, BaseSettings.__subclasses__()):
        surface["offers"]["settings"] += settings.model_fields
    return surface


if __name__ == "__main__":
    print(json.dumps(_of_this_version(sys.argv[1:])))
