"""A log in many files, and what is said of it besides."""

import json

import pandas as pd
import pytest
import xlsxwriter

from ctpsrl_client import RefusedError
from ctpsrl_client.folders import named_files


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def means(receipt):
    [dataset] = receipt["summary"]["datasets"]
    return {each["action"]: each["mean_reward"] for each in dataset["actions"]}


EXPORT = {
    "action=none/part-0.csv": "observation,reward\nnew,0\nback,1\n",
    'action=coupon/part-"é".csv': "observation,reward\nnew,1\n",
}


def test_a_folder_and_its_files_are_one_log(done, problem, tmp_path):
    folder, sent = write(tmp_path / "export", EXPORT | {"_SUCCESS": ""}), []
    tried = done(problem.upload(folder, dataset="d", dry_run=True))
    assert (means(tried), done(problem.uploads())) == ({"none": 0.5, "coupon": 1}, [])
    receipt = done(problem.upload(folder, dataset="d", on_progress=sent.append))
    assert (receipt["summary"], sent[-1]) == (tried["summary"], len("".join(EXPORT.values())))
    assert done(problem.upload(folder.glob("*/*.csv"), dataset="d"))["duplicate"]
    assert [each["file"] for each in done(problem.uploads())] == ["export"]
    assert means(done(problem.upload(folder / "action=none/part-0.csv", dataset="e"))) == {
        "none": 0.5
    }


def test_hidden_files_stay_on_this_machine(tmp_path):
    folder = write(tmp_path / "export", {"part-0.csv": "", ".env": "", ".git/config": ""})
    assert [name for name, _ in named_files([folder])] == ["export/part-0.csv"]


@pytest.mark.parametrize(
    "sign", ["data/_delta_log/0.json", "data/.hoodie/hoodie.properties", "metadata/1.metadata.json"]
)
def test_files_picked_from_a_versioned_table_are_refused(done, problem, tmp_path, sign):
    folder = write(write(tmp_path, {sign: "{}"}) / "data", EXPORT)
    for log in (folder, list(folder.glob("*/*.csv"))):
        with pytest.raises(RefusedError) as refusal:
            done(problem.upload(log, dataset="d"))
        assert refusal.value.code == "versioned_table"


def test_files_that_a_later_job_removed_are_left_out(done, problem, tmp_path):
    parts = {f"part-{i}.csv": f"observation,action,reward\nnew,none,{i % 2}\n" for i in range(3)}
    folder = write(tmp_path, parts | {"_committed_7": json.dumps({"removed": ["part-0.csv"]})})
    assert done(problem.upload(list(folder.glob("*.csv")), dataset="d"))["rows"] == 2


def test_rewards_may_be_a_table_beside_lines(done, problem):
    shown = [{"episode": each, "observation": "new", "action": "coupon"} for each in range(4)]
    sold = pd.DataFrame({"episode": [2], "reward": [1]})
    receipt = done(problem.upload(shown, dataset="d", rewards=sold, missing_reward=0))
    assert means(receipt) == {"coupon": 0.25}


def test_a_workbooks_sheet_is_chosen(done, problem, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for action in ("none", "coupon"):
            sheet = book.add_worksheet(action)
            sheet.write_row(0, 0, ["observation", "action", "reward"])
            sheet.write_row(1, 0, ["new", action, 1])
    for action in ("none", "coupon"):
        receipt = done(problem.upload(tmp_path / "book.xlsx", dataset="d", sheet=action))
        assert (means(receipt), receipt["warnings"]) == ({action: 1}, [])


def test_a_part_that_a_stream_wrote_twice_counts_once(done, problem, tmp_path):
    parts = {f"part-{k}.csv": f"observation,action,reward\nnew,none,{k}\n" for k in (0, 1)}
    commit = {"_spark_metadata/0": 'v1\n{"path":"file:///export/part-1.csv"}\n'}
    folder = write(tmp_path / "export", parts | commit)
    assert means(done(problem.upload(folder.glob("*.csv"), dataset="d"))) == {"none": 1}
