"""Which files make which dataset, how a log meets earlier ones, and what is said beforehand."""

import os
import re
import threading
from pathlib import Path

import pytest

from ctpsrl.ingest.importer import plan
from ctpsrl.ingest.uploads import incoming
from tests.behaviour.test_repeated_rows import table
from tests.commands.test_import import HEADER, LOG, assert_absent, interval, sizes

OTHER = HEADER + "old,coupon,0\n"
PARTS = {"calls/part-00000.csv": LOG, "calls/_SUCCESS": "", "calls/part-00001.csv": OTHER}


def kinds(problem):
    return {each["name"]: each["confounded"] for each in problem.datasets()}


def test_the_summary_is_the_one_that_the_docs_show(imported, problem):
    page = (Path(__file__).parents[2] / "docs/how-to/import-logs.md").read_text()
    files = {"orders.csv": "action,amount\ncoupon,20\ncoupon,30\nnone,20\nnone,\n"}
    said = imported(files, "--map", "reward:amount", "--missing-reward", 0, "--dry-run").raw
    assert re.search(r"```text\n(.*?)```", page, re.DOTALL)[1] in said
    assert_absent(problem)


def test_parts_and_their_folder_are_one_upload(imported, problem):
    assert "It is one log in 2 files" in imported(PARTS).text
    assert "already stored" in imported({"calls": None}).text
    assert sizes(problem) == {"calls": 5}
    assert [each["file"] for each in problem.uploads()] == ["calls/part-*"]


def test_a_bad_part_is_named_and_stores_nothing_of_the_others(imported, problem):
    bad = PARTS | {"calls/part-00002.csv": HEADER + "new,none,lots\n"}
    assert "Line 2 of 'part-00002.csv'" in imported(bad, fails=True).text
    assert_absent(problem)
    imported({"a.csv": LOG})
    imported(bad, fails=True)
    assert sizes(problem) == {"a": 4}


def test_an_export_that_has_grown_takes_the_place_of_its_earlier_uploads(imported, problem):
    imported({"calls/part-00000.csv": LOG}, "--unconfounded")
    imported(PARTS, "--unconfounded")
    said = imported(PARTS | {"calls/part-00002.csv": HEADER + "old,none,0\n"}).text
    assert "It replaces upload" in said
    assert "Warning" not in said
    assert (sizes(problem), len(problem.uploads())) == ({"calls": 6}, 1)


@pytest.mark.parametrize("options", [(), ("--dataset", "calls")])
def test_a_rolling_export_counts_each_part_once(imported, problem, options):
    def days(*numbers):
        lines = {n: "action,reward\n" + "none,1\n" * 2**n + "coupon,0\n" * 2**n for n in numbers}
        return {f"calls/day={n}/observation=a%2Fb/part-0.csv": text for n, text in lines.items()}

    imported(days(0, 1, 2), *options)
    said = imported(days(1, 2, 3), *options).text
    assert "Already stored, and counted once: 12 decisions" in said
    assert "Warning" not in said
    imported(days(2, 3, 4), *options)
    assert "already stored" in imported(days(1, 2, 3), *options).text
    assert sizes(problem) == {"calls": 2 * (2**5 - 1)}
    assert problem.get()["observations"] == ["a/b"]


def test_a_rolling_export_that_cuts_episodes_without_steps_is_refused(imported, problem):
    parts = {
        f"calls/part-0000{n}.csv": f"episode,action,reward\n{n},a,0\n{n + 1},a,1\n"
        for n in range(3)
    }
    names = list(parts)
    imported({name: parts[name] for name in names[:2]})
    assert "may repeat rows" in imported({name: parts[name] for name in names[1:]}, fails=True).text
    imported(parts)
    assert sizes(problem) == {"calls": 6}


def test_following_a_warning_reads_the_log_anew_and_counts_it_once(imported, problem):
    files = {"a.csv": LOG + "old,none,\n"}
    assert "--missing-reward 0" in imported(files).text
    imported(files, "--missing-reward", 0)
    assert sizes(problem) == {"a": 5}
    assert interval(problem, "old", "none") == (0.5, 0.5)


