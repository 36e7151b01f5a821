import pytest

import ctpsrl
from ctpsrl_client import Client


@pytest.fixture(params=["library", "sqlite", "postgresql"])
def declare(request, name):
    """Declares a problem in process, and in a service on each kind of database."""

    def in_process(**declaration):
        return ctpsrl.Problem(name, **declaration)

    if request.param == "library":
        yield in_process
        return
    with Client(request.getfixturevalue(f"{request.param}_server").url) as client:

        def in_service(**declaration):
            client.problem(name).put(**declaration)
            return client.problem(name)

        yield in_service
