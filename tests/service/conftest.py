from functools import partial

import pytest

from tests.support.calls import ProblemCalls


@pytest.fixture
def http(server):
    with server.client() as client:
        yield client


@pytest.fixture
def declare(http, name):
    """Declares this test's problem: two observations and three actions, unless told otherwise."""
    return partial(ProblemCalls.declare, http, name)
