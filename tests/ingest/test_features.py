"""Feature columns: how they are read, stored, exported and doubted."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from ctpsrl.domain.declaration import RESERVED_COLUMNS, with_features
from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest import Field, Format
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.parser import episode_order
from ctpsrl.ingest.parser.identities import categories_of, category_of
from ctpsrl.ingest.stored import chunks
from tests.ingest.reading import Read, errors, exported, problem_of, refusal, written

HEADER = "action,reward,age,plan\n"


def having(features=None, **others):
    return with_features(
        problem_of("all", **others), features or {"age": "number", "plan": "category"}
    )


def features_of(read, problem=None):
    features = (problem or read.problem).features
    table = pa.concat_tables(chunks.decode(data, features) for _, data in read.chunks)
    return {name: table[f"feature_{i}"].to_pylist() for i, (name, _) in enumerate(features)}


def table_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return ",".join(columns) + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("format", Format)
def test_each_format_gives_the_same_features(format):
    rows = [
        {"action": "x", "reward": 1, " AGE": 41.125, "Plan": "pro"},
        {"action": "y", "reward": 0, " AGE": None, "Plan": None},
    ]
    read = Read(written(rows, format), having(), format)
    assert features_of(read) == {"age": [41.125, None], "plan": ["pro", None]}
    assert read.warnings == []


@pytest.mark.parametrize("format", [Format.NDJSON, Format.PARQUET])
def test_features_may_be_nested(format):
    line = {"action": "x", "reward": 1}
    rows = [line | {"age": 1, "user": {"city": "Oslo"}}] * 120
    rows.append(line | {"features": {"age": 2, "plan": "rare"}})
    problem = having({"age": "number", "plan": "category", "user.city": "category"})
    found = features_of(Read(written(rows, format), problem, format))
    assert {name: each[-2:] for name, each in found.items()} == {
        "age": [1, 2],
        "plan": [None, "rare"],
        "user.city": ["Oslo", None],
    }


def test_partitions_are_features_and_a_part_may_lack_one():
    read = Read(
        {"plan=a/0.csv": "action,reward,age\nx,1,3\n", "plan=b/0.csv": "action,reward\ny,0\n"},
        having(),
    )
    assert features_of(read) == {"age": [3, None], "plan": ["a", "b"]}
    assert read.warns("'age' has no column in 'plan=b/0.csv'")


def test_a_log_without_a_features_column_is_stored_with_a_warning():
    read = Read("action,reward,plan\nx,1,pro\n", having())
    assert features_of(read) == {"age": [None], "plan": ["pro"]}
    assert read.warns("no column for the feature 'age'")


def test_numbers_are_read_as_rewards_are():
    log = "action;reward;age\n" + "".join(f"x;1;{n}\n" for n in ("1,5", "NA", "1.234,5", "5%"))
    assert features_of(Read(log, having()))["age"] == [1.5, None, 1234.5, 0.05]


@pytest.mark.parametrize("bad", ["old", "inf", "-Infinity", "1e999", "0x10"])
def test_what_is_no_finite_number_is_refused_with_its_line(bad):
    assert errors(f"{HEADER}x,1,3,a\nx,1,{bad},a\n", having()) == [(3, "age", bad, "not_a_number")]


def test_a_point_that_may_mark_thousands_is_settled_by_the_whole_column(monkeypatch):
    log = "action;reward;age\nx;1;1.234\n"
    assert errors(log, having()) == [(2, "age", "1.234", "ambiguous_number")]
    assert features_of(Read(log + "x;1;2.5\n", having()))["age"] == [1.234, 2.5]
    monkeypatch.setattr(engine, "BATCH_ROWS", 1)
    late_comma = f'{HEADER}x,1,7,a\nx,1,1.234,a\nx,1,"2,5",a\n'
    assert errors(late_comma, having()) == [(3, "age", "1.234", "ambiguous_number")]


def test_a_skipped_line_is_not_held_against_the_log():
    read = Read(f"{HEADER}x,1,3,a\n,1,Total,a\n", having(), skip_empty_labels=True)
    assert features_of(read)["age"] == [3]


@pytest.mark.parametrize(
    ("category", "cells", "live"),
    [
        ("1", ["1", "1.0", " 1.00"], [1, 1.0, "1"]),
        ("true", ["true", "True", "TRUE"], [True]),
        ("2.5", ["2.5"], [2.5]),
        ("0", ["0", "-0.0"], [0, -0.0]),
        ("007", ["007"], ["007"]),
        ("é", ["e\u0301"], ["é"]),
        ("NA", ["NA"], ["NA"]),
        ("-3", ["-3", "'-3"], [-3]),
        (None, ["", " ", "NULL", "nan", "\\N"], [None, float("nan"), ""]),
    ],
)
def test_a_cell_and_a_live_value_are_the_same_category(category, cells, live):
    assert set(categories_of(pa.array(cells)).to_pylist()) == {category}
    assert set(map(category_of, live)) == {category}


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("a" * 201, "category_too_long"),
        *((cell, "unprintable_category") for cell in ("DE\0", "\x1b[32mDE", '"a\nb"', "a\u2028b")),
    ],
)
def test_what_a_decision_could_not_send_is_no_category(cell, fault):
    [(line, column, _, code)] = errors(f"{HEADER}x,1,3,{cell}\n", having())
    assert (line, column, code) == (2, "plan", fault)


@pytest.mark.parametrize("bucket_bytes", [1, 2**26])
def test_features_stay_with_their_lines_through_a_sort_and_a_join(monkeypatch, bucket_bytes):
    monkeypatch.setattr(episode_order, "BUCKET_BYTES", bucket_bytes)
    log = "episode,step,action,age,plan\n1,1,x,11,b\n2,0,y,20,\n1,0,x,10,a\n"
    read = Read(log, having(), rewards="episode,step,reward\n1,0,1\n1,1,0\n2,0,0\n")
    table = pa.concat_tables(chunks.decode(data, read.problem.features) for _, data in read.chunks)
    lines = table.select(["feature_0", "feature_1", "reward"]).sort_by("feature_0").to_pydict()
    assert list(lines.values()) == [[10, 11, 20], ["a", "b", None], [1, 0, 0]]


@pytest.mark.parametrize("format", Format)
def test_an_export_imports_again_to_the_same_features(format):
    earlier = Read("action,reward,@size\nx,1,0.1\n", having({"@size": "number"}))
    problem = having({"@size": "number", "a.b": "category"})
    later = Read("action,reward_sum,count,@size,a.b\nx,1,4,1.234,=1+1\ny,0,2,-1e300,007\n", problem)
    content = exported([earlier, later], problem, format)
    again = Read(content, problem, format, dataset=None)
    assert features_of(again) == {"@size": [0.1, 1.234, -1e300], "a.b": [None, "=1+1", "007"]}
    assert again.rows == 7
    if format == Format.CSV:
        assert b",'@size," in content
        assert b'"\'=1+1"' in content


def test_wide_lines_come_in_short_batches_and_small_chunks(monkeypatch):
    monkeypatch.setattr(engine, "_BATCH_FEATURE_VALUES", 6_000)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 40_000)
    numbers = np.random.default_rng(0).random((60, 250))
    columns = {f"f{i}": each.tolist() for i, each in enumerate(numbers)}
    log = table_of(action=["x"] * 250, reward=[1] * 250, **columns)
    read = Read(log, having(dict.fromkeys(columns, "number")))
    assert features_of(read) == columns
    assert max(len(data) for _, data in read.chunks) <= 40_000


@pytest.mark.parametrize(
    "names", [["Reward"], ["next observation"], ["upload"], ["features.a"], ["a b", "A-B"], [" "]]
)
def test_a_name_that_a_log_could_not_hold_is_refused(names):
    with pytest.raises(Invalid, match="A feature cannot be called"):
        having(dict.fromkeys(names, "number"))


def test_only_some_fields_can_share_a_name_with_a_feature():
    shared = {"unit", "reward_episode", "reward_time", "cluster", "too_recent", "candidate"}
    assert set(Field) - RESERVED_COLUMNS == shared


def test_the_reward_is_no_feature():
    found = refusal("action,age\nx,1\n", having(), map=["reward:age"])
    assert "both the reward and a feature" in found.detail


def doubts(rewards, kind="number", **column):
    log = table_of(action=["x"] * len(rewards), reward=rewards, **column)
    declared = replace(having().reward, values=(0.0, 1e9), is_range=True)
    return " ".join(Read(log, having(dict.fromkeys(column, kind), reward=declared)).warnings)


def test_what_follows_the_action_is_doubted():
    rng = np.random.default_rng(1)
    visit = (rng.random(4000) < 0.15).astype(int)
    bought = visit * (rng.random(4000) < 0.2)
    amount = rng.lognormal(3, 2, 4000).round(2)
    for rewards, column in [
        (bought, visit),
        (visit, bought),
        (bought, bought * amount),
        (amount, amount * 0.2),
    ]:
        assert "recorded after the action" in doubts(rewards, later=column)


def test_ordinary_features_are_not_doubted():
    rng = np.random.default_rng(2)
    for lines in (60, 400, 4000):
        score = rng.normal(size=lines)
        rewards = (rng.random(lines) < 1 / (1 + np.exp(1 - 2 * score))).astype(int)
        income, revenue = rng.integers(10**4, 10**7, lines), rng.integers(10**9, 2 * 10**9, lines)
        assert doubts(rewards, score=score, income=income, revenue=revenue) == ""
        assert doubts(rewards, "category", city=rng.integers(0, 30, lines)) == ""


def test_ids_and_timestamps_are_doubted():
    rewards, numbers = [0, 1] * 50, np.random.default_rng(3).permutation(100)
    assert "like an id" in doubts(rewards, row=numbers)
    assert "like an id" in doubts(rewards, userId=numbers * 977)
    assert "like an id" in doubts(rewards, "category", who=[f"u{n}" for n in numbers])
    assert "timestamp" in doubts(rewards, sent_at=1_700_000_000 + numbers // 9)
    assert "timestamp" in doubts(rewards, "category", d=[f"2024-01-1{n % 9}" for n in numbers])
    assert "category 'NA'" in doubts(rewards, "category", plan=["NA"] * 50 + ["pro"] * 50)
