"""A program written for version 0.2.0, which makes every call of the client or of the library.

With a URL and a problem's name as arguments it uses the clients, and with none the library.
"""

import gzip
import json
import sys
import warnings
from pathlib import Path

import pyarrow as pa

from ctpsrl_client import CtpsrlError, RefusedError, RejectedError, to_frame
from tests.promises.programs.recorder import Recorder, raised, record_both_clients
from tests.promises.programs.scenarios import SCENARIOS, wait_for_fit

DECLARATION = {
    "observations": ["new", "back"],
    "actions": ["none", "coupon"],
    "reward": {"min": 0, "max": 1},
    "goal": "max",
}
ROWS = [{"observation": "new", "action": "coupon", "reward": 1, "count": 500}]
CSV = "id,who,offer,paid\n" + "".join(f"{n},new,none,\n" for n in range(500)) + "x,,none,1\n"
VISITS = {"episode": [1, 2], "observation": ["back", "back"], "action": ["none", "coupon"]}


def assert_refused(status, code, function, *arguments, **options):
    error = raised(RefusedError, function, *arguments, **options)
    assert (error.status, error.code, error.body["code"]) == (status, code, code), error.body
    assert isinstance(error, CtpsrlError)
    assert error.detail
    assert str(error)
    return error


def assert_rejected(code, function, item):
    error = raised(RejectedError, function, [item])
    assert [each["error"]["code"] for each in error.rejected] == [code], error.results


def use_uploads(problem):
    Path("log.csv.gz").write_bytes(gzip.compress(f"An export\n{CSV}".encode("cp1252")))
    options = {
        "columns": {"episode": "id", "observation": ["who"], "action": "offer", "reward": "paid"},
        "dataset": "staff",
        "last_row": "terminated",
        "empty_labels": "skip",
        "missing_reward": 0,
        "header_line": 2,
        "charset": "cp1252",
    }
    assert "upload" not in problem.upload("log.csv.gz", dry_run=True, **options)
    first = problem.upload("log.csv.gz", file="march.csv", **options)
    assert (first["rows"], first["duplicate"]) == (500, False)
    assert problem.upload(Path("log.csv.gz"), **options)["duplicate"]
    for is_repeat in (False, True):
        assert problem.upload(ROWS, dataset="rule", idempotency_key="k")["duplicate"] == is_repeat
    rewards = pa.table({"episode": [2], "reward": [0.5]})
    joined = problem.upload(pa.table(VISITS), dataset="web", rewards=rewards, missing_reward=0)
    assert joined["summary"]["datasets"][0]["mean_reward"] == 0.25
    problem.withdraw(joined["upload"])
    assert [each["file"] for each in problem.uploads(dataset="staff")] == ["march.csv"]

    assert problem.put_dataset("web", gamma=2)["gamma"] == 2
    assert problem.put_dataset("web", gamma=None)["gamma"] is None
    assert not problem.put_dataset("web", confounded=False)["confounded"]
    problem.delete_dataset("web")
    assert {each["name"] for each in problem.datasets()} == {"rule", "staff"}
    assert len(problem.export_logs("out.csv", datasets="staff").read_text().splitlines()) == 501


def use_analyses(problem):
    bounds = problem.bounds(datasets=["rule", "staff"], confidence=0, observations="new")
    assert [each["reward"]["upper"] for each in bounds["items"]] == [0, 1]
    assert problem.bounds(gamma=2)["version"] == 0
    report = problem.report(observations=["new"], step=0, confidence=0.9)
    [item] = report["items"]
    assert (item["safe_action"], item["decided"]) == ("coupon", True)
    assert report.to_frame("pyarrow")["ruled_out"].to_pylist().count(True) == 1
    assert to_frame(bounds, "pyarrow").num_rows == 2
    comparison = problem.compare("coupon", {"dataset": "staff"}, observations="new", gamma=2)
    assert comparison["verdict"] == "better"
    problem.compare({"shares": {"none": 0.5, "coupon": 0.5}}, "none", sequential=True)
    for result in (report, comparison):
        assert "coupon" in result._repr_html_()
        assert "coupon" in result.to_html("page.html").read_text("utf-8")
    value = problem.evaluate({"new": "coupon", "back": "none"}, datasets="rule")
    assert value["items"][0]["lower"] > 0.9


