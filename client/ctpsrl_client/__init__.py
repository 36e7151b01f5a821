"""A typed client of the ctpsrl service, sync and async. Its retries never count anything twice."""

from ctpsrl_client import types
from ctpsrl_client.agents import Agent, Episode
from ctpsrl_client.answers import to_frame
from ctpsrl_client.assignments import Assignments
from ctpsrl_client.clients import AsyncClient, Client
from ctpsrl_client.drivers import Async, Sync
from ctpsrl_client.errors import CtpsrlError, RefusedError, RejectedError, UnavailableError
from ctpsrl_client.policies import Policy
from ctpsrl_client.problems import Problem

__all__ = [
    "Agent",
    "Assignments",
    "Async",
    "AsyncClient",
    "Client",
    "CtpsrlError",
    "Episode",
    "Policy",
    "Problem",
    "RefusedError",
    "RejectedError",
    "Sync",
    "UnavailableError",
    "to_frame",
    "types",
]
