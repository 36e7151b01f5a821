"""Options that several commands share."""

from typing import Annotated

import typer

DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        help="A SQLite file or a PostgreSQL URL. Default: CTPSRL_DATABASE_URL, or ./ctpsrl.db.",
    ),
]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="A running service. Default: CTPSRL_URL, or else the database itself.",
    ),
]
