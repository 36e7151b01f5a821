"""A customer is the same customer, however the id is spelled."""

import uuid

import pandas as pd
import pytest

from tests.behaviour.test_launch_controls import arms_of

UUIDS = [str(uuid.UUID(int=k * 0xABCDEF123456789)) for k in range(1, 41)]


def test_every_spelling_of_a_unit_has_one_arm(agent):
    agent.put(traffic=0.5)
    arms = arms_of(agent, [*range(1000, 1040), *UUIDS])
    assert 20 < arms.sum() < 60
    with_gap = pd.Series([*range(1000, 1040), None])[:-1]
    for numbers in (with_gap, map(str, with_gap)):
        assert (arms_of(agent, [*numbers, *map(str.upper, UUIDS)]) == arms).all()


def test_outcomes_find_their_decisions_and_are_answered_in_the_callers_spelling(agent):
    visit = UUIDS[0]
    [decided] = agent.decide_batch([{"episode": visit.upper(), "observation": "new", "unit": 7.0}])
    assert decided["episode"] == visit.upper()
    assert agent.decide(episode=visit, observation="new", unit="7")["replayed"]
    reports = [
        {"unit": "7.0", "event": 55.0, "reward": 1},
        {"unit": 7, "event": "55", "reward": 1},
        {"episode": visit.upper(), "reward": 1},
    ]
    results = agent.record(reports)
    assert [each["status"] for each in results] == ["recorded", "duplicate", "duplicate"]
    assert results[-1]["episode"] == visit.upper()
    [entry] = agent.decisions(episode=visit.upper())
    assert (entry["episode"], entry["unit"], entry["event"]) == (visit, "7", "55")


@pytest.mark.parametrize("placeholder", ["anonymous", "NULL", " undefined"])
def test_a_placeholder_is_no_unit(agent, placeholder):
    agent.put(traffic=0.5)
    assert 10 < arms_of(agent, [placeholder] * 50).sum() < 40
    assert {each["unit"] for each in agent.decisions()} == {None}


def test_raw_http_takes_a_whole_float_for_its_integer(api, name):
    path = f"/v1/problems/{name}"
    api.put(path, json={"actions": 2, "reward": {"values": [0, 1]}}).raise_for_status()
    api.put(f"{path}/agents/web", json={}).raise_for_status()
    decisions = f"{path}/agents/web/decisions"
    assert api.post(decisions, json={"unit": 1001.0, "episode": 5.0}).json()["episode"] == "5"
    assert api.get(decisions).json()["items"][0]["unit"] == "1001"
    assert "lost digits" in api.post(decisions, json={"unit": 2.0**60}).json()["detail"]
