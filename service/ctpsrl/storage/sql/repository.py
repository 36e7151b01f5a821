"""The base of the SQL repositories."""

import sqlalchemy as sa


class SqlRepository:
    """Queries on one kind of data, within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