def test_lines_that_would_count_twice_are_told_of_beforehand(imported):
    imported({"a.csv": LOG})
    assert "its rows count twice" in imported({"copy.csv": LOG}, "--dry-run").text


def test_a_log_whose_dataset_was_deleted_is_stored_again(imported, problem):
    imported({"a.csv": LOG})
    problem.delete_dataset("a")
    assert "a.csv: stored 4 decisions" in imported({"a.csv": LOG}).text
    assert (sizes(problem), len(problem.uploads())) == ({"a": 4}, 1)


def test_numbered_files_stay_apart_with_a_warning(imported, problem):
    files = {"week1.csv": LOG, "week2.csv": OTHER}
    assert "give --dataset NAME to pool them" in imported(files, "--dry-run").text
    assert "differ only" not in imported(files, "--dataset", "weeks").text
    assert sizes(problem) == {"weeks": 5}


def test_a_name_alone_never_declares_other_lines_randomised(imported, problem):
    imported({"staff/log.csv": LOG})
    said = imported({"ab/log.csv": OTHER}, "--unconfounded", fails=True).text
    assert "Give --dataset NAME for a dataset of its own" in said
    assert (sizes(problem), kinds(problem)) == ({"log": 4}, {"log": True})
    assert "By its name alone it joins the dataset 'log'" in imported({"ab/log.csv": OTHER}).text
    imported({"ab/log.csv": OTHER}, "--unconfounded", fails=True)
    said = imported({"ab/log.csv": OTHER}, "--unconfounded", "--dataset", "log").text
    assert "The 4 other decisions in the dataset 'log' will count as randomised too" in said
    assert kinds(problem) == {"log": False}


def test_a_log_may_be_declared_afterwards_and_its_namesake_is_warned(imported, problem):
    imported({"ab/log.csv": LOG})
    imported({"ab/log.csv": LOG}, "--unconfounded")
    assert kinds(problem) == {"log": False}
    assert "count as randomised" in imported({"staff/log.csv": OTHER}, "--dry-run").text
    imported({"staff/log.csv": OTHER}, "--confounded", fails=True)


def test_namesakes_in_one_command_are_announced(imported):
    said = imported({"staff/log.csv": LOG, "ab/log.csv": OTHER}, "--dry-run").text
    assert "'staff/log.csv', 'ab/log.csv' go into one dataset, 'log'" in said


def test_lower_may_be_better_and_that_cannot_change(imported, problem):
    assert "A lower reward is better" in imported({"a.csv": LOG}, "--minimize").text
    assert problem.get()["goal"] == "min"
    assert "A lower reward is better" in imported({"b.csv": OTHER}).text
    assert "leave --maximize out" in imported({"b.csv": OTHER}, "--maximize", fails=True).text


def test_rewards_from_a_pipe_are_joined_to_one_log_only(imported, problem):
    files = {"shown.csv": "episode,action\n1,a\n2,a\n3,b\n"}
    os.mkfifo("paid")
    writer = threading.Thread(target=Path("paid").write_text, args=("episode,reward\n2,1\n",))
    writer.start()
    imported(files, "--rewards", "paid", "--missing-reward", 0, "--unconfounded")
    writer.join()
    assert [item["reward"]["lower"] for item in problem.bounds(confidence=0)["items"]] == [0.5, 0]
    said = imported(files | {"b.csv": ""}, "--rewards", "shown.csv", fails=True).text
    assert "are separate logs" in said


def test_one_log_of_rewards_serves_the_files_of_one_dataset(imported, problem):
    files = {"jan.csv": "episode,action\n1,a\n2,a\n", "feb.csv": "episode,action\n3,b\n"}
    options = "--rewards", "paid.csv", "--missing-reward", 0, "--dataset", "staff"
    Path("paid.csv").write_text("episode,reward\n2,lots\n")
    assert "paid.csv: In the rewards' log: Line 2" in imported(files, *options, fails=True).text
    Path("paid.csv").write_text("episode,reward\n2,1\n3,1\n")
    imported(files, *options, "--unconfounded")
    assert [item["reward"]["lower"] for item in problem.bounds(confidence=0)["items"]] == [0.5, 1]


