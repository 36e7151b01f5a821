"""Columns, labels, numbers and flags."""

from decimal import Decimal

import pyarrow as pa
import pytest

from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.inference import step_counter
from ctpsrl.inference.counts import Table
from ctpsrl.ingest import Format, parse_mapping
from tests.ingest.reading import Read, between, errors, parquet, problem_of, refusal, written

ONE = problem_of("all")
REVENUE = problem_of("all", reward=between(-10, 2_000_000))


def rewards_file(separator, *rewards):
    return f"action{separator}reward\n" + "".join(f'x{separator}"{r}"\n' for r in rewards)


@pytest.mark.parametrize("format", Format)
def test_every_format_gives_the_same_counts(format):
    rows = [
        {"observation": "007", "action": 1, "reward": 1, "count": 3},
        {"observation": "7", "action": 2.0, "reward": 0.0, "other": "ignored"},
        {"observation": "7", "action": 2.0, "reward": None},
    ]
    read = Read(written(rows, format), problem_of("007 7", "1 2"), format)
    assert read.rewards == {("007", "1", 1): 3, ("7", "2", 0): 1, ("7", "2", "?"): 1}
    assert read.rows == 5
    assert read.warnings == [
        "The count is empty on 2 rows, and taken to be 1.",
        "The reward is unknown on 1 row, which widens the bounds. If an empty reward means 0, "
        "as after a left join, give `missing_reward=0`.",
    ]


def test_parquet_types_are_read_by_their_value():
    columns = {
        "observation": pa.array([True, False]),
        "action": pa.array(["x", "y"]).dictionary_encode(),
        "reward": pa.array([0.1, float("nan")], pa.float32()),
        "count": pa.array([Decimal("2.000"), Decimal("1.000")]),
    }
    read = Read(parquet(columns), problem_of("true false", reward=between(0, 1)), Format.PARQUET)
    assert read.total_reward == pytest.approx(0.2, abs=1e-15)
    assert read.rewards["false", "y", "?"] == 1


def test_a_whole_decimal_matches_a_label_unless_it_is_declared_itself():
    read = Read("action,reward\n1.0,1\n2.0,1\n", problem_of("all", "1 2 2.0"))
    assert read.rewards == {("all", "1", 1): 1, ("all", "2.0", 1): 1}


def test_a_range_keeps_the_mean_and_the_spread():
    read = Read(rewards_file(",", 2, 5), problem_of("all", reward=between(1, 5)))
    assert read.rewards == {("all", "x", 1): 0.75, ("all", "x", 5): 1.25}
    assert list(read.table(Table.SQUARES).values()) == [0.25**2 + 1]


def test_a_late_fraction_is_not_rounded():
    text = "action,reward\n" + "x,0\n" * 250_000 + "x,0.4\n"
    assert Read(text, problem_of("all", reward=between(0, 1))).total_reward == 0.4


@pytest.mark.parametrize(
    ("separator", "rewards", "total"),
    [
        (",", ["1.234"], 1.234),
        (";", ["1,234"], 1.234),
        (";", ["1.234", "0.5"], 1.734),
        (",", ["1,234", "0,5"], 1.734),
        (",", ["1,234.5", "1,000,000"], 1_001_234.5),
        (";", ["1.234,5", "1\xa0000"], 2234.5),
        (",", ["\u22122", "+.5", "TRUE", "no"], -0.5),
    ],
)
def test_numbers_that_can_mean_one_thing_are_read(separator, rewards, total):
    assert Read(rewards_file(separator, *rewards), REVENUE).total_reward == pytest.approx(total)


@pytest.mark.parametrize(
    ("separator", "rewards"),
    [
        (",", ["1,234"]),
        ("\t", ["1,234"]),
        (";", ["1.234"]),
        (";", ["1,234", "0.5"]),
        (";", ["1,234", "1,000,000"]),
        (",", ["1.234", "0,5"]),
    ],
)
def test_a_number_that_could_mean_two_things_is_refused(separator, rewards):
    found = errors(rewards_file(separator, *rewards), REVENUE)
    assert found == [(2, "reward", rewards[0], "ambiguous_number")]


@pytest.mark.parametrize(
    ("column", "value", "code"),
    [
        ("reward", "0.5", "reward_out_of_range"),
        ("reward", "1 EUR", "not_a_number"),
        ("reward", "inf", "not_a_number"),
        ("reward", "1e999", "not_a_number"),
        ("reward", "#DIV/0!", "not_a_number"),
        ("count", "1.000", "ambiguous_number"),
        ("count", "1.5", "not_whole"),
        ("count", "-1", "negative"),
        ("step", "first", "not_whole"),
        ("step", "1e300", "not_whole"),
        ("terminated", "2", "not_a_flag"),
        ("truncated", "maybe", "not_a_flag"),
        ("next_observation", "z", "undeclared_label"),
        ("observation", "A", "undeclared_label"),
        ("observation", "", "empty_label"),
        ("dataset", "\\N", "invalid_dataset"),
        ("episode", "e" * 201, "episode_too_long"),
    ],
)
def test_a_bad_value_is_refused_with_its_line_and_column(column, value, code):
    row = {"dataset": "d", "observation": "a", "action": "x", "reward": 1, column: value}
    found = errors(written([row], Format.CSV), problem_of(horizon=2), dataset=None)
    assert found == [(2, column, value, code)]


