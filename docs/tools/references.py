"""Generate the command-line and HTTP references as Markdown, in the folder given as argument."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from inspect import cleandoc
from pathlib import Path
from typing import Any

import typer

from ctpsrl.interfaces.cli.main import _application
from ctpsrl.interfaces.http.app import create_app

Json = dict[str, Any]

LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "maxItems": "up to {} items",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table without its empty columns, or nothing if there are no rows."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    used = [index for index in range(len(header)) if any(row[index] for row in cells)]
    lines = [header, ["---"] * len(header), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line[index] for index in used)} |" for line in lines)


def command_line_reference() -> Iterator[str]:
    for name in typer.main.get_group(_application(None)).commands:
        # The application loads only the command that is called.
        command = typer.main.get_group(_application(name)).commands[name]
        yield from describe_command(command, f"ctpsrl {name}", level=2)


def describe_command(command: Any, name: str, level: int) -> Iterator[str]:
    context = typer.Context(command)
    yield f"{'#' * level} {name}"
    yield cleandoc(command.help or "")
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    # Without escaping, a note such as "[default: 5]" would be read as a link.
    rows = ((f"`{usage}`", escape(text, False).replace("[", r"\[")) for usage, text in records)
    yield table(["Argument or option", "Description"], rows)
    for subname, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(subcommand, f"{name} {subname}", level + 1)


def http_reference(document: Json) -> Iterator[str]:
    sections: dict[str, list[str]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            section = sections.setdefault(operation["tags"][0], [])
            section.extend(describe_operation(f"{method.upper()} {path}", operation))
    for title, blocks in sections.items():
        yield f"## {title}"
        yield from blocks
    yield "## Schemas"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"### `{name}` {{#schema-{name}}}"
        yield schema.get("description", "")
        if "properties" not in schema:
            yield describe_type(schema)
            continue
        required = schema.get("required", ())
        fields = schema["properties"].items()
        yield field_table("Field", ((key, field, key in required) for key, field in fields))


def describe_operation(route: str, operation: Json) -> Iterator[str]:
    yield f"### {operation['summary'].capitalize()}"
    yield f"```text\n{route}\n```"
    yield operation.get("description", "")
    if role := operation.get("x-role"):
        yield f"**Required role:** `{role}`"
    for place, heading in (("query", "Query parameter"), ("header", "Header")):
        parameters = [each for each in operation.get("parameters", ()) if each["in"] == place]
        fields = ((p["name"], p | p["schema"], p.get("required", False)) for p in parameters)
        yield field_table(heading, fields)
    if body := operation.get("requestBody"):
        yield f"**Request body:** {describe_content(body)}"
    successes = [(code, each) for code, each in operation["responses"].items() if code < "300"]
    rows = ((code, describe_content(each), each["description"]) for code, each in successes)
    yield table(["Status", "Response body", "Description"], rows)


def describe_content(message: Json) -> str:
    return ", ".join(
        describe_type(content["schema"])
        if media_type == "application/json" and content.get("schema")
        else f"`{media_type}`"
        for media_type, content in message.get("content", {}).items()
    )


def field_table(heading: str, fields: Iterable[tuple[str, Json, bool]]) -> str:
    rows = (
        (
            f"`{name}`",
            describe_type(schema) + ("" if required else ", optional"),
            f"`{json.dumps(schema['default'])}`" if "default" in schema else "",
            schema.get("description", ""),
        )
        for name, schema, required in fields
    )
    return table([heading, "Type", "Default", "Description"], rows)


def describe_type(schema: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[`{name}`](#schema-{name})"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(describe_type, choices)))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " or ".join(f"`{json.dumps(value)}`" for value in values)
    text = schema.get("type", "any")
    if schema.get("items"):
        text = f"array of {describe_type(schema['items'])}"
    elif isinstance(values := schema.get("additionalProperties"), dict) and values:
        text = f"object of {describe_type(values)}"
    limits = [form.format(f"{schema[key]:,.10g}") for key, form in LIMITS.items() if key in schema]
    return f"{text} ({', '.join(limits)})" if limits else text


def write(path: Path, blocks: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(filter(None, blocks)) + "\n", "utf-8")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write(folder / "cli.md", command_line_reference())
    # Describing the routes needs no database, so the application gets no service.
    write(folder / "http.md", http_reference(create_app(None).openapi()))  # type: ignore[arg-type]