def use_agent(problem):
    agent = problem.agent("live")
    agent.put(seed=1, guard=False, doubt=0, datasets=["rule", "staff"], clip_rewards=True)
    assert len(problem.bounds(version=agent.get()["bounds_version"])["datasets"]) == 2
    episode = agent.episode("first")
    assert episode.act("new", allowed=["none"], unit="ann") == "none"
    assert episode.record(3, terminated=True, action="coupon") == "recorded"
    assert (episode.id, episode.step) == ("first", 1)
    assert agent.episode(7, step=0).decide("new", baseline="none")["action"] == "coupon"
    assert agent.decide("new", episode=7, step=0, baseline="none")["replayed"]
    agent.decide_batch(pa.table({"episode": [8], "observation": ["back"], "unit": ["bob"]}))
    agent.record(pa.table({"episode": [7], "reward": [1]}))
    agent.record([{"unit": "bob", "event": "order", "reward": 1}])
    agent.record([{"episode": 7, "reward": 0, "correction": 1}])
    counts = agent.get()["counts"]
    assert (counts["learned"], counts["corrected"]) == (3, 1)

    agent.put(traffic=0, default_action="none", unknown_observations="add")
    assert agent.decide("guest", episode="shadow")["arm"] == "baseline"
    assert problem.get()["observations"] == ["new", "back", "guest"]
    assert agent.lift()["verdict"] == "open"
    assert len(agent.policy(step=0, observations=["new", "back"], draws=10)["items"]) == 2
    assert [each["learned_reward"] for each in agent.decisions(episode="first")] == [1]
    assert agent.decisions(arm="baseline").to_frame("pyarrow").num_rows == 1
    assert len(agent.export_decisions("log.ndjson", arm="agent").read_text().splitlines()) == 3
    erased = problem.erase(units="ann", episodes=[499])
    assert (erased["decisions"], erased["lines"]) == (1, 1)
    assert agent.save("agent.ctpsrl").stat().st_size
    assert [each["name"] for each in problem.agents()] == ["live"]
    agent.put(traffic=1, default_action=None, unknown_observations="refuse", clip_rewards=False)
    return agent


def provoke_problem_errors(problem):
    bad_rows = [{"observation": "new", "action": "cupon", "reward": 1}]
    error = assert_refused(422, "invalid_log", problem.upload, bad_rows, dataset="staff")
    [fault] = error.body["errors"]
    assert (fault["code"], fault["value"], fault["line"]) == ("undeclared_label", "cupon", 1)
    assert_refused(422, "missing_columns", problem.upload, [{"who": "new"}], dataset="staff")
    assert_refused(422, "missing_dataset", problem.upload, ROWS)
    reused = {"dataset": "rule", "idempotency_key": "k"}
    assert_refused(422, "idempotency_key_reused", problem.upload, ROWS * 2, **reused)
    assert_refused(404, "upload_not_found", problem.withdraw, 10**6)
    assert_refused(404, "dataset_not_found", problem.delete_dataset, "absent")
    assert_refused(409, "dataset_in_use", problem.delete_dataset, "rule")
    assert_refused(409, "problem_conflict", problem.put, horizon=2)
    assert_refused(422, "invalid_request", problem.put, horizon=0)
    assert_refused(404, "version_not_found", problem.bounds, version=10**6)
    assert_refused(422, "unknown_dataset", problem.report, datasets="absent")
    assert_refused(422, "incomplete_policy", problem.evaluate, {"new": "none"})
    assert_refused(422, "unknown_action", problem.compare, "cupon", "none")
    raised(ValueError, problem.bounds, datasets=[])


def provoke_agent_errors(agent):
    assert_refused(422, "unknown_observation", agent.episode().act, "old")
    assert_refused(422, "observation_required", agent.episode().act)
    assert_refused(422, "step_past_horizon", agent.decide, "new", step=1)
    assert_refused(409, "decision_conflict", agent.decide, "back", episode=7)
    assert_refused(
        422, "baseline_not_allowed", agent.decide, "new", allowed=["none"], baseline="coupon"
    )
    assert_refused(422, "no_features", agent.odds, "new")
    assert_rejected("unknown_action", agent.decide_batch, {"observation": "new", "allowed": ["x"]})
    assert_rejected("decision_not_found", agent.record, {"episode": "never", "reward": 1})
    assert_rejected("outcome_conflict", agent.record, {"episode": 7, "reward": 0})
    assert_rejected("reward_out_of_range", agent.record, {"episode": "shadow", "reward": 5})
    agent.put(retired=["none"], traffic=0.5)
    assert_refused(422, "baseline_required", agent.decide, "new")
    agent.put(traffic=1)
    assert_refused(422, "all_retired", agent.decide, "new", allowed=["none"])
    agent.delete()
    assert_refused(404, "agent_not_found", agent.get)


