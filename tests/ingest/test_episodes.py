"""What followed each line, and which tables it informs."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctpsrl.inference.counts import Table
from ctpsrl.ingest import Format
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.parser import episode_order
from tests.ingest.reading import Read, errors, exported, problem_of, written

THREE_STEPS = problem_of(actions="x", horizon=3)


def log(header, *lines):
    return f"{header},action,reward\n" + "".join(f"{line},x,1\n" for line in lines)


def follows(header, *lines, **options):
    read = Read(log(header, *lines), THREE_STEPS, **options)
    return {f"{o}>{following}": n for (o, _, following), n in read.transitions.items()}


def test_steps_count_from_any_integer_and_come_in_any_order():
    lines = ["e,-4,b", "f,7,c", "e,-3,c", "e,-5,a", "f,8,a"]
    assert follows("episode,step,observation", *lines) == {"a>b": 1, "b>c": 1, "c>a": 1, "a>?": 1}


def test_without_steps_the_next_line_of_the_episode_follows():
    assert follows("episode,observation", "e,a", "f,c", " e ,b") == {"a>b": 1, "b>?": 1, "c>?": 1}


def test_a_gap_is_unknown_and_position_is_not_a_rank():
    assert follows("episode,step,observation", "e,0,a", "e,2,b") == {"a>?": 1}


def test_terminated_beats_next_observation_which_beats_the_next_step():
    header = "episode,observation,next_observation,terminated"
    assert follows(header, "e,a,c,0", "e,b,undeclared,1") == {"a>c": 1, "b>END": 1}


def test_last_row_ends_an_episode_unless_it_was_truncated():
    lines = ["e,a,0", "f,b,1", "g,c,0", "g,c,0", "g,c,0"]
    found = follows("episode,observation,truncated", *lines, last_row_terminates=True)
    assert found == {"a>END": 1, "b>?": 1, "c>c": 2}


def test_lines_with_no_episode_count_from_the_first_step_of_the_log(tiny_batches):
    lines = ["3,c,a,5"] * 4 + ["2,b,c,3", "1,a,b,2", ",c,b,7"]
    assert follows("step,observation,next_observation,count", *lines) == {
        "a>b": 2,
        "b>c": 3,
        "c>b": 7,
    }


def test_missing_episode_ids_do_not_make_one_episode():
    assert follows("episode,observation", "NA,a", "NA,b", ",c") == {"a>?": 1, "b>?": 1, "c>?": 1}


def test_a_skipped_line_keeps_its_place_in_the_episode():
    text = log("episode,observation", "e,a", "e,", "e,c")
    read = Read(text, THREE_STEPS, skip_empty_labels=True)
    assert (read.rows, read.transitions) == (2, {("a", "x", "?"): 1})
    assert read.warnings[0].startswith("Skipped 1 row with an empty label.")


def test_warnings_count_what_widens_the_bounds_or_looks_wrong():
    text = log("episode,observation,terminated", "e,a,1", *["e,a,0"] * 4, "f,b,0")
    unknown, past, resumed = Read(text, THREE_STEPS).warnings
    assert "next observation is unknown on 1 row" in unknown
    assert "Past the horizon of 3: 2 rows" in past
    assert "goes on after 1 row" in resumed


@pytest.mark.parametrize(("step", "code"), [("0", "repeated_step"), ("", "missing_step")])
def test_a_step_that_leaves_the_order_open_is_refused(step, code):
    text = log("episode,step,observation", "e,0,a", "f,0,a", f"e,{step},b")
    assert errors(text, THREE_STEPS) == [(4, "episode", "e", code)]


@st.composite
def logs(draw):
    """Episodes with and without steps, and loose lines, in two datasets that share ids."""

    def line(**known):
        return known | {
            "observation": draw(st.sampled_from("abc")),
            "action": "x",
            "reward": draw(st.sampled_from([0, 1, None])),
            "next_observation": draw(st.sampled_from([None, None, None, "a"])),
            "terminated": draw(st.integers(0, 5)) == 5,
            "truncated": draw(st.integers(0, 5)) == 5,
        }

    rows = []
    names = st.tuples(st.sampled_from("pq"), st.sampled_from(["e", "f", "g", None]))
    for dataset, episode in draw(st.lists(names, min_size=1, max_size=5, unique=True)):
        has_steps, count = draw(st.booleans()), 1 if episode else draw(st.integers(1, 3))
        for step in sorted(draw(st.sets(st.integers(-1, 4), min_size=1))):
            step = step if has_steps else None
            rows.append(line(dataset=dataset, episode=episode, step=step, count=count))
    return draw(st.permutations(rows)) if draw(st.booleans()) else rows


def transitions_by_the_rules(rows, horizon, last_row_terminates):
    """The documented rules, a line at a time."""
    found = Counter()
    for row in rows:
        position = following = None
        is_last = False
        if row["episode"]:
            mates = [
                r for r in rows if (r["dataset"], r["episode"]) == (row["dataset"], row["episode"])
            ]
            by_step = {n if r["step"] is None else r["step"]: r for n, r in enumerate(mates)}
            [step] = [step for step, mate in by_step.items() if mate is row]
            position, is_last = step - min(by_step), step == max(by_step)
            following = by_step.get(step + 1, {}).get("observation")
        elif row["step"] is not None:
            position = row["step"] - min(r["step"] for r in rows if r["step"] is not None)
        if position is None or position < horizon - 1:
            ended = row["terminated"] or (last_row_terminates and is_last and not row["truncated"])
            outcome = "END" if ended else row["next_observation"] or following or "?"
            found[row["dataset"], row["observation"], outcome] += row["count"]
    return found


def counts_of(reads, table):
    found = Counter()
    for read in reads:
        for dataset in read.parts:
            for (observation, _, outcome), weight in read.table(table, dataset).items():
                found[dataset, observation, outcome] += weight
    return found


@settings(max_examples=120)
@given(logs(), st.integers(1, 5), st.booleans())
def test_any_log_is_counted_by_the_rules(tiny_batches, rows, horizon, last_row):
    problem = problem_of(actions="x", horizon=horizon)
    read = Read(written(rows, Format.CSV), problem, dataset=None, last_row_terminates=last_row)
    expected = transitions_by_the_rules(rows, horizon, last_row) if horizon > 1 else {}
    assert counts_of([read], Table.TRANSITIONS) == expected
    assert counts_of([read], Table.REWARDS).total() == sum(row["count"] for row in rows)


@settings(max_examples=40)
@given(st.lists(st.tuples(logs(), st.booleans()), min_size=1, max_size=3), st.data())
def test_any_export_imports_again_to_the_same_counts(uploads, data):
    reads = [
        Read(written(rows, Format.CSV), THREE_STEPS, dataset=None, last_row_terminates=last_row)
        for rows, last_row in uploads
    ]
    format = data.draw(st.sampled_from(Format))
    only = data.draw(st.sampled_from([None, *reads[0].parts]))
    again = Read(exported(reads, THREE_STEPS, format, only), THREE_STEPS, format, dataset=None)
    for table in (Table.REWARDS, Table.TRANSITIONS):
        before = counts_of(reads, table)
        assert counts_of([again], table) == {
            c: n for c, n in before.items() if only in (None, c[0])
        }


@pytest.mark.parametrize("bucket_bytes", [0, episode_order.BUCKET_BYTES])
def test_long_and_short_episodes_are_sorted_in_memory_or_on_disk(monkeypatch, bucket_bytes):
    monkeypatch.setattr(episode_order, "BUCKET_BYTES", bucket_bytes)
    monkeypatch.setattr(engine, "BATCH_ROWS", 500)
    chance, problem = random.Random(0), problem_of(actions="x", horizon=60)
    lines = [f"{e},{step - 9},{chance.choice('abc')}" for e in range(60) for step in range(e)]
    ordered = Read(log("episode,step,observation", *lines), problem)
    chance.shuffle(lines)
    assert Read(log("episode,step,observation", *lines), problem).transitions == ordered.transitions
