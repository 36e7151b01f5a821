"""The examples in the docstrings of the public classes run, and give the output that they show."""

import doctest

import pytest

import ctpsrl
from ctpsrl.interfaces.python import problem
from ctpsrl_client import agents, problems


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("module", [problem, problems, agents], ids=lambda each: each.__name__)
def test_the_examples_run(module):
    failed, attempted = doctest.testmod(module, extraglobs={"ctpsrl": ctpsrl})
    assert (failed, attempted > 0) == (0, True)
