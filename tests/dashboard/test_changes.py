"""Imports and forms: what they store, and that a refusal stores nothing."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.dashboard.visiting import diverse_logs, text_of
from tests.support.calls import ProblemCalls, ok

ROWS = [{"observation": "new", "action": "gift", "reward": reward} for reward in (0, 1)]
CSV = b"observation,action,reward\nnew,gift,0\nnew,gift,1\n"
MAP = ["observation:observation", "action:action", "reward:reward"]
FORM = {"actions": "a\r\n\r\n b \r\n", "horizon": "2", "reward": "values", "values": "0, 0.5 1"}


def parquet():
    pq.write_table(pa.Table.from_pylist(ROWS), file := io.BytesIO())
    return file.getvalue()


def send(site, path, content=CSV, **form):
    query = {"dataset": "d", "map": MAP} | form
    return site.post(path, params=query, files={"log": ("log", content)}, headers={"X-Part": "1"})


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        gzip.compress(CSV, mtime=0),
        json.dumps(ROWS).encode(),
        "\n".join(map(json.dumps, ROWS)).encode(),
        parquet(),
    ],
    ids=["csv", "gzip", "json", "ndjson", "parquet"],
)
def test_each_format_is_previewed_and_counts_once(site, name, content):
    problem = ProblemCalls.declare(site, name)
    assert "action gift gift" in text_of(send(site, f"/problems/{name}/logs/preview", content))
    for told in ("Stored 2 rows", "stored before"):
        location = send(site, f"/problems/{name}/logs", content).headers["location"]
        assert told in text_of(site.get(location))
    assert ok(problem.get("/datasets/d"))["rows"] == 2


def test_a_file_that_the_api_has_had_counts_once(site, name):
    ok(ProblemCalls.declare(site, name).upload_file("d", CSV))
    assert "repeat" in send(site, f"/problems/{name}/logs").headers["location"]


def test_columns_are_joined_ignored_and_split_into_datasets_as_matched(site, name):
    content = b'"a:b,c",land,action,reward,count,by\nx,nl,gift,1,50,p\ny,nl,gift,0,50,q\n'
    columns = ["observation:a:b,c", "observation:land", *MAP[1:], "dataset:by"]
    form = {"map": columns, "named": "count", "reward": "range", "min": 0, "max": 9}
    sent = send(site, "/new/import", content, name=name, **form)
    assert sent.status_code == 201, sent.text
    problem = ProblemCalls(site, f"/v1/problems/{name}")
    assert ok(problem.get())["observations"] == ["x|nl", "y|nl"]
    assert ok(problem.get())["reward"] == {"min": 0, "max": 9}
    assert {d["name"]: d["rows"] for d in problem.everything("/datasets")} == {"p": 1, "q": 1}


@pytest.mark.parametrize(
    ("content", "form", "status", "told"),
    [
        (b"", {}, 422, "The log is empty"),
        (b"PK\x03\x04rest", {}, 422, "is damaged, is cut short"),
        (gzip.compress(CSV, mtime=0)[:-9], {}, 422, "gzip"),
        (CSV, {"map": MAP[1:2]}, 422, "Choose a column for: Observation, Reward."),
        (CSV, {"map": [*MAP, "reward:action"]}, 422, "Only one column can be read as Reward"),
        (CSV, {"dataset": "my logs"}, 422, "The dataset needs a name"),
        (CSV + b"old,gift,1\n", {}, 422, "Add labels that the problem lacks"),
        (CSV + b",gift,1\n", {}, 422, "choose “Skip rows"),
        (CSV + b"old,gift,7\n", {"add_labels": "on"}, 422, "4 reward 7"),
    ],
)
def test_a_refused_file_names_the_cause_and_changes_nothing(
    site, name, content, form, status, told
):
    problem = ProblemCalls.declare(site, name)
    before = ok(problem.get())
    assert told in text_of(send(site, f"/problems/{name}/logs", content, **form), status)
    assert ok(problem.get()) == before
    assert problem.everything("/datasets") == []


def test_labels_are_added_and_empty_ones_skipped_on_request(site, name):
    problem = ProblemCalls.declare(site, name)
    content = CSV + b"old,call,1\n,gift,1\n"
    sent = send(site, f"/problems/{name}/logs", content, add_labels="on", skip_empty="on")
    assert "Stored 3 rows" in text_of(site.get(sent.headers["location"]))
    assert ok(problem.get())["observations"] == ["new", "returning", "old"]
    assert ok(problem.get())["actions"][-1] == "call"


def test_a_refused_first_file_leaves_no_problem(site, name):
    sent = send(site, "/new/import", name=name, reward="values", values="0 2")
    assert "3 reward 1" in text_of(sent, 422)
    assert site.get(f"/v1/problems/{name}").status_code == 404


def test_a_problem_is_typed_in_and_never_extended_by_accident(site, name):
    assert site.post("/new", data=FORM | {"name": name}).status_code == 303
    assert "already" in text_of(site.post("/new", data=FORM | {"name": name, "actions": "c"}), 409)
    assert "already" in text_of(send(site, "/new/import", name=name, **FORM), 409)
    made = ok(site.get(f"/v1/problems/{name}"))
    assert (made["observations"], made["actions"], made["horizon"]) == (["all"], ["a", "b"], 2)
    assert made["reward"] == {"values": [0, 0.5, 1]}


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ({"name": "two words"}, "needs a name"),
        ({"values": "0 0,5"}, "'0,5' is not"),
        ({"values": "0 nan"}, "finite"),
        ({"horizon": "1.5"}, "whole number"),
        ({"actions": "a\na"}, "listed twice"),
        ({"reward": "range", "min": "2", "max": "1"}, "must be above"),
    ],
)
def test_a_refused_form_keeps_what_was_typed(site, name, typed, told):
    form = FORM | {"name": name, "observations": "</textarea>kept"} | typed
    text = text_of(site.post("/new", data=form), 422)
    assert told in text
    assert "</textarea>kept" in text


def test_a_problem_that_is_typed_in_may_seek_lower_rewards(site, name):
    site.post("/new", data=FORM | {"name": name, "goal": "min"})
    assert ok(site.get(f"/v1/problems/{name}"))["goal"] == "min"
    assert "lower is better" in text_of(site.get(f"/problems/{name}/logs"))


def test_declaring_withdrawing_and_deleting(site, name):
    problem, path = diverse_logs(site, name), f"/problems/{name}"
    site.post(f"{path}/datasets/rule", data={"confounded": "no"})
    assert ok(problem.get("/datasets/rule"))["confounded"] is False
    site.post(f"{path}/uploads/{problem.everything('/uploads')[0]['upload']}/withdraw")
    site.post(f"{path}/datasets/rule/delete")
    assert site.post(f"{path}/datasets/rule", data={"confounded": "no"}).status_code == 404
    assert site.post(f"{path}/agents/gone/mode", data={"mode": "safe"}).status_code == 404
    assert [(d["name"], d["rows"]) for d in problem.everything("/datasets")] == [("people", 0)]
    assert "Nothing was deleted" in text_of(site.post(f"{path}/delete", data={"name": "x"}), 422)
    assert site.post(f"{path}/delete", data={"name": name}).status_code == 303
    assert problem.get().status_code == 404


def test_the_logs_page_sets_and_clears_a_gamma(site, name):
    problem = ProblemCalls.declare(site, name)
    ok(problem.put("/datasets/d"), 201)
    for typed, is_taken, held in [("2.5", True, 2.5), ("0.5", False, 2.5), ("", True, None)]:
        form = {"confounded": "yes", "gamma": typed}
        assert site.post(f"/problems/{name}/datasets/d", data=form).is_redirect == is_taken
        assert ok(problem.get("/datasets/d"))["gamma"] == held
        assert ("gamma 2.5" in site.get(f"/problems/{name}/logs").text) == bool(held)


def test_returns_and_available_actions_are_declared_shown_and_taken_back(site, name):
    limits = {"returns_min": "0", "returns_max": "1", "available": "all: b"}
    site.post("/new", data=FORM | limits | {"name": name})
    problem, pages = ProblemCalls(site, f"/v1/problems/{name}"), f"/problems/{name}"
    assert ok(problem.get())["available"] == {"all": ["b"]}
    assert "an episode returns 0 to 1" in text_of(site.get(f"{pages}/logs"))
    assert "all: b</textarea>" in site.get(f"{pages}/logs").text
    send(site, f"{pages}/logs", b"observation,action,reward\nall,b,1\n")
    site.post(f"{pages}/agents", data={"name": "web"})
    for page in ("bounds", "agents/web"):
        html = site.get(f"{pages}/{page}").text
        assert "<bdi>b</bdi>" in html
        assert "<bdi>a</bdi>" not in html

    refused = site.post(f"{pages}/constraints", data=limits | {"returns_max": ""})
    assert "The greatest return must be a number" in text_of(refused, 422)
    site.post(f"{pages}/constraints", data=dict.fromkeys(limits, ""))
    assert (ok(problem.get())["returns"], ok(problem.get())["available"]) == (None, {})
