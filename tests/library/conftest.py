import pytest

from ctpsrl_client import Client


@pytest.fixture
def remote(service_url, name):
    """A problem on a real service, not yet declared."""
    with Client(service_url) as client:
        yield client.problem(name)