def test_a_file_with_no_header_loses_no_line(imported, problem):
    options = ["--header-line", 0, "--map", "action:column1", "--map", "reward:column2"]
    imported({"a.csv": "coupon,yes\nnone,no\n"}, *options)
    assert sizes(problem) == {"a": 2}


@pytest.mark.parametrize("file", ["a.csv", "b.csv"])
def test_a_log_is_read_once(ctpsrl, monkeypatch, file):
    Path("a.csv").write_text(LOG)
    Path("b.csv").write_text(OTHER)
    ctpsrl("import", "a.csv", "--problem", "p")
    calls, read_log = [], plan.read_log
    for module in (plan, incoming):
        monkeypatch.setattr(module, "read_log", lambda *a: calls.append(a) or read_log(*a))
    assert "stored" in ctpsrl("import", file, "--problem", "p").text
    assert len(calls) == 1


def test_features_are_proposed_and_then_appended(imported, problem):
    files = {"a.csv": "action,reward,age,zip,plan\nx,1,30,7,pro\ny,0,,8,basic\n"}
    said = imported(files, "--features", "age").text
    assert "'age' (number, missing on 50% of the rows)" in said
    assert problem.get()["features"] == {"age": "number"}
    said = imported(files, "--features", "AGE,zip:category").text
    assert "New features: 'zip' (category)" in said
    assert "It replaces upload" in said
    assert "already stored" in imported(files).text
    assert [each["features"] for each in problem.uploads()] == [["age", "zip"]]
    assert sizes(problem) == {"a": 2}
    assert "cannot change" in imported(files, "--features", "age:category", fails=True).text
    assert "no column 'plna'" in imported(files, "--features", "plna", fails=True).text
    assert list(problem.get()["features"]) == ["age", "zip"]


def test_rewards_that_a_later_import_leaves_out_are_not_dropped_in_silence(imported, problem):
    Path("early.csv").write_text("episode,reward\n1,1\n")
    Path("late.csv").write_text("episode,reward\n2,1\n")
    files, zero = {"a.csv": "episode,action\n1,x\n2,x\n3,y\n"}, ("--missing-reward", 0)
    imported(files, "--rewards", "early.csv")
    imported(files, "--rewards", "late.csv")
    assert problem.bounds(confidence=0)["items"][0]["reward"]["lower"] == pytest.approx(2 / 3)
    imported(files, "--rewards", "early.csv", *zero, fails=True)
    assert sizes(problem) == {"a": 3}


def test_another_column_of_counts_replaces_nothing(imported, problem):
    files = {"a.csv": "action,web,web_sales,app,app_sales\nx,10,1,20,2\ny,10,3,20,5\n"}
    for each in ("web", "app"):
        imported(files, "--map", f"count:{each}", "--map", f"reward_sum:{each}_sales")
    assert sizes(problem) == {"a": 60}


def test_files_that_each_hold_one_action_earn_a_warning(imported):
    files = {"coupon.csv": HEADER + "new,coupon,1\n", "none.csv": HEADER + "new,none,0\n"}
    assert "split by action" in imported(files, "--dry-run").text
    for remedy in (("--dataset", "offers"), ("--unconfounded",)):
        assert "split by action" not in imported(files, "--dry-run", *remedy).text
    assert "split by action" not in imported(files | {"none.csv": LOG}, "--dry-run").text


def test_a_file_that_has_grown_counts_once(imported, problem):
    log = table(300, ids=None)
    imported({"a.csv": log[:200].to_csv(index=False)}, "--unconfounded")
    grown = {"a.csv": log.to_csv(index=False)}
    for options in (["--dry-run"], []):
        said = imported(grown, *options).text
        assert "Already stored, and counted once: 200 decisions" in said
        assert "Warning" not in said
    assert sizes(problem) == {"a": 300}


def test_a_log_that_may_have_grown_is_refused_until_it_has_an_option(imported, problem):
    imported({"a.csv": LOG})
    grown = {"a.csv": LOG + "old,none,0\n"}
    assert "give --if-exists replace" in imported(grown, fails=True).text
    options = "--if-exists", "replace", "--dataset", "a"
    assert "replace each other" in imported(grown | {"b.csv": OTHER}, *options, fails=True).text
    imported(grown, *options)
    assert sizes(problem) == {"a": 5}
