"""Which files make which log and dataset."""

import re
from pathlib import Path

import pytest

from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.ingest.importer.file_groups import group_files, grouping_warnings
from ctpsrl.ingest.importer.names import dataset_name

UUID = "3f2a9c1e-7b44-4d0a-9e51-0c6d8a2b7f13"


def grouped(*names):
    return group_files([Path(name) for name in names])


@pytest.mark.parametrize(
    ("pattern", "dataset"),
    [
        (f"part-0000#-{UUID}-c000.snappy.parquet", "offers"),
        ("part-r-0000#", "offers"),
        ("part-#.csv", "offers"),
        ("part.#.parquet", "offers"),
        ("run-1700000000000-part-r-0000#", "offers"),
        ("calls-00000000000#.csv.gz", "calls"),
        ("00000000000#.json", "offers"),
        ("calls-0000#-of-00002.jsonl", "calls"),
        ("data_0_#_0.csv.gz", "offers"),
        ("calls_0_0_#.snappy.parquet", "calls"),
        ("calls_000#_part_00.gz", "calls"),
        ("calls_part#.csv", "calls"),
        ("calls Part # of 2.xlsx", "calls"),
        ("00000#_0", "offers"),
        ("20240101_120000_00012_ab3de_bucket-0000#", "offers"),
        (f"0000#-4-{UUID}-00001.parquet", "offers"),
        (f"day=#/{UUID.replace('-', '')}-0.parquet", "offers"),
        ("year=2024/day=#/data_#.parquet", "offers"),
    ],
)
def test_the_parts_of_an_export_are_one_log(pattern, dataset):
    parts = [f"offers.csv/{pattern.replace('#', digit)}" for digit in "10"]
    [log] = grouped("offers.csv/_SUCCESS", *parts, "offers.csv/.part-0.crc")
    assert (log.paths, log.dataset) == (tuple(map(Path, sorted(parts))), dataset)
    assert grouped(parts[0])[0].dataset == dataset


@pytest.mark.parametrize(
    ("names", "is_doubtful"),
    [
        (["a.csv", "b.csv"], False),
        (["staff/part-0.csv", "rule/part-0.csv"], False),
        (["staff-000000000000.csv", "rule-000000000000.csv"], False),
        (["day=1/staff.csv", "day=1/rule.csv"], False),
        (["counterpart-1.csv", "counterpart-2.csv"], True),
        (["log_2024_01_05.csv", "log_2024_02_05.csv"], True),
        (["log-202401011200.csv", "log-202402011200.csv"], True),
        (["rule1.csv", "rule20.csv"], True),
        (["log_jan.csv", "log_February.csv"], True),
        (["export.csv", "export (1).csv"], True),
        (["xaa", "xab"], True),
        (["market.csv", "ket.csv"], False),
    ],
)
def test_other_files_stay_apart_with_a_warning_if_only_digits_differ(names, is_doubtful):
    logs = grouped(*names)
    assert len({log.dataset for log in logs}) == 2
    assert (
        any("differ only in digits" in warning for warning in grouping_warnings(logs))
        == is_doubtful
    )


def test_a_file_that_is_named_like_a_marker_is_passed_over_only_beside_parts():
    assert [log.name for log in grouped("a.csv", "manifest.json")] == ["a.csv", "manifest.json"]


def test_names_in_any_script_make_different_datasets():
    stems = [
        "клиенты",
        "правило",
        "日志-2024",
        "记录-2024",
        "事实",
        "实施",
        "שלום",
        "🙂",
        "--",
        "…",
    ]
    names = [dataset_name(stem) for stem in stems]
    assert len(set(names)) == len(stems)
    assert all(re.fullmatch(NAME_PATTERN, name) for name in [*names, dataset_name("日" * 99)])
    assert names[0] == "klienty"
