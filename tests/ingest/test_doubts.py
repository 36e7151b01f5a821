"""Names and labels that may mean something else than they were read as."""

import re
from dataclasses import replace

import pytest

from ctpsrl.domain.problem import NAME_PATTERN
from ctpsrl.ingest import ReadOptions, extend_problem
from tests.ingest.reading import Read, between, errors, problem_of, proposed, refusal

ONE = problem_of("all")


@pytest.mark.parametrize(
    ("column", "goal", "option"),
    [
        ("cost", "max", "`goal=min`"),
        ("p95LatencyMs", "max", "`goal=min`"),
        ("Is Churned", "max", "`goal=min`"),
        ("net_cost", "max", "`goal=min`"),
        ("revenue", "min", "`goal=max`"),
        ("cost", "min", None),
        ("cost_per_click", "min", None),
        ("cost_saved", "max", None),
        ("costume_sold", "max", None),
    ],
)
def test_a_reward_named_against_the_goal_is_warned_of(column, goal, option):
    text, mapping = f"action,{column}\nx,1\ny,0\n", [f"reward:{column}"]
    problem = proposed(text, map=mapping, stated={"goal": goal})
    assert problem == replace(ONE, goal=goal)
    found = [re.search("`.*`", warning)[0] for warning in Read(text, problem, map=mapping).warnings]
    assert found == [option] * bool(option)


@pytest.mark.parametrize("missing", ["NA", "NULL", r"\N", "nan", "(not set)"])
def test_a_missing_value_does_not_become_a_label_in_silence(missing):
    text = f"action,reward\nnone,1\n{missing},0\nNone,0\n"
    assert Read(text, proposed(text)).warns("Read as an action, on 1 row", "`empty_labels=skip`")
    problem = proposed(text, skip_empty_labels=True)
    assert problem.actions == ("None", "none")
    assert "missing value, give `empty_labels=skip`" in refusal(text, problem).detail
    assert Read(text, problem, skip_empty_labels=True).warns("Skipped 1 row", repr(missing))


def test_na_stays_a_label_among_regions_or_if_declared(tmp_path):
    text = "observation,action,reward\nNA,x,1\nEMEA,x,0\n"
    problem = proposed(text, skip_empty_labels=True)
    assert problem.observations == ("EMEA", "NA")
    assert Read(text, problem).warnings == []
    (path := tmp_path / "log").write_text("observation,action,reward\nNA,z,1\n")
    options = ReadOptions(skip_empty_labels=True)
    longer = extend_problem(problem_of("NA FR"), [(path, options)])
    assert Read(path.read_text(), longer, skip_empty_labels=True).rewards == {("NA", "z", 1): 1}


@pytest.mark.parametrize("missing", ["nan", "None", "null", "(not set)"])
def test_missing_ids_make_no_episode(missing):
    assert proposed("episode,action,reward\n" + f"{missing},x,1\n" * 3).horizon == 1


def test_skipped_lines_shape_nothing():
    text = (
        "dataset,step,observation,action,reward,count\n"
        "d,0,a,x,2,1\nd,1,b,y,5,1\nd,0,,z,-9,1\n,Sum,Total,,=SUM(E2:E4),3\n,40,Total,,7,3\n"
    )
    problem = proposed(text, skip_empty_labels=True)
    assert problem == problem_of("a b", horizon=2, reward=between(2, 5))
    read = Read(text, problem, dataset=None, skip_empty_labels=True)
    assert (read.rows, list(read.parts)) == (2, ["d"])
    assert {code for *_, code in errors(text, problem, dataset=None)} == {"empty_label"}


def test_an_observation_that_is_always_empty_skips_nothing():
    assert proposed("observation,action,reward\n,x,1\n,y,0\n", skip_empty_labels=True) == ONE


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Grand Total,9", True),
        ("合計,21", True),
        ("All,21", True),
        ("All,9", False),
        ("z,9", False),
    ],
)
def test_a_row_of_totals_that_is_not_skipped_is_noticed(last, is_total):
    text = "action,reward\nx,1\nx,2\nx,3\ny,4\ny,5\ny,6\n" + last
    assert Read(text, proposed(text)).warns("looks like a row of totals") == is_total


def test_any_label_names_a_dataset_and_no_two_the_same_one():
    labels = ["regular+aide", "regular aide", "regular-aide", "обычный", "малый", "é" * 100]
    text = "dataset,action,reward\n" + "".join(f"{label},x,1\n" for label in labels)
    read = Read(text, ONE, dataset=None)
    names = list(read.parts)
    assert len(names) == len(labels)
    assert all(re.fullmatch(NAME_PATTERN, name) for name in names)
    assert names[0].startswith("regular-aide-")
    assert read.warns("'regular+aide' is stored as", names[0])
    alone = Read("dataset,action,reward\nregular aide,x,1\n", ONE, dataset=None)
    assert list(alone.parts) == names[1:2]


def test_a_joined_label_is_shown_as_it_is_declared():
    refused = refusal("a,b,action,reward\npc,fr,x,1\npc,,x,1\n", map=["observation:a,b"])
    assert [error["value"] for error in refused.extra["errors"]] == ["pc|fr", "pc|"]
    assert "x1f" not in refused.detail


def test_a_missing_column_is_looked_for_among_nested_ones():
    text = "action,properties.reward\nx,1\n"
    assert "`map=reward:properties.reward`" in refusal(text, ONE).detail
