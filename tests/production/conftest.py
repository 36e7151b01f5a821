import pytest

from tests.conftest import ENGINES
from tests.support import Postgres, Server


@pytest.fixture(scope="package")
def spare_postgres():
    """A cluster that tests may stop and break, as long as they leave it running."""
    with Postgres(fsync=False) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def spare_postgresql_server(spare_postgres, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    with Server(spare_postgres.new_database(), TMPDIR=str(scratch)) as server:
        server.scratch = scratch
        yield server


@pytest.fixture(scope="package")
def spare_sqlite_server(tmp_path_factory):
    scratch, data = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("database")
    with Server(f"sqlite:///{data / 'ctpsrl.db'}", TMPDIR=str(scratch)) as server:
        server.scratch = scratch
        yield server


@pytest.fixture(params=ENGINES)
def spare_server(request):
    """A server that tests may kill and break, on each kind of database in turn."""
    server = request.getfixturevalue(f"spare_{request.param}_server")
    return server if server.process.poll() is None else server.start()
