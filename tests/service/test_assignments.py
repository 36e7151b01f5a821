"""The routes that apply a stored policy, as a caller without the client sees them."""

import json

import pytest

from ctpsrl_client import Client
from tests.support.calls import ok, refused


@pytest.mark.slow
def test_cases_and_files_over_http(api, service_url, name):
    with Client(service_url) as client:
        problem = client.problem(name)
        problem.put(actions=["a", "b"], reward={"values": [0, 1]}, features={"age": "number"})
        rows = [(age, action) for age in range(100) for action in "ab"] * 2
        log = [{"age": x, "action": a, "reward": (x < 50) == (a == "a")} for x, a in rows]
        problem.upload(log, dataset="test")
        problem.put_dataset("test", confounded=False)
        problem.policy("crm").put(depth=1)
    policy = f"/v1/problems/{name}/policies/crm"
    path, as_csv = f"{policy}/assignments", {"Content-Type": "text/csv; charset=latin-1"}

    response = api.post(path, json=[{"age": 20, "id": 1}, {"features": {"age": 80}}])
    assert [each["action"] for each in ok(response)["items"]] == ["a", "b"]
    assert json.loads(response.headers["Assignment-Summary"])["counts"] == [1, 1]
    body = "id;age\né07;80,5\n".encode("latin-1")
    response = api.post(path, content=body, headers=as_csv)
    assert response.content.decode("utf-8-sig").splitlines()[1].startswith('"é07","80,5","b",')
    files = [("log", (f"part-{k}.csv", f"id,age\n0{k},{age}\n")) for k, age in enumerate((9, 90))]
    lines = api.post(path, files=files, headers={"Accept": "application/x-ndjson"}).text
    found = [(each["id"], each["action"]) for each in map(json.loads, lines.splitlines())]
    assert found == [("00", "a"), ("01", "b")]

    refused(api.post(path, json=[{"age": 1}, {"age": "old"}]), 422, "invalid_cases")
    refused(api.post(path, json=[{"years": 1}]), 422, "missing_columns")
    refused(
        api.post(path, content="age\n1", headers={"Content-Type": "text/html"}),
        415,
        "unsupported_media_type",
    )
    refused(api.post(path, json=[], headers={"Accept": "text/html"}), 406, "not_acceptable")
    refused(api.post(f"{policy}2/assignments", json=[]), 404, "policy_not_found")
    assert ok(api.get(f"{policy}/sql"))["columns"] == {"age": "number"}
    refused(api.get(f"{policy}/sql?dialect=oracle"), 422, "invalid_request")
