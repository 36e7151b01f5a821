"""Segments over HTTP, on both databases."""

from ctpsrl_client import Client
from tests.reports.test_segments import FEATURES, experiment, holding
from tests.support.calls import ProblemCalls, ok, refused


def test_the_service_divides_as_the_library_does(server, name):
    log = experiment()
    local = holding(log)
    with Client(server.url) as client:
        remote = client.problem(name)
        remote.put(actions=["none", "coupon"], reward={"values": [0, 1]}, features=FEATURES)
        holding(log[3000:], problem=remote)
        before = remote.report()
        holding(log[:3000], problem=remote)
        for by in (None, ["country", "age"]):
            found, expected = remote.report(by=by), local.report(by=by)
            for field in ("items", "advice", "more_advice"):
                assert found[field] == expected[field]
            assert remote.segments(log[:50], by=by) == local.segments(log[:50], by=by)
        assert remote.report()["version"] == remote.bounds()["version"]
        remote.withdraw(max(upload["upload"] for upload in remote.uploads()))
        assert remote.report()["items"] == before["items"]


def test_pages_and_refusals(api, name):
    problem = ProblemCalls.declare(api, name, observations=["all"], features=FEATURES)
    ok(problem.upload_file("test", experiment(500).to_csv(index=False)))
    assert len(problem.everything("/report", by="country", limit=2)) == 5
    assert ok(problem.post("/segments", [])) == {"items": []}
    assert "'town'" in refused(problem.get("/report", by="town"), 422, "unknown_feature")
    refused(problem.post("/segments?dataset=other", [{}]), 422, "unknown_dataset")
    wrong = problem.post("/segments", [{"features": {"age": "old"}}])
    assert "'age'" in refused(wrong, 422, "invalid_feature")
