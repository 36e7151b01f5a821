"""A program written for a release's client works with today's service, by either client."""

from pathlib import Path

PROGRAM = Path(__file__).with_name("every_call.py")
ALL_CALLS = """
import inspect
from ctpsrl_client import Agent, Client, Episode, Problem
from ctpsrl_client.drivers import call
for kind in (Agent, Client, Episode, Problem):
    for name, _ in inspect.getmembers_static(kind, lambda member: isinstance(member, call)):
        print(f"{kind.__name__}.{name}")
"""


def test_every_call_works(release, installed, service_url, name, tmp_path):
    made = installed.run("python", "-P", PROGRAM, service_url, name, cwd=tmp_path)
    assert set(made.split()) == set(release.run("python", "-c", ALL_CALLS, cwd=tmp_path).split())
