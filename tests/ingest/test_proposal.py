"""Previews, and problems proposed from logs."""

import pytest

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest import Format, Preview, ReadOptions, parse_mapping, preview, propose_problem
from tests.ingest.reading import Read, between, problem_of, written


@pytest.fixture
def propose(tmp_path):
    def proposed(*texts, map=(), **stated):
        logs = []
        for index, text in enumerate(texts):
            (path := tmp_path / str(index)).write_text(text)
            logs.append((path, ReadOptions(Format.CSV, mapping=parse_mapping(map))))
        problem = propose_problem(logs, **stated)
        assert all(Read(text, problem, map=map).rows for text in texts)
        return problem

    return proposed


def test_labels_come_from_all_files_in_natural_order(propose):
    problem = propose("action,reward\n10,0\n2.0,1\n", "action,reward\n2,\n 007 ,1\n")
    assert problem == problem_of("all", "2 007 10")


def test_a_reward_other_than_0_and_1_is_proposed_as_a_range(propose):
    assert propose("action;reward\nx;1,5\nx;-2\n").reward == between(-2, 1.5)
    assert propose("action,reward\nx,5\n").reward == between(0, 5)
    assert propose("action,reward\nx,5\n", reward=between(0, 9)).reward == between(0, 9)


def test_the_horizon_is_the_longest_episode_unless_stated(propose):
    text = (
        "episode,step,observation,action,reward,next_observation,terminated\n"
        "e,4,a,x,0,b,0\nf,1,a,x,0,gone,1\ne,1,a,x,1,NA,0\n"
    )
    assert propose(text) == problem_of("a b", "x", horizon=4)
    assert propose(text, horizon=2).horizon == 2


def test_joined_columns_make_the_labels(propose):
    text = "device,country,action,reward\npc,fr,x,1\nphone,1.0,x,0\n"
    assert propose(text, map=["observation:device,country"]).observations == ("pc|fr", "phone|1")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("action,reward\n" + "".join(f"{n},1\n" for n in range(1001)), "limit of 1,000 labels"),
        ("action,reward\n" + "x" * 201 + ",1\n", "Line 2, column 'action'"),
        ("action,reward\nx,\n", "No row of the log has a reward"),
        ("action,reward\nx,1e20\n", "Line 2, column 'reward'"),
        ("observation,action,reward,next_observation\na,x,1,a\n", "`horizon=STEPS`"),
        ("episode,step,action,reward\ne,0,x,1\ne,5000,x,1\n", "`horizon=STEPS` with fewer"),
    ],
    ids=lambda value: value[:20],
)
def test_what_makes_no_problem_is_refused(propose, text, cause):
    with pytest.raises(Invalid, match=cause):
        propose(text)


@pytest.mark.parametrize("format", Format)
def test_a_preview_shows_the_first_rows_as_text(tmp_path, format):
    rows = [{"Offer": "007", "paid": 1.5}, {"Offer": "no", "paid": None}, {"Offer": "", "paid": 0}]
    (path := tmp_path / "log").write_bytes(written(rows, format))
    top = preview(path, ReadOptions(format), 2)
    assert (top.columns, top.rows) == (["Offer", "paid"], [["007", "1.5"], ["no", ""]])


def test_a_preview_finds_the_header_without_knowing_its_names(tmp_path):
    text = "Offers, by week;;\n;;\n;offer;paid\n0;café;1,5\n;;\n1;tea;2,5\n2;cut"
    (path := tmp_path / "log").write_bytes(text.encode("cp1252"))
    assert preview(path, ReadOptions()) == Preview(
        ["", "offer", "paid"], [["0", "café", "1,5"], ["1", "tea", "2,5"], ["2", "cut", ""]], 3
    )
