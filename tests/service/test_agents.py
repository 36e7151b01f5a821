import csv
import io
import json

import duckdb
import pytest

from tests.support.calls import lines, ok, refused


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
        "counts": {
            "episodes": 1,
            "decisions": 1,
            "learned": 1,
            "pending": 0,
            "late": 0,
            "observed": 0,
            "corrected": 0,
        },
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

    exported = [json.loads(line) for line in export("application/x-ndjson").iter_lines()]
    assert len({row.pop("learned_by") for row in exported}) == 1
    # A file has a column for each metric instead.
    assert [row | {"metrics": None} for row in exported] == trail
    sheet = list(csv.DictReader(io.StringIO(export("text/csv").content.decode("utf-8-sig"))))
    assert [row["action"] for row in sheet] == actions
    assert not any(cell.startswith(("=", "+")) for row in sheet for cell in row.values())
    (path := tmp_path / "trail").write_bytes(export("application/vnd.apache.parquet").content)
    kept = duckdb.read_parquet(str(path)).select("episode, observation, allowed, reward").fetchall()
    assert kept[3] == ("+3", formula, ["none", "gift"], 1)
    refused(agent.get("/decisions", headers={"Accept": "image/png"}), 406, "not_acceptable")


def test_the_policy_shows_the_plain_posterior_at_the_step_asked_for(declare):
    problem = declare(horizon=2)
    for action, successes in (("none", 1000), ("coupon", 2000), ("gift", 3000)):
        ok(problem.upload("trial", lines("new", action, successes, 10_000 - successes)))
    ok(problem.put("/datasets/trial", confounded=False))
    agent = problem.agent()
    [item] = ok(agent.get("/policy", observation="new", step=1, draws=2000))["items"]
    gift, error = item["actions"][2], (0.3 * 0.7 / 10_000) ** 0.5
    assert gift["value"] == pytest.approx(0.3, abs=4.5 * error / 2000**0.5)
    # The standard error of a normal's 5% quantile is 2.1 of its mean's.
    margin = pytest.approx(1.645 * error, abs=4.5 * 2.1 * error / 2000**0.5)
    assert (gift["value_upper"] - 0.3, 0.3 - gift["value_lower"]) == (margin, margin)
    assert gift["probability"] == 1


def test_one_observation_of_a_large_problem_costs_only_its_own_draws(declare):
    problem = declare(observations=2000, actions=100, reward={"values": list(range(50))})
    agent = problem.agent(prior="uniform")
    assert ok(agent.get("/policy", observation="7", draws=200))["draws"] == 200
    refused(agent.get("/policy", draws=200), 422, "limit_exceeded")


def test_a_share_above_one_is_invalid_and_not_past_a_limit(declare):
    refused(declare().put("/agents/a", doubt=2), 422, "invalid_request")


def test_the_trail_tells_the_source_and_when_a_reward_came(declare):
    agent = declare().agent()
    agent.act_many(["paid", "silent"])
    agent.tell("paid", reward=1)
    paid, silent = agent.trail()
    assert paid["source"] == "posterior"
    assert paid["rewarded_at"] == paid["learned_at"] is not None
    assert silent["rewarded_at"] is None


def test_safe_mode_warns_of_refuted_logs(declare, http, name):
    problem = declare()
    ok(problem.upload("d", lines("new", "gift", 900, 100)))
    agent = problem.agent()
    agent.act_many(range(50), allowed=["gift"])
    agent.tell_many(range(50), [0] * 50)
    assert not ok(agent.get())["warnings"]
    assert "refuted" in ok(agent.put(mode="safe"))["warnings"][0]
    assert not ok(agent.put(guard=False))["warnings"]
    assert f'ctpsrl_releases{{agent="a",problem="{name}"}} 0.0' in http.get("/metrics").text
