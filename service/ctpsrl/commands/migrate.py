"""`ctpsrl migrate`"""

from contextlib import closing

import typer

from ctpsrl.commands.options import DatabaseOption
from ctpsrl.settings import load_settings
from ctpsrl.store import opening


def migrate(database: DatabaseOption = None) -> None:
    """Create the database's tables, or bring them up to date: wholly or not at all."""
    with closing(opening.open_migrated(load_settings(database).database_url)):
        typer.echo(f"The database has schema {opening.known_revisions()[0]}.")
