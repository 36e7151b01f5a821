import pytest

from ctpsrl_client import Client


@pytest.fixture(scope="session")
def client(service_url):
    with Client(service_url) as client:
        yield client
