"""The command `ctpsrl serve`."""

from typing import Annotated

import typer

from ctpsrl.interfaces import server
from ctpsrl.interfaces.cli.options import DatabaseOption
from ctpsrl.settings import load_settings


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")
    ] = 8000,
    database: DatabaseOption = None,
) -> None:
    """Run the service and its dashboard. The database is created or migrated first."""
    server.serve(load_settings(database), host, port, lambda url: typer.echo(f"Serving on {url}"))
