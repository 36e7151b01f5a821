import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import lines, ok, refused

CSV = b"observation,action,reward\nnew,none,1\nnew,none,0\nnew,coupon,1\nnew,coupon,1\n"
TWO_POLICIES = b"dataset,observation,action,reward\nx,new,none,1\ny,new,gift,0\ny,new,gift,1\n"


def interval(problem, action, **params):
    items = ok(problem.get("/bounds", observation="new", confidence=0, **params))["items"]
    [reward] = [item["reward"] for item in items if item["action"] == action]
    return pytest.approx((reward["lower"], reward["upper"]))


def rows(problem):
    return {item["name"]: item["rows"] for item in problem.everything("/datasets")}


def test_bounds_are_the_intersection_of_the_chosen_datasets(declare):
    problem = declare()
    ok(problem.upload("x", lines("new", "none", 6, 2) + lines("new", "coupon", 1, 1)), 201)
    ok(problem.upload("y", lines("new", "none", 1, 3) + lines("new", "coupon", 3, 3)), 201)
    assert interval(problem, "none", dataset="x") == (0.6, 0.8)
    assert interval(problem, "none", dataset="y") == (0.1, 0.7)
    assert interval(problem, "none") == (0.6, 0.7)
    ok(problem.put("/datasets/y", confounded=False), 200)
    assert interval(problem, "coupon") == (0.5, 0.5)
    refused(problem.get("/bounds", dataset="z"), 422, "unknown_dataset")


def test_a_version_changes_with_its_own_datasets_only_and_stays_readable(declare):
    problem = declare()
    ok(problem.upload("x", lines("new", "none", 60, 20)))
    agent = problem.agent(datasets=["x"])
    agent.act("first")
    first = ok(problem.get("/bounds", dataset="x"))

    ok(problem.upload("y", lines("new", "none", 1, 1)))
    agent.act("second")
    ok(problem.upload("x", lines("new", "none", 0, 500)))
    agent.act("third")
    for looked_at in range(1, 30):
        ok(problem.get("/bounds", confidence=looked_at / 100))

    versions = [entry["bounds_version"] for entry in agent.trail()]
    assert versions[0] == versions[1] == first["version"] != versions[2]
    stored = ok(problem.get("/bounds", version=versions[0]))
    assert [item["reward"] for item in stored["items"]] == [i["reward"] for i in first["items"]]
    refused(problem.get("/bounds", version=versions[2] + 1), 404, "version_not_found")


def test_the_same_file_counts_once_and_the_same_event_twice(declare):
    problem = declare()
    first = ok(problem.upload_file("file", CSV), 201)
    again = ok(problem.upload_file("file", gzip.compress(CSV), **{"Content-Encoding": "gzip"}), 200)
    assert again == first | {"duplicate": True, "already_held": 4}
    ok(problem.upload_file("other", CSV), 201)
    for _ in range(2):
        ok(problem.upload("events", lines("new", "none", 1, 0)), 201)
    assert rows(problem) == {"file": 4, "other": 4, "events": 2}


def test_a_key_counts_once_until_its_upload_is_withdrawn(declare):
    problem, event = declare(), lines("new", "none", 3, 0)
    with ThreadPoolExecutor(6) as pool:
        receipts = list(pool.map(lambda _: ok(problem.upload("d", event, "k")), range(6)))
    assert sorted(receipt["duplicate"] for receipt in receipts) == [False] + [True] * 5
    [upload] = {receipt["upload"] for receipt in receipts}
    refused(problem.upload("d", lines("new", "none", 0, 1), "k"), 422, "idempotency_key_reused")
    assert interval(problem, "none") == (1, 1)

    assert problem.delete(f"/uploads/{upload}").status_code == 204
    refused(problem.delete(f"/uploads/{upload}"), 404, "upload_not_found")
    assert interval(problem, "none") == (0, 1)
    ok(problem.upload("d", lines("new", "none", 0, 1), "k"), 201)
    assert interval(problem, "none") == (0, 0)
    assert rows(problem) == {"d": 1}


def test_a_bad_upload_changes_nothing(declare):
    problem = declare()
    response = problem.upload_file("d", CSV + b"new,voucher,1\n")
    assert response.status_code == 422
    assert "voucher" in response.json()["detail"]
    cut = gzip.compress(CSV)[:-9]
    refused(problem.upload_file("d", cut, **{"Content-Encoding": "gzip"}), 422, "invalid_gzip")
    assert rows(problem) == {}
    assert problem.everything("/uploads") == []


def test_deleting_a_dataset_frees_only_the_uploads_that_it_had_alone(declare):
    problem = declare()
    ok(problem.upload_file(None, TWO_POLICIES), 201)
    ok(problem.upload_file("x", CSV), 201)
    agent = problem.agent(datasets=["x"])
    assert "a" in refused(problem.delete("/datasets/x"), 409, "dataset_in_use").split(": ")[1]
    ok(agent.put(datasets=None))
    assert problem.delete("/datasets/x").status_code == 204

    assert [item["datasets"] for item in problem.everything("/uploads")] == [{"y": 2}]
    ok(problem.upload_file("x", CSV), 201)
    assert ok(problem.upload_file(None, TWO_POLICIES), 201)["already_held"] == 2
    assert rows(problem) == {"x": 5, "y": 2}
    assert len(problem.get("/logs").text.splitlines()) == 1 + 7


def test_the_hundred_and_first_dataset_is_refused(declare):
    problem = declare()
    event = {"observation": "new", "action": "none", "reward": 1}
    ok(problem.upload(None, [event | {"dataset": f"d{index}"} for index in range(100)]))
    assert "100" in refused(problem.upload("more", [event]), 422, "limit_exceeded")
    refused(problem.put("/datasets/more"), 422, "limit_exceeded")
    assert len(problem.everything("/uploads")) == 1


def test_a_file_counts_once_however_its_mapping_is_spelled_and_else_warns(declare):
    problem = declare()

    def send(*mapping, dataset="d"):
        query, kind = {"dataset": dataset, "map": mapping}, {"Content-Type": "text/csv"}
        content = CSV.replace(b"reward", b"Was Sold")
        return ok(
            problem.http.post(f"{problem.path}/logs", params=query, content=content, headers=kind)
        )

    first = send("reward:Was Sold")
    assert not first["warnings"]
    assert send("action:ACTION", "reward:was_sold")["duplicate"]
    assert rows(problem) == {"d": 4}
    [warning] = send("reward:Was Sold", dataset="e")["warnings"]
    assert f"also stored as upload {first['upload']}" in warning
