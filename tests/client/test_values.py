"""Values as NumPy, pandas and databases hand them over count as they would in a file."""

import enum
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ctpsrl_client import Client, RefusedError
from ctpsrl_client.options import LogOptions
from ctpsrl_client.sources import stage
from ctpsrl_client.values import label, number

ID = uuid.UUID(int=7)
MISSING = [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "ns")]
Offer = enum.Enum("Offer", {"COUPON": "coupon"})


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (np.False_, "false"),
        (np.uint8(7), "7"),
        (np.array(7), "7"),
        (np.float32(0.1), "0.1"),
        (np.str_("new"), "new"),
        (pa.scalar("new"), "new"),
        (b"new", "new"),
        (Decimal("7.00"), "7"),
        (Decimal("0.50"), "0.5"),
        (ID, "00000000-0000-0000-0000-000000000007"),
        (Offer.COUPON, "coupon"),
        ((14, np.int64(2), True), "14|2|true"),
        (date(2024, 5, 1), "2024-05-01"),
        (np.datetime64("2024-05-01"), "2024-05-01"),
        (datetime(2024, 5, 1, 10, 20, 30, 500_000), "2024-05-01 10:20:30.5"),
        (datetime(2024, 5, 1, 10, tzinfo=UTC), "2024-05-01 10:00:00+00:00"),
        (pd.Timestamp("2024-05-01 10:20:30"), "2024-05-01 10:20:30"),
        (np.datetime64("2024-05-01T10:20:30", "ns"), "2024-05-01 10:20:30"),
    ],
)
def test_a_label_is_its_text(value, text):
    assert label(value) == text


@pytest.mark.parametrize("missing", [*MISSING, Decimal("NaN")])
def test_what_is_missing_is_no_reward_and_no_label(missing):
    assert number(missing) is None
    with pytest.raises(ValueError, match="cannot be a label"):
        label(missing)


def test_a_reward_is_a_number_or_a_flag():
    given = [True, np.False_, np.float32(0.1), Decimal("1.500"), Fraction(1, 4)]
    assert list(map(number, given)) == [1, 0, 0.1, 1.5, 0.25]
    with pytest.raises(ValueError, match="not a number"):
        number("high")


def test_live_calls_take_them(connect, done, name):
    problem = connect().problem(name)
    reward = {"values": [False, np.float32(0.1), True]}
    done(problem.put(observations=np.array([False, True]), actions=np.int64(2), reward=reward))
    done((agent := problem.agent("a")).put())
    for reward in (True, np.True_, np.float32(0.1), Decimal("1")):
        episode = agent.episode(uuid.uuid4())
        assert done(episode.act(np.True_, allowed=np.array([1]))) == "1"
        assert done(episode.record(reward, terminated=np.nan)) == "recorded"
        [entry] = done(agent.decisions(episode=episode.id))
        assert (entry["reward"], entry["terminated"]) == (float(str(reward * 1)), False)
    done(agent.decide_batch([{"episode": ID, "observation": False}]))
    outcome = {"episode": ID, "reward": np.True_, "next_observation": np.nan, "terminated": 1}
    assert done(agent.record([outcome]))[0]["status"] == "recorded"
    assert done(agent.get())["counts"]["learned"] == 5
    assert len(done(problem.report(observations=np.True_))["items"]) == 1


@pytest.mark.parametrize("connect", [Client], indirect=True)
def test_lines_take_them(connect, name):
    problem = connect().problem(name)
    problem.put(actions=2, reward={"min": 0, "max": 2})
    rewards = [np.True_, Decimal("1.500"), np.float32(0.1), *MISSING]
    unread = {"at": datetime(2024, 5, 1), "odd": object(), "far": float("inf")}
    lines = [{"action": np.int8(1), "reward": reward, **unread} for reward in rewards]
    assert problem.upload(lines, dataset="d")["rows"] == len(rewards)
    [_, taken] = problem.bounds(confidence=0)["items"]
    assert taken["reward"]["lower"] == pytest.approx(2.6 / len(rewards))
    assert taken["reward"]["upper"] == pytest.approx((2.6 + 2 * len(MISSING)) / len(rewards))
    with pytest.raises(RefusedError, match="'inf' is not a number"):
        problem.upload([{"action": 1, "reward": np.inf}], dataset="d")


def test_plain_lines_are_sent_as_json_would_write_them(tmp_path):
    """A key that is used again must come with the same bytes, whatever the client's version."""
    lines = [{"action": "é", "reward": 0.5, "terminated": True}, {"action": 1, "reward": None}]
    [path] = stage(iter(lines), LogOptions(), tmp_path).paths
    assert path.read_text() == json.dumps(lines)


@pytest.mark.parametrize("wrong", [{"action": ["a"]}, b"action\na", 7, [("a", 1)]])
def test_what_is_no_log_is_named(wrong, tmp_path):
    with pytest.raises(TypeError, match="A log is a path"):
        stage(wrong, LogOptions(), tmp_path)
