"""A log in many files gives what the whole file gives, or a message that names the cause."""

import json

import pytest

from ctpsrl.domain import limits
from ctpsrl.ingest import Format
from tests.ingest.formats.packing import COMPRESSIONS, HEADER, read, refusal, top, zipped
from tests.ingest.reading import between, parquet, problem_of, saved, written

FIRST, SECOND = HEADER + "a,x,1\n", HEADER + "b,y,0\n"
BOTH = {("a", "x", 1): 1, ("b", "y", 0): 1}
UUID = "0b9c6a52-1d3e-4f70-8a14-92c5d7e3f601"


@pytest.mark.parametrize("pack", [dict, zipped])
def test_markers_and_empty_shards_are_passed_over(pack):
    markers = [
        *("_SUCCESS", "._SUCCESS.crc", ".part-0.csv.crc", "_metadata", "_common_metadata"),
        *(".DS_Store", "__MACOSX/._part-0.csv", "Thumbs.db", "day_$folder$", "unload_manifest"),
        *(f"{UUID}.csv.metadata", f"{UUID}-manifest.csv", "manifest.json"),
    ]
    shards = {"part-0.csv": FIRST, "part-1.csv": HEADER, "part-2.csv": "", "part-3.csv": "\n"}
    log = read(pack({**dict.fromkeys(markers, b"\0\xff"), **shards, "part-4.csv": SECOND}))
    assert (log.rewards, log.warnings) == (BOTH, [])


def test_a_list_of_files_is_one_log_with_each_file_once(tmp_path):
    folder = saved({"part-0": FIRST, "part-1": SECOND, "_SUCCESS": ""}, tmp_path)
    assert read([*folder.iterdir(), folder / "part-0"]).rewards == BOTH


@pytest.mark.parametrize("name", ["README.md", "_old.csv", ".part-2.inprogress", "_temporary/0/p"])
def test_a_file_that_may_hold_data_is_not_left_out_in_silence(name):
    log = read({"part-0.csv": FIRST, "part-1.csv": SECOND, name: FIRST})
    assert log.rewards == BOTH
    assert [
        warning for warning in log.warnings if "Not read: 1 file" in warning and name in warning
    ]


def test_a_file_given_alone_is_read_whatever_its_name(tmp_path):
    assert read(saved(FIRST, tmp_path / "_manifest")).rows == 1


def test_episodes_span_parts_in_natural_order():
    lines = {2: "a", 10: "b", 100: "c"}
    files = {f"part-{n}.csv": f"episode,{HEADER}e,{seen},x,0\n" for n, seen in lines.items()}
    log = read(files, problem_of(horizon=3))
    assert log.transitions == {("a", "x", "b"): 1, ("b", "x", "c"): 1}


