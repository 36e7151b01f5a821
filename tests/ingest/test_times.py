"""Episodes that are ordered by time, or marked only by flags."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest import Format, ReadOptions, parse_mapping, read_log
from ctpsrl.ingest.columns import meaning_of
from tests.ingest.reading import (
    Read,
    errors,
    exported,
    parquet,
    problem_of,
    proposed,
    refusal,
    written,
)

THREE_STEPS = problem_of(actions="x", horizon=3)
FORWARD = {("a", "x", "b"): 1, ("b", "x", "c"): 1}
BACKWARD = {("c", "x", "b"): 1, ("b", "x", "a"): 1}
MAPPED = ["time:time"]


def newest_first(times, column="time"):
    """One episode that goes from a to c at these times."""
    lines = [f'e,{seen},x,1,"{time}"\n' for seen, time in zip("abc", times, strict=True)]
    return f"episode,observation,action,reward,{column}\n" + "".join(reversed(lines))


def flagged(*lines, header="observation,terminated"):
    return f"{header},action,reward\n" + "".join(f"{line},x,1\n" for line in lines)


TIMESTAMPS = {
    "ISO": ["2023-12-31", "2024-01-02T03:04:05.5", "2024-01-02 03:04:05.75"],
    "offsets": ["2024-01-02T09:00:00+05:30", "2024-01-02T04:00:00Z", "2024-01-01 21:00:00-08"],
    "BigQuery": [f"2024-01-02 03:04:05{end} UTC" for end in ("", ".000001", ".1")],
    "Snowflake": [f"2024-11-03 01:{t}" for t in ("50:00.0 -0700", "10:00.0 -0800", "20:00 -0800")],
    "Athena": [f"2024-01-02 0{t}" for t in ("9:00:00 Asia/Tokyo", "1:00:00", "0:00:00 EST")],
    "Java": [f"2024-01-02T0{4 - n}:00:00+0{6 - 2 * n}:00[Some/Place]" for n in range(3)],
    "nanoseconds": [f"2024-01-02T03:04:05.00000000{n}Z" for n in range(3)],
    "twelve hours": ["2024-01-02 12:30:00 AM", "2024-01-02 11:00:00 AM", "2024-01-02 1:00:00 PM"],
    "US Excel": ["12/31/2023 11:59 PM", "1/2/2024 9:00", "1/2/2024, 1:00:00\u202fPM"],
    "European Excel": ["13.01.2024 10:00", "02.02.2024", "01.03.24 09:00:00"],
    "one month": ["01/02/2024", "01/03/2024", "01/04/2024"],
    "Stata": ["31dec2023 23:00:00", "01feb2024 00:00:00", "01apr2024"],
    "SAS": ["31DEC2023:23:00:00", "01FEB2024:00:00:00", "01APR2024:00:00:00"],
    "words": ["Dec 31, 2023", "February 1, 2024 at 9:00 AM", "Mon, 01 Apr 2024 09:00:00 GMT"],
    "seconds": [999999999, 1700000000.25, "1.7000001E9"],
    "epoch nanoseconds": [1700000000000000001 + n for n in range(3)],
    "mixed units": [1700000000000000, 1700000001000, 1700000002],
}


@pytest.mark.parametrize("spelling", TIMESTAMPS)
def test_timestamps_order_an_episode(spelling):
    read = Read(newest_first(TIMESTAMPS[spelling]), THREE_STEPS)
    assert read.transitions == FORWARD
    assert read.warns("sorted by 'time'", "`map=time:`")
    assert read.log.row_meaning == "one step of an episode, in the order of 'time'"


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ms"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo"), pa.date32()]
)
def test_parquet_times_order_an_episode(kind):
    times = pa.array([datetime(2024, 1, day, tzinfo=UTC) for day in (11, 10, 9)]).cast(kind)
    columns = {"episode": [1] * 3, "observation": list("cba"), "action": ["x"] * 3}
    content = parquet(columns | {"reward": [1] * 3, "at": times})
    read = Read(content, THREE_STEPS, Format.PARQUET, map=["time:at"])
    assert (read.transitions, read.warnings) == (FORWARD, [])


@pytest.mark.parametrize("times", [[-2, "0,5", 10], ["9:00", "09:30:00", "1:00 PM"]])
def test_what_may_be_a_duration_orders_an_episode_only_if_mapped(times):
    unmapped = Read(newest_first(times), THREE_STEPS)
    assert unmapped.transitions == BACKWARD
    assert unmapped.warns("'time' goes back after 2 rows", "`map=time:time`")
    assert Read(newest_first(times), THREE_STEPS, map=MAPPED).transitions == FORWARD


def test_a_column_called_time_stops_nothing_where_it_does_not_matter():
    words = newest_first(["noon", "soon", ""])
    assert Read(words, THREE_STEPS).warnings == []
    assert Read(words, THREE_STEPS).transitions == BACKWARD
    assert Read(newest_first(["1" * 60 + "x", "declined 12", "may"]), THREE_STEPS).warnings == []
    dated = newest_first(TIMESTAMPS["ISO"])
    assert Read(dated, THREE_STEPS, map=["time:"]).transitions == BACKWARD
    assert Read("time,time,action,reward\n?,,x,1\n", problem_of("a")).warnings == []
    stepped = flagged(
        "e,0,a,2024-01-03", "e,1,b,?", "e,2,c,2024-01-01", header="episode,step,observation,time"
    )
    assert Read(stepped, THREE_STEPS).transitions == FORWARD
    assert errors(stepped, THREE_STEPS, map=MAPPED) == [(3, "time", "?", "not_a_time")]


@pytest.mark.parametrize("bad", ["", "2024-13-45", "2024-01-02 03:00:00 CEST"])
def test_a_bad_time_is_refused_if_mapped_and_else_warned_of(bad):
    text = newest_first(["2024-01-01", bad, "2024-01-03"])
    assert errors(text, THREE_STEPS, map=MAPPED) == [(3, "time", bad, "not_a_time")]
    read = Read(text, THREE_STEPS)
    assert read.transitions == BACKWARD
    assert read.warns("does not order the episodes", "`map=time:time`")


def test_the_order_of_day_and_month_is_not_guessed():
    text = newest_first(["01/02/2024", "02/01/2024", "03/03/2024"])
    assert refusal(text, THREE_STEPS, map=MAPPED).code == "ambiguous_time"
    assert Read(text, THREE_STEPS).warns("the day or the month first")
    proof = ',a,x,1,"01/02/2024"\n' * 1200 + ',a,x,1,"01/13/2024"\n'
    assert Read(text + proof, THREE_STEPS).transitions.items() >= FORWARD.items()


def test_a_date_and_a_clock_are_joined():
    lines = ["e,c,2024-01-02,0:10", "e,b,2024-01-01,23:50", "e,a,2024-01-01,9:00"]
    text = flagged(*lines, header="episode,observation,day,clock")
    assert Read(text, THREE_STEPS, map=["time:day,clock"]).transitions == FORWARD
    assert Read(text, THREE_STEPS, map=["time:clock"]).warns("no date", "midnight")


def test_ties_keep_the_order_of_a_log_that_is_in_order_and_are_else_refused():
    lines = ["e,a,2024-01-01", "f,a,2024-01-01", "e,b,2024-01-01", "e,c,2024-01-02"]
    header = "episode,observation,time"
    read = Read(flagged(*lines, header=header), THREE_STEPS)
    assert read.transitions.items() >= FORWARD.items()
    assert read.warns("On 1 row, 'time' is the same")
    assert errors(flagged(*lines[::-1], header=header), THREE_STEPS) == [
        (5, "episode", "e", "tied_time")
    ]


@pytest.mark.parametrize(
    ("column", "spelling"), [("written", "ISO"), ("event_ts", "seconds"), ("when, UTC", "Stata")]
)
def test_an_unmapped_time_that_goes_back_is_named(column, spelling):
    text = newest_first(TIMESTAMPS[spelling], f'"{column}"')
    [warning] = Read(text, THREE_STEPS).warnings
    option = warning.split("`")[1].removeprefix("map=")
    assert Read(text, THREE_STEPS, map=[option]).transitions == FORWARD
    assert Read(newest_first(TIMESTAMPS[spelling][::-1], "written"), THREE_STEPS).warnings == []


def test_gaps_in_steps_are_remarked_and_times_make_no_horizon():
    text = newest_first([0, 10, 20], "step")
    assert proposed(text).horizon == 21
    assert Read(text, THREE_STEPS).warns("more than 1 after 2 rows", "`map=time:step`")
    assert proposed(text, map=["time:step"]).horizon == 3
    assert Read(text, THREE_STEPS, map=["time:step"]).transitions == FORWARD
    with pytest.raises(Invalid, match=r"look like times.*`map=time:step`"):
        proposed(newest_first([1700000000, 1700000047, 1700000094], "step"))
    assert "`map=time:step`" in refusal(newest_first(TIMESTAMPS["ISO"], "step")).detail


def test_flags_alone_split_episodes(tiny_batches):
    lines = ["a,0,0", "b,0,0", "c,1,0", "b,1,0", "c,0,0", "a,0,1", "a,0,0", "c,0,0"]
    text = flagged(*lines, header="observation,terminals,timeouts")
    mapping = ["terminated:terminals", "truncated:timeouts"]
    assert proposed(text, map=mapping) == THREE_STEPS
    read = Read(text, THREE_STEPS, map=mapping)
    found = {f"{o}>{following}" for o, _, following in read.transitions}
    assert found == {"a>b", "b>c", "b>END", "c>a", "a>?", "a>c", "c>?"}
    assert read.warns("cut into 4 episodes", "`map=episode:`")
    again = Read(exported([read], THREE_STEPS, Format.CSV), THREE_STEPS)
    assert again.transitions == read.transitions
    assert Read(text).warns("`map=terminated:terminals`")
    assert Read(text, THREE_STEPS, map=mapping[:1]).warns("`map=truncated:timeouts`")
    assert Read(text, map=mapping).warns("The horizon is 1")


@pytest.mark.parametrize(
    ("header", "lines", "map"),
    [
        ("count", ["5", "5", "5"], []),
        ("next_observation", ["", "", ""], []),
        ("episode_position", ["0", "0", "0"], []),
        ("step", ["0", "0", "1"], []),
        ("session_id", ["1", "2", "1"], []),
        ("note", ["", "", ""], ["episode:"]),
        ("note", ["", "", ""], ["reward:terminated"]),
    ],
)
def test_lines_that_stand_alone_are_not_split_by_flags(header, lines, map):
    lines = [f"{start},{rest}" for start, rest in zip(["a,0", "b,0", "c,1"], lines, strict=True)]
    read = Read(flagged(*lines, header=f"observation,terminated,{header}"), THREE_STEPS, map=map)
    assert {following for _, _, following in read.transitions} == {"?", "END"}
    assert read.warns("`map=episode:session_id`") == (header == "session_id")


def test_flags_that_end_no_run_make_no_episodes():
    assert proposed(flagged("a,0", "b,0")).horizon == proposed(flagged("a,1", "b,1")).horizon == 1


def test_flags_split_each_dataset_on_its_own():
    lines = ["p,a,0", "q,c,0", "p,b,1", "q,a,1"]
    text = flagged(*lines, header="dataset,observation,terminated")
    read = Read(text, THREE_STEPS, dataset=None)
    assert set(read.table(1, "q")) == {("c", "x", "a"), ("a", "x", "END")}


def test_parts_with_no_order_of_their_own_are_warned_of(tmp_path):
    (folder := tmp_path / "log").mkdir()
    for part, lines in enumerate([["e,a", "f,a"], ["e,b"]]):
        (folder / f"part-{part}.csv").write_text(flagged(*lines, header="episode,observation"))
    log = read_log(folder, THREE_STEPS, ReadOptions(dataset="d"), tmp_path)
    assert "`map=time:COLUMN`" in log.warnings[-1]


@settings(max_examples=15)
@given(st.lists(st.text("abc", min_size=2, max_size=4), min_size=2, max_size=4), st.data())
def test_steps_times_and_flags_give_the_same_counts_in_any_order(tiny_batches, episodes, data):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    rows = [
        {"episode": number, "step": step, "observation": seen, "action": "x", "reward": step % 2}
        | {"terminated": step == len(episode) - 1, "time": start + timedelta(number, step)}
        for number, episode in enumerate(episodes)
        for step, seen in enumerate(episode)
    ]
    expected = Read(written(rows, Format.CSV), THREE_STEPS)
    shuffled = written(data.draw(st.permutations(rows)), Format.CSV)
    assert Read(shuffled, THREE_STEPS, map=["step:"]).transitions == expected.transitions
    bare = [{k: v for k, v in row.items() if k not in ("episode", "step")} for row in rows]
    for order in (bare, bare[::-1]):
        assert Read(written(order, Format.CSV), THREE_STEPS).transitions == expected.transitions


def test_a_mapped_time_is_part_of_an_uploads_meaning():
    def meaning(*specs):
        return meaning_of(ReadOptions(Format.CSV, "d", parse_mapping(specs)))

    released = {"dataset": "d", "mapping": {}, "last_row_terminates": False}
    assert meaning() == meaning("step:Step") == released
    assert released != meaning("time:time") != meaning("time:")
