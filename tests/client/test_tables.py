"""A table gives what its lines would in a file."""

import csv
import subprocess
import sys
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ctpsrl_client import Client, RefusedError, tables
from ctpsrl_client.options import LogOptions
from ctpsrl_client.sources import stage

COLUMNS = {
    "observation": ["new", "back", "new"],
    "action": ["none", "coupon", "coupon"],
    "reward": [0.1, None, 1.0],
}
STORED = [("new", "none", "0.1"), ("back", "coupon", ""), ("new", "coupon", "1.0")]
NAN = [0.1, float("nan"), 1.0]
FRAME = pd.DataFrame(COLUMNS)

TABLES = {
    "pandas": FRAME,
    "an index with a name": FRAME.set_index(["observation", "action"]),
    "an index that is a column too": FRAME.set_index("action", drop=False),
    "an index with no name": FRAME.set_axis([7, 3, 3]),
    "categories": FRAME.astype("category"),
    "nullable": FRAME.convert_dtypes(),
    "backed by Arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "float32": FRAME.astype({"reward": "float32"}),
    "mixed": FRAME.assign(reward=[Decimal("0.100"), pd.NA, True]),
    "unread columns": pd.concat(
        [FRAME, pd.DataFrame({0: [object(), 1, "a"], 1: [1j, 2, 3], 2: [{}, {}, {}]})], axis=1
    ),
    "Polars": pl.DataFrame(COLUMNS | {"reward": NAN}),
    "lazy": pl.LazyFrame(COLUMNS).with_columns(
        pl.col("action").cast(pl.Categorical), pl.col("observation").cast(pl.Enum(["back", "new"]))
    ),
    "Polars' objects": pl.DataFrame(COLUMNS).with_columns(
        pl.Series("reward", [Decimal("0.1"), None, 1], pl.Object)
    ),
    "Arrow": pa.table(COLUMNS),
    "a batch": pa.record_batch(COLUMNS | {"reward": NAN}),
    "DuckDB": duckdb.connect().from_arrow(pa.table(COLUMNS)),
}


@pytest.fixture
def problem(service_url, name):
    with Client(service_url) as client:
        problem = client.problem(name)
        labels = {"observations": ["new", "back"], "actions": ["none", "coupon"]}
        problem.put(**labels, reward={"min": 0, "max": 1})
        yield problem


def stored(problem, folder):
    with problem.export_logs(folder / "stored.csv").open() as file:
        return [
            (line["observation"], line["action"], line["reward"]) for line in csv.DictReader(file)
        ]


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_stored_as_its_lines(kind, problem, tmp_path):
    assert problem.upload(TABLES[kind], dataset="d")["rows"] == 3
    assert stored(problem, tmp_path) == STORED


def test_labels_are_what_the_table_shows(problem, tmp_path):
    problem.put(
        observations=["new", "back", "(0, 18]", "(18, 99]"], actions=["none", "coupon", 1, (2, 3)]
    )
    frame = pd.DataFrame(
        {
            "observation": pd.cut([7, 40, 40], [0, 18, 99]),
            "action": ["none", 1, (2, 3)],
            "reward": np.array([True, False, True]),
            "episode": [uuid.UUID(int=each) for each in range(3)],
        }
    )
    problem.upload(frame, dataset="d")
    expected = [("(0, 18]", "none", "1.0"), ("(18, 99]", "1", "0.0"), ("(18, 99]", "2|3", "1.0")]
    assert stored(problem, tmp_path) == expected


def test_a_grouped_frame_is_read_by_its_columns_names(problem):
    grouped = FRAME.dropna().groupby(["observation", "action"]).agg({"reward": ["max", "size"]})
    columns = {"reward": "reward.max", "count": "reward.size"}
    assert problem.upload(grouped, dataset="d", columns=columns)["rows"] == 2


def test_an_index_of_times_that_runs_backwards_is_noticed(service_url, name):
    with Client(service_url) as client:
        (problem := client.problem(name)).put(actions=1, horizon=3, reward={"values": [0, 1]})
        times = pd.date_range("2024-05-01", periods=3)[::-1]
        frame = pd.DataFrame({"episode": 1, "action": 0, "reward": [1, 0, 0]}, times)
        warnings = problem.upload(frame, dataset="d")["warnings"]
        assert 'columns={"time": "index"}' in " ".join(warnings)


@pytest.mark.parametrize("library", [pd, pl])
def test_nan_is_no_label(library, problem):
    problem.put(actions=["none", "coupon", 1])
    frame = library.DataFrame(COLUMNS | {"action": [1.0, float("nan"), 1.0]})
    with pytest.raises(RefusedError, match=r"Row 2.* is not a label"):
        problem.upload(frame, dataset="d")
    assert problem.upload(frame, dataset="d", empty_labels="skip")["rows"] == 2


def test_a_cell_that_is_run_again_never_counts_twice_in_silence(connect, done, problem, name):
    problem, frame = connect().problem(name), pd.concat([FRAME] * 50)
    first = done(problem.upload(frame, dataset="d"))
    again = done(problem.upload(frame.copy(), dataset="d"))
    assert again == first | {"duplicate": True, "already_held": len(frame)}
    with pytest.raises(RefusedError, match='`if_exists="merge"`'):
        done(problem.upload(frame.sample(frac=1, random_state=0), dataset="d"))
    as_events = done(problem.upload(frame.to_dict("records"), dataset="d"))
    assert f"repeats rows of upload {first['upload']}" in as_events["warnings"][0]


def test_the_bytes_do_not_depend_on_how_a_table_is_chunked(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_GROUP_LINES", 40)
    table, written = pa.table({"reward": np.arange(100)}), set()
    for lines in (7, 40, 100):
        reader = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(lines))
        [path] = stage(reader, LogOptions(), tmp_path).paths
        assert pl.read_parquet(path)["reward"].to_list() == list(range(100))
        written.add(path.read_bytes())
    assert len(written) == 1


def test_importing_the_client_loads_no_library_of_tables():
    program = "import sys, ctpsrl_client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "pandas", "polars", "pyarrow", "pyspark"} & set(loaded)


def test_in_a_notebook_a_receipts_warnings_are_shown(problem, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with pytest.warns(UserWarning, match="reward is unknown"):
        problem.upload(FRAME, dataset="d")
