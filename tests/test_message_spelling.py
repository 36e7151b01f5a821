"""No message spells a route, a flag or an option itself, and every spelling that it gets exists.

A literal spelling is right in one interface and wrong in the other three.
"""

import ast
import re
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer

import ctpsrl
from ctpsrl.interfaces.cli.main import _COMMANDS
from ctpsrl_client import spellings
from ctpsrl_client.messages import Option

SOURCE = Path(ctpsrl.__file__).parent
# These are also fields of JSON bodies, which HTTP and Python spell alike.
BODY_FIELDS = {"cost", "dataset", "episode", "features", "observation", "reward", "step", "unit"}
BODY_FIELDS |= {"baseline", "baseline_dataset", "metrics"}
# Text under these keywords documents one interface, and is not a message.
DOCUMENTATION = {"description", "help", "summary"}


@cache
def flags():
    app = typer.Typer()
    for name, (target, _) in _COMMANDS.items():
        if target.startswith("ctpsrl.") and not isinstance(resolve_name(target), typer.Typer):
            app.command(name)(resolve_name(target))
    commands = typer.main.get_command(app).commands.values()
    parameters = [parameter for command in commands for parameter in command.params]
    names = (name for each in parameters for name in (*each.opts, *each.secondary_opts))
    return {name for name in names if name.startswith("--")}


@cache
def rules():
    """Map a pattern of literal spellings to the folder of the interface that may use them."""
    names = {flag[2:].replace("-", "_") for flag in flags()}
    names |= {option.partition("=")[0] for option in (*spellings.OPTIONS, *spellings.CHOICES)}
    return {
        r"\b(GET|PUT|POST|DELETE) (/|\.\.\.|the )| /v1/": "interfaces/http",
        rf"(?<![\w-])({'|'.join(flags())})\b": "interfaces/(cli|server)",
        r"\b(problem|agent|episode|client)\.\w+\(": "interfaces/python",
        r"\b[A-Z]\w+ page\b": "interfaces/dashboard",
        rf"`(\w+=[^`]*|{'|'.join(names - BODY_FIELDS)})`": "interfaces/(http|python)",
    }


def texts(tree):
    """Yield each string of a module, other than documentation, with `{}` for a formatted value."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.JoinedStr):
            parts = (each.value if isinstance(each, ast.Constant) else "{}" for each in node.values)
            yield node.lineno, "".join(parts)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and not isinstance(tree, ast.Expr):
                yield node.lineno, node.value
        elif not (isinstance(node, ast.keyword) and node.arg in DOCUMENTATION):
            yield from texts(node)


def literal_spellings(path, source):
    return [
        f"{path}:{line}: {found[0]}"
        for line, text in texts(ast.parse(source))
        for pattern, folder in rules().items()
        if not re.match(folder, path) and (found := re.search(pattern, text))
    ]


def modules():
    for path in sorted(SOURCE.rglob("*.py")):
        yield path.relative_to(SOURCE).as_posix(), path.read_text("utf-8")


def test_no_message_has_a_literal_spelling():
    assert [found for module in modules() for found in literal_spellings(*module)] == []


@pytest.mark.parametrize(
    "text",
    [
        'f"Withdraw it with DELETE /v1/problems/{name}/uploads/3."',
        '"GET .../uploads lists them."',
        '"Give --gamma."',
        '"Give `gamma`."',
        'f"Give `dataset={name}`."',
        '"Call problem.withdraw(3)."',
        '"Withdraw it on the Logs page."',
    ],
)
def test_a_literal_spelling_is_found(text):
    assert literal_spellings("app/new.py", f"raise Invalid('code', {text})")
    assert not literal_spellings("app/new.py", f"Field(description={text})")


def constant_arguments(*functions):
    for _, source in modules():
        for node in ast.walk(ast.parse(source)):
            is_wanted = isinstance(node, ast.Call) and getattr(node.func, "id", None) in functions
            if is_wanted and node.args and isinstance(node.args[0], ast.Constant):
                yield [getattr(each, "value", ...) for each in node.args], node.keywords


def test_every_option_that_a_message_names_has_its_flag():
    options = [
        Option(*(each if isinstance(each, str | float | int) else ... for each in arguments))
        for arguments, _ in constant_arguments("Option", "give")
    ]
    assert len(options) > 20
    # The flag of a goal depends on its value, which is a variable in every message.
    options = [each for each in options if each != Option("goal", ...)]
    assert {option.spell("command").split()[0] for option in options} <= flags()
    assert {choice.flag.split()[0] for choice in spellings.CHOICES.values()} <= flags()


def test_every_operation_that_a_message_names_can_be_spelled():
    used = set()
    for [name], keywords in constant_arguments("Operation"):
        for phrase in spellings.OPERATIONS[name]:
            phrase.format_map({keyword.arg: "" for keyword in keywords})
        used.add(name)
    assert used == set(spellings.OPERATIONS)