def use_features(problem):
    features = {"age": "number", "country": "category"}
    assert problem.put(features=features)["features"] == features
    rows = [row | {"observation": "back"} for row in SCENARIOS["features"].log("people", 0.5)]
    problem.upload([row for row in rows[:90] if row["action"] != "gift"], dataset="people")
    context = {"age": 41, "country": "FR"}
    problem.report(datasets="people", by="country")
    problem.compare("coupon", "none", datasets="people", observations="back", by=["country"])
    problem.segments([{"observation": "back", "features": context}], by="country")
    agent = problem.agent("contextual")
    agent.put(seed=1, datasets=["people"])
    wait_for_fit(agent.unrecorded())
    episode = agent.episode("visit")
    episode.act("back", features=context)
    episode.record(reward=True)
    assert len(agent.odds("back", features=context, allowed=["none", "coupon"])["actions"]) == 2
    assert_refused(422, "unknown_feature", agent.decide, "back", features={"height": 2})
    assert_refused(422, "needs_features", agent.policy)


def use_problem(problem):
    use_uploads(problem)
    use_analyses(problem)
    agent = use_agent(problem)
    provoke_problem_errors(problem)
    provoke_agent_errors(agent)
    use_features(problem)


def use_client(client, name):
    problem = client.problem(name)
    declared = problem.put(**DECLARATION)
    assert declared in client.problems()
    use_problem(problem)
    Path("events").write_text(json.dumps(ROWS))
    sent = []
    problem.upload("events", dataset="rule", media_type="application/json", on_progress=sent.append)
    assert sent[-1] == Path("events").stat().st_size
    problem.delete()
    assert_refused(404, "problem_not_found", problem.get)


def use_library():
    import ctpsrl

    assert (ctpsrl.RefusedError, ctpsrl.RejectedError) == (RefusedError, RejectedError)
    calls = []
    use_problem(Recorder(ctpsrl.Problem("shop", **DECLARATION), calls))

    loaded = ctpsrl.Agent.load("agent.ctpsrl")
    assert (loaded.name, loaded.problem.get()["name"]) == ("live", "shop")
    assert isinstance(loaded.problem, ctpsrl.Problem)
    assert isinstance(loaded.episode(), ctpsrl.Episode)
    calls.append(["Agent.load", loaded.get()])
    assert Recorder(loaded, calls).forget_decisions() >= 3
    raised(RefusedError, loaded.problem.export_logs, "out.csv")
    assert_refused(422, "damaged_snapshot", ctpsrl.Agent.load, "log.csv.gz")
    assert_refused(422, "needs_service", loaded.put, retention=60)

    table = pa.table(VISITS | {"cost": [2, 5], "age": [30, 40], "zip": [1, 2]})
    options = {"columns": {"reward": "cost"}, "dataset": "staff", "goal": "min"}
    with warnings.catch_warnings(record=True, action="always") as issued:
        ctpsrl.Problem.from_logs(table, **options)
    assert any("5" in str(each.message) for each in issued), "the guessed range is not told"
    options |= {"horizon": 1, "reward": {"min": 0, "max": 9}, "features": ["age", "zip:category"]}
    options |= {"returns": {"min": 0, "max": 8}, "available": {"back": ["none", "coupon"]}}
    proposed = ctpsrl.Problem.from_logs(table, "costs", allow_similar_labels=True, **options)
    calls.append(["Problem.from_logs", proposed.get()])

    problem = ctpsrl.Problem(**DECLARATION)
    kept = problem.agent(seed=2)
    assert isinstance(kept, ctpsrl.Agent)
    assert kept.problem is problem
    assert problem.agent().name != kept.name
    problem.agent("named", confidence=0.8)
    assert problem.agent("named").get()["confidence"] == 0.8
    assert {each["name"] for each in problem.agents()} == {kept.name, "named"}
    return {"library": calls}


if __name__ == "__main__":
    arguments = sys.argv[1:]
    print(json.dumps(record_both_clients(use_client, *arguments) if arguments else use_library()))
