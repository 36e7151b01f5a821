import gc
import uuid

import hypothesis
import pytest

from tests.support import Postgres, Server

ENGINES = ("sqlite", "postgresql")
# These take a minute or more. They start first, so that no process is left to end one alone.
LONGEST = ("promises", "test_spark.py", "test_tutorial.py", "packaging", "test_refits.py", "sim")

# Property tests are seeded, and a busy machine never fails them.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow what drives a browser, tests operations, or repeats a test on PostgreSQL.

    The longest files are also moved to the front.
    """
    for item in items:
        is_operations = item.path.parent.name == "production"
        if "browser" in item.fixturenames or is_operations or "postgresql" in item.name:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: {item.path.parent.name, item.path.name}.isdisjoint(LONGEST))


def pytest_collection_finish():
    # What is loaded by now lives until the end, and each full collection would scan it again.
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync=False) as cluster:
        yield cluster


def _new_database(engine, request, tmp_path_factory):
    if engine == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path_factory.mktemp('database') / 'ctpsrl.db'}"


@pytest.fixture(params=ENGINES)
def database_url(request, tmp_path_factory):
    """An empty database, of each kind in turn."""
    return _new_database(request.param, request, tmp_path_factory)


@pytest.fixture(scope="session")
def sqlite_server(request, tmp_path_factory):
    with Server(_new_database("sqlite", request, tmp_path_factory)) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_server(request, tmp_path_factory):
    with Server(_new_database("postgresql", request, tmp_path_factory)) as server:
        yield server


@pytest.fixture(params=ENGINES)
def server(request):
    """A server that tests share, on each kind of database in turn."""
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture(scope="session")
def service_url(sqlite_server):
    return sqlite_server.url


@pytest.fixture(scope="session")
def api(sqlite_server):
    with sqlite_server.client() as client:
        yield client


@pytest.fixture
def name():
    """A problem name that no other test uses."""
    return f"p{uuid.uuid4().hex[:12]}"
