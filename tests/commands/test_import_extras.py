import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import xlsxwriter
from minari.data_collector import EpisodeBuffer

HEADER = ["Observation", "Action", "Reward"]


def workbook(**sheets):
    with xlsxwriter.Workbook("log.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return {"log.xlsx": None}


def test_the_sheet_with_a_log_is_read_by_its_values(imported, problem):
    rows = [["Offers"], [], HEADER, ["007", 1, 1.234], ["é, ja", 2, True], ["007", 1, 1000.5]]
    imported(workbook(notes=[["About this file"]], calls=rows))
    declared = problem.get()
    assert (declared["observations"], declared["actions"]) == (["007", "é, ja"], ["1", "2"])
    [first, _] = problem.bounds(confidence=0, observations="007")["items"]
    assert first["reward"]["lower"] == pytest.approx((1.234 + 1000.5) / 2)


def test_two_logs_in_a_workbook_need_a_choice(imported, problem):
    files = workbook(may=[HEADER, ["a", "x", 1]], june=[HEADER, ["b", "x", 1]])
    assert "'may', 'june' each hold a log" in imported(files, fails=True).text
    assert "no sheet 'july'" in imported(files, "--sheet", "july", fails=True).text
    imported(files, "--sheet", "june")
    assert problem.get()["observations"] == ["b"]


def test_a_bad_cell_is_named_by_its_row(imported):
    files = workbook(calls=[[], [], HEADER, ["two\nlines", "x", 1], ["a", "x", "lots"]])
    assert "Line 5, column 'Reward': 'lots'" in imported(files, fails=True).text


def test_a_damaged_workbook_is_refused(imported):
    assert "damaged" in imported({"log.xlsx": b"PK\x03\x04 and no more"}, fails=True).text


@pytest.fixture
def minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def create(space, observations):
        episode = EpisodeBuffer(
            observations=observations,
            actions=[1, 0],
            rewards=np.array([0, 0.1], np.float32),
            terminations=[False, True],
            truncations=[False, False],
        )
        actions = gymnasium.spaces.Discrete(2)
        minari.create_dataset_from_buffers(
            "walk-v0", [episode] * 3, observation_space=space, action_space=actions
        )
        return {"walk-v0": None}

    return create


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_keeps_its_episodes(imported, problem, minari_folder):
    files = minari_folder(gymnasium.spaces.Discrete(4), [0, 2, 3])
    assert "stored 6 decisions in the dataset 'walk-v0'" in imported(files).text
    assert "already stored" in imported(files).text
    [value, _] = problem.evaluate({0: 1, 2: 0}, confidence=0)["items"]
    assert value == {"observation": "0", "lower": pytest.approx(0.1), "upper": pytest.approx(0.1)}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_missing_extra_is_named(imported, minari_folder, monkeypatch):
    files = minari_folder(gymnasium.spaces.Discrete(4), [0, 2, 3])
    monkeypatch.setitem(sys.modules, "minari", None)
    assert 'pip install ".[minari]"' in imported(files, fails=True).text


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_continuous_observations_are_refused(imported, minari_folder):
    files = minari_folder(gymnasium.spaces.Box(0, 1, (1,)), np.zeros((3, 1), np.float32))
    assert "observations are continuous" in imported(files, fails=True).text


def test_a_gamma_is_declared_kept_and_lifted(imported, reported, problem):
    log = {"staff.csv": "action,reward\na,1\nb,0\n"}
    for options in (["--gamma", "0.5"], ["--gamma", "1,5"], ["--gamma", "2", "--unconfounded"]):
        assert "--gamma" in imported(log, "--yes", *options, fails=True).text
    assert "with a gamma of 2" in imported(log, "--yes", "--gamma", "2").text
    assert "with a gamma of 2" in imported(log, "--yes").text
    assert '"gamma": 3.0' in reported("--gamma", "3", "--json").text
    other = {"later/staff.csv": "action,reward\na,0\nb,0\n"}
    assert (
        "by its name alone" in imported(other, "--yes", "--gamma", "1.1", fails=True).text.lower()
    )
    assert [each["gamma"] for each in problem.datasets()] == [2]
    imported(log, "--yes", "--gamma", "none")
    assert [each["gamma"] for each in problem.datasets()] == [None]


def test_partitions_that_are_features_are_imported_once_each(ctpsrl, service_url, name, problem):
    def import_with(plan):
        (part := Path(f"export/plan={plan}/part-0.csv")).parent.mkdir(parents=True, exist_ok=True)
        part.write_text("action,reward\na,1\nb,0\n")
        ctpsrl("import", "export", "--problem", name, "--url", service_url, "--features", "plan")
        return [each["rows"] for each in problem.datasets()]

    assert [import_with(plan) for plan in ("pro", "pro", "basic", "basic")] == [[2], [2], [4], [4]]
