"""A change of structure alters no bound, no report and no seeded action."""

import json

import pytest

from ctpsrl_client import Client
from tests.production.test_upgrades import without_new_fields
from tests.recorded import record


@pytest.mark.parametrize("domain", record.EPISODES)
def test_the_answers_are_those_recorded(service_url, domain):
    recorded = json.loads(record.FILE.read_text())[domain]
    with Client(service_url) as client:
        assert without_new_fields(record.answers(client, domain), recorded) == recorded
