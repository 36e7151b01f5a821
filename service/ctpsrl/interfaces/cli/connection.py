"""How a command reaches a service, whether or not one is running."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import SecretStr

from ctpsrl.domain.errors import Invalid
from ctpsrl.interfaces.cli.options import DatabaseOption, UrlOption
from ctpsrl.settings import load_settings
from ctpsrl_client import Client

__all__ = ["DatabaseOption", "UrlOption", "connect", "lacks_database", "names_a_service"]


@contextmanager
def connect(url: str | None, database: str | None) -> Iterator[Client]:
    if url and database:
        raise Invalid("invalid_option", "Give either --url or --database, not both.")
    if not database:
        url = url or os.environ.get("CTPSRL_URL")
    with ExitStack() as stack:
        url, key = (url, None) if url else _on_database(stack, database)
        yield stack.enter_context(Client(url, api_key=key))


def names_a_service(url: str | None, database: str | None) -> bool:
    return bool(url or (not database and os.environ.get("CTPSRL_URL")))


def lacks_database(url: str | None, database: str | None) -> bool:
    """Whether `connect` would create a SQLite file, which a command that only reads should not."""
    if names_a_service(url, database):
        return False
    from ctpsrl.storage.sql.diagnosis import require_file_name

    location = load_settings(database).database_url
    if "://" not in location:
        require_file_name(location)
    file = location.removeprefix("sqlite:///").partition("?")[0]
    return "://" not in file and not Path(file).expanduser().exists()


def _on_database(stack: ExitStack, database: str | None) -> tuple[str, str | None]:
    """The address and key of the service that has this database, started here if need be."""
    # The whole service takes a second to load, which a command that has a URL can save.
    from ctpsrl.interfaces.server import private_service
    from ctpsrl.storage.sql.database import DatabaseInUse

    settings = load_settings(database)
    # Whoever can open the database may do anything with it, but other local users may not.
    key = secrets.token_urlsafe()
    try:
        own = settings.model_copy(update={"admin_key": SecretStr(key)})
        return stack.enter_context(private_service(own)), key
    except DatabaseInUse as in_use:
        if in_use.url is None:
            raise
        return in_use.url, settings.admin_key.get_secret_value() if settings.admin_key else None
