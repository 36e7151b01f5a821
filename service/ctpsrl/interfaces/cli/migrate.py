"""The command `ctpsrl migrate`."""

import logging
from contextlib import closing

import structlog
import typer

from ctpsrl.interfaces.cli.options import DatabaseOption
from ctpsrl.settings import load_settings
from ctpsrl.storage.sql import connect
from ctpsrl.storage.sql.database import Database


def open_database(database: str | None) -> closing[Database]:
    """Open and migrate a database. A failure is reported once, as the command's error."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    return closing(connect.open_migrated(load_settings(database).database_url))


def migrate(database: DatabaseOption = None) -> None:
    """Create the database's tables or bring them up to date, in one transaction."""
    with open_database(database):
        typer.echo(f"The database has schema {connect.known_revisions()[0]}.")
