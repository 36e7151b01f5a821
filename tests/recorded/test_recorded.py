"""A change of structure alters no bound, no report and no seeded action."""

import json

import pytest

import ctpsrl
from ctpsrl_client import Client
from tests.promises.programs.scenarios import SCENARIOS
from tests.recorded import record
from tests.support.results import assert_same_figures


def assert_as_recorded(result, name):
    recorded = json.loads((record.FOLDER / f"{name}.json").read_text())
    assert_same_figures(result, recorded, record.IGNORED)


@pytest.mark.parametrize("domain", record.EPISODES)
@pytest.mark.slow
def test_a_domain_in_the_service(service_url, domain):
    with Client(service_url) as client:
        assert_as_recorded(record.run_domain(client, domain), domain)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_a_scenario_in_the_service(service_url, scenario):
    with Client(service_url, timeout=600) as client:
        problem = client.problem(record.problem_name(scenario))
        problem.put(**SCENARIOS[scenario].declaration())
        assert_as_recorded(record.run_scenario(problem, scenario), scenario)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_in_the_library(scenario):
    problem = ctpsrl.Problem(record.problem_name(scenario), **SCENARIOS[scenario].declaration())
    assert_as_recorded(record.run_scenario(problem, scenario), scenario)


@pytest.mark.parametrize(
    "changed",
    [
        {"lower": 0.2501, "items": ["a"], "warnings": []},
        {"lower": 0.25, "items": ["b"], "warnings": []},
        {"lower": 0.25, "items": ["a", "b"], "warnings": []},
        {"lower": 0.25, "items": ["a"], "warnings": ["Something is wrong."]},
        {"items": ["a"], "warnings": []},
    ],
)
def test_a_changed_result_would_be_noticed(changed):
    recorded = {"lower": 0.25, "items": ["a"], "warnings": [], "statement": "It is so."}
    assert_same_figures(recorded | {"statement": "In other words.", "added": 1}, recorded)
    with pytest.raises(AssertionError):
        assert_same_figures(changed | {"statement": "It is so."}, recorded)
