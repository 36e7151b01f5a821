"""Stored chunks, and the files made from them."""

import csv
import io
import json
import random
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctpsrl.ingest import Format, StoredChunk, convert_ndjson, export_lines
from ctpsrl.ingest.stored.chunks import CHUNK_BYTES
from tests.ingest.reading import Read, between, exported, parquet, problem_of, written

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\uff1d1"]


def csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_the_first_stored_format_still_opens(tmp_path):
    """Written here by hand, so that a change to the writer cannot hide a change to the format."""
    labels = {"observation": pa.array([1], pa.int32()), "action": pa.array([0], pa.int32())}
    full = labels | {
        "episode": ["e"],
        "step": [7],
        "episode_position": [2],
        "reward": [0.5],
        "next_observation": pa.array([2], pa.int32()),
        "terminated": [True],
        "truncated": [True],
        "count": [3],
    }
    chunks = [StoredChunk(1, "d", parquet(full)), StoredChunk(2, "d", parquet(labels))]
    path = export_lines(chunks, problem_of(), Format.CSV, tmp_path)
    assert path.read_text().replace('"', "").splitlines() == [
        "upload,dataset,episode,step,episode_position,observation,action,reward,"
        "next_observation,terminated,truncated,count",
        "1,d,e,7,2,b,x,0.5,c,true,true,3",
        "2,d,,,,b,x,,,false,false,1",
    ]


def test_an_export_keeps_ids_steps_and_rewards_exactly():
    problem = problem_of(horizon=2, reward=between(0, 1))
    row = {"episode": "007", "step": 41, "observation": "a", "action": "x", "reward": 1 / 3}
    [line] = json.loads(exported([Read(written([row], Format.CSV), problem)], problem, Format.JSON))
    assert line.items() >= row.items()


@pytest.mark.parametrize("separator", ",;\t")
def test_csv_has_no_formulas_whatever_separator_it_is_read_with(tmp_path, separator):
    texts = ["".join(each) for each in product(["a", ";", "\t", "\n", " ", '"', "=1"], repeat=4)]
    (source := tmp_path / "in.ndjson").write_text(
        "".join(json.dumps({"a": text, "b;=1": text}) + "\n" for text in texts)
    )
    file = convert_ndjson(source, {"a": "VARCHAR", "b;=1": "VARCHAR"}, Format.CSV, tmp_path)
    with file.open(newline="") as lines:
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
    assert sum("=1" in cell for cell in cells) > 500
    assert not [cell for cell in cells if cell.lstrip().startswith("=")]


def test_csv_has_no_formulas_and_imports_again():
    problem = problem_of([*FORMULAS, "é;=1"], reward=between(-1, 1))
    rows = [
        {"episode": label, "observation": label, "action": "x", "reward": -1}
        for label in problem.observations
    ]
    read = Read(written(rows, Format.JSON), problem, Format.JSON)
    content = exported([read], problem, Format.CSV)
    expected = [*("'" + formula for formula in FORMULAS), "é;'=1"]
    assert [(row["episode"], row["observation"]) for row in csv_rows(content)] == [
        (text, text) for text in expected
    ]
    assert {row["reward"] for row in csv_rows(content)} == {"-1.0"}
    assert content.startswith("\ufeff".encode())
    assert ',"é;\'=1",'.encode() in content
    assert Read(content, problem).rewards == read.rewards


def test_no_chunks_make_an_empty_table():
    files = {format: exported([], problem_of(), format) for format in Format}
    assert json.loads(files[Format.JSON]) == []
    assert files[Format.NDJSON] == b""
    assert len(files[Format.CSV].splitlines()) == 1
    assert pq.read_table(io.BytesIO(files[Format.PARQUET])).shape == (0, 12)


def test_chunks_stay_small_and_hold_every_line():
    chance = random.Random(0)
    ids = [chance.randbytes(50).hex() for _ in range(100_000)]
    read = Read("episode,observation,action,reward\n" + "".join(f"{id},a,x,1\n" for id in ids))
    assert len(read.chunks) > 2
    assert max(len(data) for _, data in read.chunks) <= CHUNK_BYTES
    table = pq.read_table(io.BytesIO(exported([read], read.problem, Format.PARQUET)))
    assert table["episode"].to_pylist() == ids


@pytest.mark.parametrize("rows", [[], [{"id": " =cmd", "it's": -1.5}, {"id": None, "it's": None}]])
def test_ndjson_is_converted_with_its_types_and_without_formulas(tmp_path, rows):
    source = tmp_path / "trail"
    source.write_bytes(written(rows, Format.NDJSON))

    def converted(format):
        return convert_ndjson(source, {"id": "VARCHAR", "it's": "DOUBLE"}, format, tmp_path)

    assert pq.read_table(converted(Format.PARQUET)).to_pylist() == rows
    assert list(map(json.loads, converted(Format.NDJSON).read_text().splitlines())) == rows
    defused = [{"id": "' =cmd", "it's": "-1.5"}, {"id": "", "it's": ""}]
    assert csv_rows(converted(Format.CSV).read_bytes()) == defused[: len(rows)]
