"""The commands `ctpsrl keys`. They open the database directly, so they need no key."""

from typing import Annotated

import typer
from rich.table import Table

from ctpsrl.app.keys import Role, create_key, list_keys, revoke_key
from ctpsrl.domain import limits
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import UNPRINTABLE
from ctpsrl.interfaces.cli.migrate import open_database
from ctpsrl.interfaces.cli.options import DatabaseOption
from ctpsrl.interfaces.cli.terminal import plain_console
from ctpsrl_client.names import checked

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@keys.command()
def create(
    role: Annotated[Role, typer.Option(help="Each role includes the ones before it.")],
    problem: Annotated[str | None, typer.Option(help="Limit the key to this problem.")] = None,
    label: Annotated[str, typer.Option(help="A note on who holds the key.")] = "",
    database: DatabaseOption = None,
) -> None:
    """Create a key and print it. Once a key exists, every caller needs one."""
    problem = None if problem is None else checked(problem)
    if UNPRINTABLE.search(label) or len(label) > limits.LABEL_LENGTH:
        detail = f"It must be one line of at most {limits.LABEL_LENGTH} characters."
        raise typer.BadParameter(detail, param_hint="--label")
    with open_database(database) as opened:
        row, secret = create_key(opened, role, problem, label)
    typer.echo(f"This is key {row.id}. Only its hash is stored, so copy it now:", err=True)
    typer.echo(secret)


@keys.command("list")
def show(database: DatabaseOption = None) -> None:
    """List the keys, without their secrets."""
    table = Table("id", "role", "problem", "label", "created", "revoked", box=None)
    with open_database(database) as opened:
        for key in list_keys(opened):
            days = [
                f"{utc_datetime(t):%Y-%m-%d}" if t else "" for t in (key.created_at, key.revoked_at)
            ]
            table.add_row(str(key.id), key.role, key.problem or "(all)", key.label, *days)
    plain_console().print(table)


@keys.command()
def revoke(
    key_id: Annotated[int, typer.Argument(metavar="ID", min=1, max=2**53, help="The key's id.")],
    database: DatabaseOption = None,
) -> None:
    """Revoke a key. Every replica refuses it within a second."""
    with open_database(database) as opened:
        revoke_key(opened, key_id)
    typer.echo(f"Key {key_id} is revoked.")
