"""The `Storage` on a SQLite or PostgreSQL database."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from ctpsrl.agent.records import Plan
from ctpsrl.storage.base import Storage, T, Transaction
from ctpsrl.storage.sql.agents import SqlAgents
from ctpsrl.storage.sql.bounds import SqlBounds
from ctpsrl.storage.sql.database import Database
from ctpsrl.storage.sql.datasets import SqlDatasets
from ctpsrl.storage.sql.decisions import SqlDecisions
from ctpsrl.storage.sql.episodes import PolicyCache
from ctpsrl.storage.sql.erasures import SqlErasures
from ctpsrl.storage.sql.experience import SqlExperiences
from ctpsrl.storage.sql.launches import SqlLaunches
from ctpsrl.storage.sql.models import SqlModels
from ctpsrl.storage.sql.policies import SqlPolicies
from ctpsrl.storage.sql.problems import SqlProblems
from ctpsrl.storage.sql.uploads import SqlUploads

# The share of a process's cache that holds the policies of open episodes.
_POLICY_SHARE = 0.04


class SqlTransaction(Transaction):
    """The repositories on one connection. Maintenance also queries the `connection` itself."""

    def __init__(self, connection: sa.Connection, policies: PolicyCache) -> None:
        self.connection = connection
        self.problems = SqlProblems(connection)
        self.datasets = SqlDatasets(connection)
        self.uploads = SqlUploads(connection)
        self.erasures = SqlErasures(connection)
        self.bounds = SqlBounds(connection)
        self.agents = SqlAgents(connection)
        self.decisions = SqlDecisions(connection, policies)
        self.experience = SqlExperiences(connection)
        self.launches = SqlLaunches(connection)
        self.models = SqlModels(connection)
        self.policies = SqlPolicies(connection)


class SqlStorage(Storage):
    def __init__(self, database: Database, cache_bytes: float) -> None:
        self.database, self._cache_bytes = database, cache_bytes
        self._policies = PolicyCache(_POLICY_SHARE * cache_bytes)

    def __reduce__(self) -> tuple[type, tuple[Database, float]]:
        return SqlStorage, (self.database, self._cache_bytes)

    @contextmanager
    def read(self) -> Iterator[SqlTransaction]:
        with self.database.read() as connection:
            yield SqlTransaction(connection, self._policies)

    def write(self, work: Callable[[SqlTransaction], T]) -> T:
        return self.database.write(lambda each: work(SqlTransaction(each, self._policies)))

    def prepare_plans(self, plans: Iterable[Plan]) -> None:
        self._policies.pack_ahead(plans)

    def purge_overwritten(self) -> None:
        self.database.drop_old_copies()