def test_a_refusal_lists_each_value_with_its_count_and_first_lines(tiny_batches):
    refused = refusal("Action,reward\nx,1\n" + "z,1\nx,1\n" * 7 + "w,1\n", ONE)
    z, w = refused.extra["errors"]
    assert (z["value"], z["count"], z["lines"]) == ("z", 7, [3, 5, 7, 9, 11])
    assert (w["value"], w["count"], w["lines"]) == ("w", 1, [17])
    assert "Line 3, column 'Action': 'z' is not a declared action (7 lines" in refused.detail


def test_a_refusal_stays_short_when_everything_is_wrong():
    refused = refusal("action,reward\n" + "".join(f"{n}{'z' * 5000},1\n" for n in range(500)), ONE)
    assert len(refused.extra["errors"]) == 100
    assert not refused.extra["complete"]
    assert len(refused.detail) < 1500


@pytest.mark.parametrize("flag", ["TRUE", "true", "1", "1.0", " Yes ", "t"])
def test_flags(flag):
    text = f"action,reward,terminated\nx,1,{flag}\ny,1,FALSE\ny,1,no\ny,1,0\ny,1,\n"
    read = Read(text, problem_of("a", horizon=2))
    assert read.transitions == {("a", "x", "END"): 1, ("a", "y", "?"): 4}


@pytest.mark.parametrize("format", Format)
def test_mapped_and_joined_columns_may_have_any_name(format):
    rows = [{"it's": " phone ", 'a/"b"~*': 1.0, "Offer": "x", "paid, net": 1, "count": "other"}]
    mapping = ['observation:it\'s,"a/""b""~*"', "action:offer", 'reward:"paid, net"', "count:"]
    read = Read(written(rows, format), problem_of("phone|1 pc|1"), format, map=mapping)
    assert read.rewards == {("phone|1", "x", 1): 1}


def test_json_keys_may_differ_in_case_and_order_between_objects():
    text = '{"action": "x", "reward": 1}\n{"Reward": 1, "ACTION": "x"}\n'
    assert Read(text, ONE, Format.NDJSON).rewards == {("all", "x", 1): 2}


@pytest.mark.parametrize(
    ("content", "format"),
    [
        ("action,reward,reward\nx,0,1\n", Format.CSV),
        ('[{"action": "x", "reward": 0, "reward": 1}]', Format.JSON),
        (parquet({"action": ["x"], "Reward": [0], "REWARD": [1]}), Format.PARQUET),
    ],
)
def test_two_columns_for_one_field_are_refused(content, format):
    assert refusal(content, ONE, format).code == "ambiguous_columns"


def test_a_missing_column_is_refused_with_the_columns_that_there_are():
    refused = refusal("Report\nsegment;action;clicked\na;x;1\n")
    assert refused.extra == {
        "missing": ["observation", "reward"],
        "columns": ["segment", "action", "clicked"],
    }


@pytest.mark.parametrize(
    "specs", [["reward"], ["prize:a"], ["reward:a,b"], ["action:a,"], ["step:a", "step:b"]]
)
def test_a_bad_mapping_is_refused(specs):
    with pytest.raises(Invalid, match="The mapping"):
        parse_mapping(specs)


def test_a_column_splits_a_file_into_datasets_unless_one_is_named():
    text = "dataset,action,reward\nrule,x,1\npeople,y,0\nrule,x,1\n"
    read = Read(text, ONE, dataset=None)
    assert {name: part.rows for name, part in read.parts.items()} == {"rule": 2, "people": 1}
    assert read.table(Table.REWARDS, "people") == {("all", "y", 0): 1}
    assert Read(text, ONE, dataset="both").parts["both"].rows == 3
    assert refusal("action,reward\nx,1\n", ONE, dataset=None).code == "missing_dataset"
    assert refusal(text, ONE, map=["dataset:action"]).code == "invalid_mapping"


def test_too_many_datasets_are_over_a_limit():
    text = "dataset,action,reward\n" + "".join(f"d{n},x,1\n" for n in range(101))
    assert isinstance(refusal(text, ONE, dataset=None), OverLimit)


def test_a_count_cannot_go_with_an_episode():
    found = errors("episode,action,reward,count\ne,x,1,2\n,x,1,2\n", ONE)
    assert found == [(2, "count", "2", "count_with_episode")]


def test_a_problem_too_large_for_dense_counts_is_counted_alike(tiny_batches):
    problem = problem_of([f"o{n}" for n in range(10_000)], horizon=2)
    text = "observation,action,reward,next_observation\n" + "o9999,y,1,o9998\no0,x,0,\n" * 30
    assert Read(text, problem).transitions == {("o9999", "y", "o9998"): 30, ("o0", "x", "?"): 30}


def test_cells_that_are_summed_in_several_rounds_are_all_counted(monkeypatch):
    monkeypatch.setattr(step_counter, "_MIN_ROWS_TO_SORT", 2**8)
    labels = [f"o{n}" for n in range(1500)]
    lines = "".join(f"{label},x,1,{label}\n" for label in labels * 2)
    read = Read(
        "observation,action,reward,next_observation\n" + lines, problem_of(labels, horizon=2)
    )
    assert read.transitions == {(label, "x", label): 2 for label in labels}
