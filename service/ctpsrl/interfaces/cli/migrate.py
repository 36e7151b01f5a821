"""The command `ctpsrl migrate`."""

from contextlib import closing

import typer

from ctpsrl.interfaces.cli.options import DatabaseOption
from ctpsrl.settings import load_settings
from ctpsrl.storage.sql import connect


def migrate(database: DatabaseOption = None) -> None:
    """Create the database's tables or bring them up to date, in one transaction."""
    with closing(connect.open_migrated(load_settings(database).database_url)):
        typer.echo(f"The database has schema {connect.known_revisions()[0]}.")
