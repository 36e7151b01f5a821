import json
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support import eventually, run_ctpsrl
from tests.support.calls import lines, ok


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def total(found, metric, **labels):
    return sum(s.value for s in found if s.name == metric and labels.items() <= s.labels.items())


def test_metrics_follow_the_traffic(declare, http, name):
    problem = declare()
    ok(problem.upload("x", lines("new", "gift", 900, 100)))
    ok(problem.upload("y", lines("new", "gift", 100, 900)))
    agent, before = problem.agent(), samples(http)
    for episode in "abca":
        agent.act(episode)
    agent.tell("a", reward=1)
    after = samples(http)

    def growth(metric, **labels):
        return total(after, metric, **labels) - total(before, metric, **labels)

    route = "/v1/problems/{problem}/agents/{agent}/decisions"
    assert growth("ctpsrl_request_seconds_count", route=route, status="200") == 4
    assert growth("ctpsrl_draws_total") == growth("ctpsrl_decisions_total") == 3
    assert total(after, "ctpsrl_pending", problem=name) == 2
    assert total(after, "ctpsrl_conflicts", problem=name) == 1
    assert total(after, "ctpsrl_database_up") == 1


def test_a_request_can_be_found_in_the_log_by_its_id(api, sqlite_server, name):
    response = api.get(f"/v1/problems/{name}", headers={"X-Request-ID": name})
    assert response.headers["x-request-id"] == response.json()["request_id"] == name
    eventually(lambda: name in sqlite_server.log())
    [entry] = [json.loads(line) for line in sqlite_server.log().splitlines() if name in line]
    assert (entry["request_id"], entry["status"], entry["code"]) == (name, 404, "problem_not_found")
    replaced = api.get("/healthz", headers={"X-Request-ID": 'a "b"'}).headers["x-request-id"]
    assert re.fullmatch("[0-9a-f]{16}", replaced)


def test_the_docs_page_loads_nothing_from_elsewhere(api):
    assets = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert len(assets) >= 2
    assert all(asset.startswith("/") and api.get(asset).is_success for asset in assets)


def test_a_second_process_on_sqlite_is_told_why_not(sqlite_server):
    result = run_ctpsrl("serve", "--port", "0", "--database", sqlite_server.database_url)
    assert result.returncode == 1
    assert "SQLite serves one process" in result.stderr
    assert sqlite_server.url in result.stderr
