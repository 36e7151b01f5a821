"""How a command reaches a service, whether or not one is running."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.cli.options import DatabaseOption, UrlOption
from ctpsrl.settings import load_settings
from ctpsrl_client import Client, Sync
from ctpsrl_client.clients import Service
from ctpsrl_client.transport import Target

__all__ = ["DatabaseOption", "UrlOption", "connect", "lacks_database", "open_backend"]


if TYPE_CHECKING:
    from ctpsrl.app.context import Context


@contextmanager
def connect(url: str | None, database: str | None) -> Iterator[Service[Sync]]:
    """Yield the calls of the service or the database that a command's options name."""
    with open_backend(url, database) as backend:
        if isinstance(backend, Client):
            yield backend
            return
        from ctpsrl.interfaces.python.transport import InProcessTransport

        yield Service(Sync(), InProcessTransport(backend, nullcontext(), warns=False), Target())


@contextmanager
def open_backend(url: str | None, database: str | None) -> Iterator["Client | Context"]:
    """Yield a client of a running service, or else the database, opened in this process."""
    with ExitStack() as stack:
        url = _service_url(url, database)
        yield stack.enter_context(Client(url)) if url else _on_database(stack, database)


def _service_url(url: str | None, database: str | None) -> str | None:
    if url and database:
        raise Invalid("invalid_option", "Give either --url or --database, not both.")
    return None if database else url or os.environ.get("CTPSRL_URL")


def lacks_database(url: str | None, database: str | None) -> bool:
    """Return whether connecting would create a SQLite file, which reading should never do."""
    if _service_url(url, database):
        return False
    from ctpsrl.storage.sql.diagnosis import require_file_name

    location = load_settings(database).database_url
    if "://" not in location:
        require_file_name(location)
    file = location.removeprefix("sqlite:///").partition("?")[0]
    return "://" not in file and not Path(file).expanduser().exists()


def _on_database(stack: ExitStack, database: str | None) -> "Client | Context":
    """Open the database in this process, or connect to the service that already has it open."""
    # These take a second to import, which a command that is given a URL can save.
    from ctpsrl.app.service import open_service
    from ctpsrl.interfaces.server import log_as_json
    from ctpsrl.jit.notice import show_compiling_as_text
    from ctpsrl.storage.sql.database import DatabaseInUse

    settings = load_settings(database)
    log_as_json(logging.ERROR)
    show_compiling_as_text()
    try:
        return stack.enter_context(open_service(settings)).context
    except DatabaseInUse as in_use:
        if in_use.url is None:
            raise
        key = settings.admin_key.get_secret_value() if settings.admin_key else None
        return stack.enter_context(Client(in_use.url, api_key=key))
