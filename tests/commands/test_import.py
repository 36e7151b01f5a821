import gzip
import io
import sys
from pathlib import Path

import pytest

from ctpsrl.ingest import Format
from ctpsrl_client import RefusedError
from tests.ingest.reading import written

HEADER = "observation,action,reward\n"
LOG = HEADER + "new,coupon,1\nnew,none,0\nold,none,1\nnew,coupon,1\n"
ROWS = [dict(zip(HEADER.strip().split(","), x.split(","), strict=True)) for x in LOG.split()[1:]]


def sizes(problem):
    return {each["name"]: each["rows"] for each in problem.datasets()}


def interval(problem, observation, action):
    items = problem.bounds(confidence=0, observations=observation)["items"]
    [reward] = [item["reward"] for item in items if item["action"] == action]
    return pytest.approx((reward["lower"], reward["upper"]))


def assert_absent(problem):
    with pytest.raises(RefusedError, match="no problem"):
        problem.get()


def test_a_problem_is_proposed_shown_and_created(imported, problem):
    said = imported({"Old rule (été).csv": LOG.replace("old,none,1", "old,none,7.5")}).text
    assert "Actions 2: 'coupon', 'none' Horizon 1 Reward between 0 and 7.5" in said
    assert "The reward range is an assumption that the bounds rest on" in said
    assert problem.get()["reward"] == {"min": 0, "max": 7.5}
    assert sizes(problem) == {"Old-rule-ete": 4}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("format", Format)
def test_any_format_under_any_name_counts_once(imported, problem, format, packed):
    content = written(ROWS, format)
    files = {"log.dat.gz": gzip.compress(content) if packed else content}
    assert "stored 4 decisions in the dataset 'log'" in imported(files).text
    assert "already stored" in imported(files).text
    assert sizes(problem) == {"log": 4}
    assert interval(problem, "new", "coupon") == (2 / 3, 1)


def test_columns_are_mapped_joined_and_split_into_datasets(imported, problem):
    log = 'Who;Gerät;Land;Offer;"Net, ""€""";count\na;tab;FR;x;1,5;9\nb;tab;FR;y;0,5;9\n'
    maps = [
        "dataset:who",
        "observation:gerät,land",
        "action:offer",
        'reward:"Net, ""€"""',
        "count:",
    ]
    options = [word for spec in maps for word in ("--map", spec)]
    imported({"log.csv": log.encode("cp1252")}, *options, "--reward-range", -1, 2)
    assert sizes(problem) == {"a": 1, "b": 1}
    assert interval(problem, "tab|FR", "x") == (1.5, 1.5)


def test_a_stated_charset_reaches_the_service(imported, problem):
    imported({"log.csv": LOG.replace("new", "новый").encode("cp1251")}, "--charset", "cp1251")
    assert interval(problem, "новый", "coupon") == (2 / 3, 1)


def test_episodes_set_the_horizon_and_may_end_where_they_stop(imported, problem):
    log = "episode,observation,action,reward\n1,a,x,0\n1,b,x,1\n2,b,x,0\n"
    imported({"log.csv": log}, "--last-row", "terminated")
    [row] = problem.bounds(confidence=0, observations="b")["items"]
    assert problem.get()["horizon"] == 2
    assert row["transitions"]["outcomes"] == [{"next_observation": None, "lower": 1, "upper": 1}]


def test_a_declaration_holds_until_it_is_taken_back(imported, problem):
    imported({"test.csv": LOG}, "--unconfounded")
    said = imported({"more.csv": HEADER + "new,none,0\n"}, "--dataset", "test").text
    assert "'test' is declared unconfounded" in said
    assert interval(problem, "new", "coupon") == (1, 1)
    imported({"test.csv": LOG}, "--confounded")
    assert interval(problem, "new", "coupon") == (0.5, 1)


def test_a_dry_run_changes_nothing(imported, problem):
    assert "would store 4 decisions" in imported({"a.csv": LOG}, "--dry-run").text
    assert_absent(problem)
    imported({"a.csv": LOG})
    other = {"b.csv": HEADER + "new,call,1\n"}
    assert "'call' is not a declared action" in imported(other, "--dry-run", fails=True).text
    assert "New actions: 'call'" in imported(other, "--dry-run", "--add-labels").text
    assert (sizes(problem), problem.get()["actions"]) == ({"a": 4}, ["coupon", "none"])


def test_empty_labels_are_skipped_and_counted_only_on_request(imported, problem):
    files = {"log.csv": LOG + ",none,1\nnew,,0\n"}
    assert "log.csv: Line 6, column 'observation'" in imported(files, fails=True).text
    assert_absent(problem)
    assert "Skipped 2 rows" in imported(files, "--skip-empty-labels").text
    assert sizes(problem) == {"log": 4}


