"""The `ctpsrl` command. It imports only the subcommand that is called, to start quickly."""

import errno
import sys
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from ctpsrl.collector import collector_paused
from ctpsrl.domain.errors import Refusal
from ctpsrl.interfaces.cli.help import SectionedCommand
from ctpsrl_client import CtpsrlError

_COMMANDS = {
    "demo": ("ctpsrl_sim.commands.demo:demo", "See the whole job run on a simulated domain."),
    "import": ("ctpsrl.interfaces.cli.import_logs:import_logs", "Store log files."),
    "declare": ("ctpsrl.interfaces.cli.declare:declare", "Limit the hidden bias of a dataset."),
    "features": ("ctpsrl.interfaces.cli.features:features", "List, confirm or remove features."),
    "costs": ("ctpsrl.interfaces.cli.costs:costs", "List or set the costs of actions."),
    "metrics": ("ctpsrl.interfaces.cli.metrics:metrics", "List or add metrics."),
    "report": ("ctpsrl.interfaces.cli.report:report", "Show what the logs can and cannot decide."),
    "compare": ("ctpsrl.interfaces.cli.compare:compare", "Say whether one policy beats another."),
    "target": ("ctpsrl.interfaces.cli.target:target", "Learn who should get what."),
    "assign": ("ctpsrl.interfaces.cli.assign:assign", "Give each row of a file its action."),
    "serve": ("ctpsrl.interfaces.cli.serve:serve", "Run the service and its dashboard."),
    "launch": ("ctpsrl.interfaces.cli.launch:launch", "Create an agent, or set its traffic."),
    "lift": ("ctpsrl.interfaces.cli.launch:lift", "Show an agent's gain over the baseline."),
    "erase": ("ctpsrl.interfaces.cli.launch:erase", "Erase a customer or an episode."),
    "simulate": ("ctpsrl_sim.commands.simulate:simulate", "Run agents on one simulated domain."),
    "reproduce": ("ctpsrl_sim.commands.reproduce:reproduce", "Redraw the paper's Figures 5 and 7."),
    "migrate": ("ctpsrl.interfaces.cli.migrate:migrate", "Bring the database's schema up to date."),
    "keys": ("ctpsrl.interfaces.cli.keys:keys", "Create, list and revoke API keys."),
}


def _show_version(asked: bool) -> None:
    if asked:
        print(version("ctpsrl"))
        raise typer.Exit


def _ctpsrl(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Learn from logs of decisions that depended on information that was not recorded."""


def _imported(target: str) -> Any:
    with collector_paused():
        return resolve_name(target)


def _application(called: str | None) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_ctpsrl)
    for name, (target, summary) in _COMMANDS.items():
        # The other commands are needed only for their summaries in the help.
        command = _imported(target) if name == called else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=SectionedCommand, short_help=summary)(command)
    return app


def main() -> None:
    called = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    try:
        _application(called)(prog_name="ctpsrl")
    except (Refusal, CtpsrlError) as refusal:
        # Rich is slow to import, and most commands end without an error.
        from ctpsrl.interfaces.cli.terminal import for_command_line, printable

        if getattr(refusal, "code", None) == "key_required":
            sys.exit("Error: The service asks for a key: set CTPSRL_API_KEY to one.")
        texts = getattr(refusal, "detail", str(refusal)), *getattr(refusal, "__notes__", ())
        sys.exit(printable(" ".join(["Error:", *map(for_command_line, texts)])))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            sys.exit("Error: The disk is full.")
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename} cannot be used ({error.strerror}): name another path.")
