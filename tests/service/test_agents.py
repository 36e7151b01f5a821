import csv
import io
import json

import duckdb
import pytest

from tests.support.calls import ok, refused


def test_defaults_apply_at_creation_only(declare):
    agent = declare().agent(confidence=0.5)
    agent.act("e")
    agent.tell("e", reward=1)
    changed = ok(agent.put(prior="uniform"), 200)
    expected = {
        "datasets": None,
        "confidence": 0.5,
        "prior": "uniform",
        "guard": True,
        "doubt": 0.02,
        "seed": None,
        "max_staleness": 0,
        "reward_window": None,
        "default_reward": None,
        "episode_timeout": 604800,
        "retention": None,
        "mode": "learn",
        "released": [],
        "counts": {"episodes": 1, "decisions": 1, "learned": 1, "pending": 0, "late": 0},
    }
    assert {field: changed[field] for field in expected} == expected


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"datasets": ["typo"]}, "unknown_dataset"),
        ({"reward_window": 5}, "invalid_settings"),
        ({"reward_window": 5, "default_reward": 3}, "reward_out_of_range"),
        ({"confidence": 1}, "invalid_request"),
        ({"seed": True}, "invalid_request"),
        ({"guard": None}, "invalid_request"),
        ({"priors": "uniform"}, "invalid_request"),
    ],
)
def test_bad_settings_create_no_agent(declare, settings, code):
    problem = declare()
    refused(problem.put("/agents/a", **settings), 422, code)
    refused(problem.get("/agents/a"), 404, "agent_not_found")


def test_a_deleted_agents_name_starts_from_nothing(declare):
    problem = declare(horizon=2)
    agent = problem.agent()
    agent.act("e")
    assert agent.delete().status_code == 204
    refused(agent.ask("e"), 404, "agent_not_found")
    assert not ok(problem.agent().ask("e", 0, "returning"))["replayed"]


def test_the_audit_trail_in_pages_and_as_files(declare, tmp_path):
    formula = '=HYPERLINK("x")'
    agent = declare(observations=[formula]).agent()
    episodes = [f"+{index}" for index in range(2100)]
    actions = agent.act_many(episodes, 0, formula, allowed=["none", "gift"])
    agent.tell("+3", reward=1)

    trail = agent.trail(limit=900)
    assert [(e["episode"], e["action"]) for e in trail] == list(zip(episodes, actions, strict=True))
    assert agent.trail(limit=900, order="newest") == trail[::-1]
    assert (trail[3]["reward"], trail[3]["allowed"]) == (1, ["none", "gift"])

    def export(media_type):
        response = agent.get("/decisions", headers={"Accept": media_type})
        assert response.headers["content-type"].startswith(media_type)
        return response

    assert [json.loads(line) for line in export("application/x-ndjson").iter_lines()] == trail
    sheet = list(csv.DictReader(io.StringIO(export("text/csv").content.decode("utf-8-sig"))))
    assert [row["action"] for row in sheet] == actions
    assert not any(cell.startswith(("=", "+")) for row in sheet for cell in row.values())
    (path := tmp_path / "trail").write_bytes(export("application/vnd.apache.parquet").content)
    kept = duckdb.read_parquet(str(path)).select("episode, observation, allowed, reward").fetchall()
    assert kept[3] == ("+3", formula, ["none", "gift"], 1)
    refused(agent.get("/decisions", headers={"Accept": "image/png"}), 406, "not_acceptable")