def test_new_labels_are_appended_only_on_request(imported, problem):
    files = {"b.csv": HEADER + "new,call,1\n"}
    imported({"a.csv": LOG})
    said = imported({"c.csv": LOG} | files, fails=True).text
    assert "b.csv: Line 2" in said
    assert "--add-labels" in said
    assert sizes(problem) == {"a": 4, "c": 4}
    imported(files, "--add-labels")
    assert problem.get()["actions"] == ["coupon", "none", "call"]


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"a.csv": LOG, "b.csv": LOG + "new,none,lots\n"}, [], "b.csv: Line 6, column 'reward'"),
        ({"a.csv": LOG}, ["--reward-range", 0, 0.5], "'1' is not between 0 and 0.5"),
        ({"a.csv": LOG}, ["--reward-range", 0, "nan"], "MIN must be below MAX"),
        ({"a.csv": LOG}, ["--reward-values", "0,0,5,1"], "List different numbers"),
        ({"a.csv": LOG}, ["--map", "reward:paid"], "no column 'paid'"),
        ({"a.csv": LOG}, ["--dataset", "a b"], "'a b' cannot be a name"),
        ({"a.csv": LOG}, ["--charset", "klingon"], "not a known charset"),
        ({"\x1b[2J[red].csv": None}, [], r"\x1b[2J[red].csv: No such file"),
        ({"a.csv": HEADER + "vip,x,1\n,x,0\n"}, [], "'vip' or else empty"),
        ({"a.csv": ""}, [], "a.csv: "),
        ({"a.csv.gz": gzip.compress(LOG.encode())[:-9]}, [], "cut short"),
        ({".": None}, [], "no files of data"),
    ],
)
def test_a_refused_import_creates_no_problem(imported, problem, files, options, cause):
    assert cause in imported(files, *options, fails=True).text
    assert_absent(problem)


def test_the_reward_of_a_stored_problem_cannot_be_restated(imported):
    imported({"a.csv": LOG}, "--reward-values", "1,0,2")
    imported({"a.csv": LOG}, "--reward-values", "0,1,2")
    assert "neither can change" in imported({"a.csv": LOG}, "--reward-range", 0, 2, fails=True).text


@pytest.mark.parametrize("twin", ["NEW ONE", "new\xa0one", "new  one.", "\uff4eew o\u200bne"])
def test_labels_that_look_alike_are_kept_apart_only_on_request(imported, problem, twin):
    files = {"a.csv": f"{HEADER}new one,x,1\n{twin},x,0\n"}
    assert "look alike" in imported(files, fails=True).text
    assert_absent(problem)
    imported(files, "--allow-similar-labels")
    imported({"b.csv": LOG}, "--add-labels")
    assert {"new one", twin, "old"} < set(problem.get()["observations"])


def test_a_terminal_is_asked_first(imported, problem, monkeypatch):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Keyboard("n\n"))
    assert "Create it?" in imported({"a.csv": LOG}, fails=True).text
    assert_absent(problem)
    assert "Create it?" not in imported({"a.csv": LOG}, "--yes").text


def test_a_terminal_shows_progress(imported, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Sending [red]a.csv" in imported({"[red]a.csv": LOG}).raw


def test_looking_creates_no_database(ctpsrl):
    Path("a.csv").write_text(LOG)
    ctpsrl("import", "a.csv", "--problem", "p", "--dry-run")
    assert "no database here" in ctpsrl("report", "p", fails=True).text
    assert [file.name for file in Path().iterdir()] == ["a.csv"]


def test_a_later_import_adds_propensities_and_limits(imported, problem):
    log = {"a.csv": "observation,action,reward,pscore\nnew,x,1,0.2\nnew,y,0,0.8\nold,x,0,1\n"}
    assert "--map propensity:pscore" in imported(log).text
    told = imported(
        log, "--map", "propensity:pscore", "--unconfounded", "--available", "old:x"
    ).text
    assert "propensity from 'pscore'" in told
    assert "its propensities are the true probabilities" in told
    assert [each["rows"] for each in problem.uploads()] == [3]

    imported({"b.csv": "observation,action,reward\nnew,x,1\n"}, "--returns", 0, 1)
    assert problem.get()["available"] == {"old": ["x"]}
    assert problem.get()["returns"] == {"min": 0, "max": 1}
    refused = imported({"c.csv": "observation,action,reward\nold,y,1\n"}, fails=True).text
    assert "Line 2, column 'action': 'y' is not available at 'old'" in refused


def test_the_help_keeps_its_sections_and_cuts_nothing_off(ctpsrl, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    told = ctpsrl("import", "--help").text
    assert told.index("The problem:") < told.index("unsubscribed=0..1,min,default=0")
    assert "--allow-similar-labels Keep" in told
