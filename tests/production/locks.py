"""Makes a service's writes wait, as a slow database would."""

import time
from contextlib import closing, contextmanager

from ctpsrl.store.opening import open_database


@contextmanager
def writes_held(database_url, when=None, unless=lambda: False):
    """With `when`, from a moment at which that query finds a row."""
    with closing(open_database(database_url)) as database:
        while True:
            # On SQLite, this transaction has the write lock from its start.
            with database.migrating() as connection:
                if connection.dialect.name == "postgresql":
                    connection.exec_driver_sql("LOCK agents, uploads IN EXCLUSIVE MODE")
                if when is None or connection.execute(when).first():
                    yield connection
                    return
            assert not unless(), "the moment was missed"
            time.sleep(0.005)
