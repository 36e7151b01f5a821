"""What a version offers to programs and demands of them, as facts that can be compared.

A fact is a place, such as a route's parameter, and something that holds there. Run as a program
with Python names as its arguments, this prints the facts of whichever version Python imports.
"""

import enum
import inspect
import json
import pkgutil
import sys
import typing
from collections import defaultdict

# JSON Schema's limits, and the sign of a change that loosens each.
_LIMITS = dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), 1)
_LIMITS |= dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems"), -1)


def new_surface():
    return {"offers": defaultdict(list), "demands": defaultdict(list)}


def breaks(released, today):
    """What is no longer offered, and what is newly demanded at a place that was there before."""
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
            offers += [f"defaults to {schema['default']}"] if "default" in schema else []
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
    offers = surface["offers"][place]
    offers.append("exists")
    if inspect.ismodule(thing):
        own = [name for name, each in vars(thing).items() if _module_of(each) == thing.__name__]
        for name in filter(_is_public, getattr(thing, "__all__", own)):
            add_python(surface, f"{place}.{name}", getattr(thing, name))
    elif typing.is_typeddict(thing):
        offers += [f"key {name}" for name in thing.__annotations__]
    elif inspect.isclass(thing):
        offers += [f"is a {base.__name__}" for base in thing.__mro__ if _is_public(base.__name__)]
        offers += [f"field {name}" for name in getattr(thing, "__dataclass_fields__", ())]
        for owner in (base for base in thing.__mro__ if base.__module__.startswith("ctpsrl")):
            for name, member in vars(owner).items():
                if _is_public(name) or name in ("__init__", "__enter__", "__aenter__"):
                    add_python(surface, f"{place}.{name}", getattr(member, "_method", member))
    elif inspect.isfunction(thing):
        _add_signature(surface, place, thing)


def _module_of(thing):
    return getattr(thing, "__module__", None)


def _is_public(name):
    return not name.startswith("_")


def _add_signature(surface, place, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        facts = surface["offers"][place]
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.append(each.kind.description)
            continue
        facts.append(f"argument {each.name}")
        if each.kind != each.KEYWORD_ONLY:
            facts.append(f"{each.name} at {position}")
        if each.default is each.empty:
            surface["demands"][place].append(f"needs {each.name}")
        elif isinstance(each.default, str | int | float | None):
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


def _of_this_version(names):
    import typer

    from ctpsrl import settings
    from ctpsrl.interfaces.cli import main

    surface = new_surface()
    for name in names:
        add_python(surface, name, pkgutil.resolve_name(name))
    for name in main._COMMANDS:
        _add_command(surface, "ctpsrl", typer.main.get_command(main._application(name)))
    surface["offers"]["settings"] += settings.Settings.model_fields
    return surface


if __name__ == "__main__":
    print(json.dumps(_of_this_version(sys.argv[1:])))
