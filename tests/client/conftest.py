import asyncio
import inspect

import pytest

from ctpsrl_client import AsyncClient, Client

DECLARATION = {
    "observations": ["new", "back"],
    "actions": ["none", "coupon"],
    "reward": {"values": [0, 1]},
}


@pytest.fixture
def done():
    """Waits for a call's result, if it is one to be awaited."""
    with asyncio.Runner() as runner:
        yield lambda result: runner.run(result) if inspect.isawaitable(result) else result


@pytest.fixture(params=[Client, AsyncClient])
def connect(request, done, service_url):
    made = []

    def client(url=service_url, **options):
        made.append(request.param(url, **options))
        return made[-1]

    yield client
    for each in made:
        done(each.close() if isinstance(each, Client) else each.aclose())


@pytest.fixture
def problem(connect, done, name):
    problem = connect().problem(name)
    done(problem.put(**DECLARATION))
    return problem