def test_large_parts_of_unlike_layouts_keep_their_order():
    lines = 60_000
    files = {}
    for part in range(4):
        header, line = (
            ("episode,observation", "{},{}") if part % 2 else ("observation,episode", "{1},{0}")
        )
        numbers = range(part * lines + 1, (part + 1) * lines + 1)
        body = "".join(line.format(n // 2, "ab"[n % 2]) + ",x,0\n" for n in numbers)
        files[f"part-{part}.csv"] = f"{header},action,reward\n{body}"
    transitions = read(files, problem_of(horizon=2)).transitions
    assert transitions["a", "x", "b"] == 2 * lines - 1
    assert ("b", "x", "a") not in transitions


@pytest.mark.parametrize("format", Format)
def test_folders_of_partitions_are_columns(format):
    part = written([{"action": "x", "reward": 1}], format)
    files = {f"day=1/observation={value}/data": part for value in ("a%2Fb%3D", "007", "1+1")}
    problem = problem_of(["a/b=", "007", "1+1"])
    expected = {(label, "x", 1): 1 for label in problem.observations}
    assert read(files, problem).rewards == read(zipped(files), problem).rewards == expected


def test_partitions_are_kept_however_their_files_are_named(tmp_path):
    files = {"observation=a/0": "action,reward\nx,1\n", "observation=b/0": "action,reward\ny,0\n"}
    table = saved(files, tmp_path)
    assert read(list(table.glob("*/0"))).rewards == read(list(table.iterdir())).rewards == BOTH
    for one in (table / "observation=a", table / "observation=a/0"):
        assert read(one).rewards == {("a", "x", 1): 1}


def test_the_default_partition_is_empty_and_a_file_overrides_its_folder():
    files = {"reward=__HIVE_DEFAULT_PARTITION__/action=y/0": "Title\nobservation;action\na;x\n"}
    assert read(files).rewards == {("a", "x", "?"): 1}


def test_columns_are_matched_by_name_across_parts():
    other = "Reward;note;Action;Observation\n0;hello;y;b\n"
    assert read({"part-0": FIRST, "part-1": other}).rewards == BOTH
    assert top({"part-0": FIRST, "part-1": other}) == [
        ["observation", "action", "reward", "note"],
        ["a", "x", "1", ""],
        ["b", "y", "0", "hello"],
    ]


def test_no_part_is_cast_to_the_types_of_the_first():
    line = {"observation": ["a"], "action": ["x"]}
    files = {
        "0.parquet": parquet({"episode": [7], **line, "reward": [1]}),
        "1.parquet": parquet({"episode": [7.0], **line, "reward": [0.25]}),
        "2.parquet": parquet({"episode": ["7"], **line, "reward": [None]}),
    }
    log = read(files, problem_of(horizon=3, reward=between(0, 1)))
    assert log.total_reward == 1.25
    assert log.transitions == {("a", "x", "a"): 2}


def test_a_json_part_may_leave_out_a_key_that_is_always_null():
    lines = [{"observation": "a", "action": "x", "reward": 1}, {"observation": "b", "action": "y"}]
    files = {f"part-{n}.json": json.dumps(line) for n, line in enumerate(lines)}
    assert read(files).rewards == {("a", "x", 1): 1, ("b", "y", "?"): 1}


@pytest.mark.parametrize("separator", [",", "|", "\x01"])
@pytest.mark.parametrize("lines", ["a,x,1\nb,y,0\n", "a,x,yes\nb,y,no\n", "a,x,\\N\nb,x,0\n"])
def test_parts_with_no_header_lose_no_line(separator, lines):
    files = dict.fromkeys(["0000_part_00", "0001_part_00"], lines.replace(",", separator))
    assert "it has no header" in refusal(files).detail
    assert top(files)[0] == ["column1", "column2", "column3"]
    by_place = ["observation:column1", "action:column2", "reward:column3"]
    assert read(files, map=by_place).rows == 4


def test_a_header_in_the_first_part_serves_the_others():
    log = read({"log-0": FIRST, "log-1": "b,y,0\n"})
    assert log.rewards == BOTH
    assert log.warnings == [
        "In 'log-1': There is no header, so the columns are taken from 'log-0'."
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("users.csv", "user,age\nann,30\n", "'users.csv' has no column 'observation', which"),
        ("settings.json", '{"threads": 4}', "'settings.json' has no column"),
        ("more.csv", "b,y,0,5\n", "'more.csv' has no header"),
        ("totals.csv", "count," + HEADER + "9,b,y,0\n", "`map=count:`"),
        ("log.csv.gz", COMPRESSIONS[".gz"](FIRST.encode()), "two copies"),
        ("log.parquet", parquet({"action": ["x"]}), "two copies"),
    ],
)
def test_files_that_are_not_one_table_are_refused(name, content, cause):
    refused = refusal({"log.csv": FIRST, name: content})
    assert refused.code == "unrelated_files"
    assert cause in refused.detail


def test_a_whole_file_beside_its_parts_earns_a_warning():
    [warning] = read({"part-0.csv": FIRST, "part-1.csv": FIRST, "all.csv": FIRST}).warnings
    assert "'all.csv', 'part-0.csv'" in warning


@pytest.mark.parametrize(
    ("record", "kind"),
    [
        ("_delta_log/00000000000000000001.json", "Delta Lake"),
        ("metadata/v2.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_versions_is_never_summed(tmp_path, record, kind):
    folder = "data/day=1" if kind == "Iceberg" else "day=1"
    files = {record: "{}", f"{folder}/part-0": FIRST, f"{folder}/part-1": FIRST}
    table = saved(files, tmp_path)
    for log in (table, table / folder, list(table.glob("**/part-*")), zipped(files)):
        assert f"a table of {kind}" in refusal(log).detail


@pytest.mark.parametrize(
    "records",
    [
        {"_committed_2": '{"added": [], "removed": ["part-0-tid-1-c"]}'},
        {"_started_1": "", "_started_2": "", "_committed_2": '{"added": [], "removed": []}'},
        {"_spark_metadata/0": 'v1\n{"path":"s3://logs/part-0-tid-2-c","action":"add"}'},
    ],
)
def test_parts_that_spark_would_not_read_are_left_out(tmp_path, records):
    folder = saved({**records, "part-0-tid-1-c": FIRST, "part-0-tid-2-c": SECOND}, tmp_path)
    for log in (read(folder), read(list(folder.glob("part-*")))):
        assert log.rewards == {("b", "y", 0): 1}
        assert "overwritten: 'part-0-tid-1-c'" in log.warnings[0]


def test_a_bad_value_is_named_with_its_own_part_and_line():
    untidy = "Title\n" + HEADER + 'a,x,1\n  \n"a",x,1,\n'
    files = {"1.csv": untidy, "2.csv": HEADER, "3.csv": SECOND + "\nb,z,0\n", "4": HEADER + "b,z,0"}
    refused = refusal(files)
    assert "Line 4 of '3.csv', column 'action': 'z'" in refused.detail
    [error] = refused.extra["errors"]
    assert (error["file"], error["lines"], error["count"]) == ("3.csv", [4], 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SECOND + "b,y\n", "Line 3 has 2 values"),
        ('{"action": "x"}\n{"action"\n', "Line 2 is not valid JSON"),
        (parquet({"action": ["x"]})[:-9], "The log cannot be read as Parquet"),
        (COMPRESSIONS[".zst"](SECOND.encode())[:-4], "The zstd data is damaged"),
    ],
)
def test_a_broken_part_is_named(content, cause):
    refused = refusal({"part-0": FIRST, "part-1": content, "part-2": FIRST})
    assert refused.detail.startswith(f"In 'part-1': {cause}")
    assert refused.extra["file"] == "part-1"


@pytest.mark.parametrize("files", [{}, {"_SUCCESS": ""}, {"0.csv": HEADER, "1.csv": HEADER}])
def test_an_export_of_nothing_is_empty(files):
    assert refusal(files).code == "empty_log"


def test_a_missing_file_is_named(tmp_path):
    refused = refusal([saved(FIRST, tmp_path / "here.csv"), tmp_path / "gone.csv"])
    assert (refused.code, "'gone.csv'" in refused.detail) == ("unreadable_file", True)


@pytest.mark.parametrize("limit", ["LOG_FILES", "LAYOUT_CHANGES", "PART_COLUMNS"])
def test_parts_past_a_limit_are_refused(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    files = {f"part-{n}": FIRST.replace(",", ",;"[n % 2]) for n in range(4)}
    assert refusal(files).code == "limit_exceeded"


def test_a_log_and_its_rewards_are_each_repaired_or_refused_on_their_own():
    decisions = {
        "0": "episode,observation,action\n1,a,x\n  \n",
        "1": "episode,observation,action\n2,b,y",
    }
    rewards = 'episode,reward,note\n1,1,"\\"x\\""\n2,0,\n'
    assert read(decisions, rewards=rewards).rewards == BOTH
    assert "Line 4 has 1 value" in refusal(decisions, rewards=rewards + "3\n").detail
