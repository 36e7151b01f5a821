"""Every test in this folder runs on each storage: memory, SQLite and PostgreSQL."""

import pytest

import ctpsrl
from ctpsrl_client import Client

SHOP = {
    "observations": ["new", "regular"],
    "actions": ["none", "coupon"],
    "reward": {"values": [0, 1]},
}


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def declare(request, name):
    """Declares a problem: the shop, with any fields replaced."""
    if request.param == "memory":
        yield lambda **fields: ctpsrl.Problem(name, **SHOP | fields)
        return
    with Client(request.getfixturevalue(f"{request.param}_server").url) as client:

        def on_the_server(**fields):
            problem = client.problem(name)
            problem.put(**SHOP | fields)
            return problem

        yield on_the_server


@pytest.fixture
def problem(declare):
    return declare()


@pytest.fixture
def agent(problem):
    agent = problem.agent("web")
    agent.put(seed=1)
    return agent
