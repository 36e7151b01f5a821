"""The fields `unit` and `time`, which are stored, exported and given to estimators."""

import io
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.domain.problem import Feature
from ctpsrl.inference.rows import RowBatch
from ctpsrl.ingest import Format
from tests.ingest.reading import Read, errors, exported, problem_of, refusal, written

NOON = datetime(2024, 3, 1, 12, 0, 0, 123456, UTC)
SIMPLE = problem_of("a")


def log(format=Format.CSV, **columns):
    rows = (dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True))
    return written([{"action": "x", "reward": 1} | row for row in rows], format)


def batch(read):
    return RowBatch.join(list(StoredSteps([[data for _, data in read.chunks]], read.problem)))


@pytest.mark.parametrize("format", list(Format))
@pytest.mark.parametrize(("horizon", "has_steps"), [(1, False), (2, False), (2, True)])
def test_units_and_times_survive_storage_and_export(format, horizon, has_steps):
    problem = problem_of("a", horizon=horizon)
    columns = {
        "episode": ["e", "f", "e"],
        "unit": ["ann", None, "ann"],
        "time": ["2024-03-01T13:00:00.123456+01:00", "2024-03-02", "2024-03-03 00:00:01"],
    }
    read = Read(log(format, **columns, **{"step": [0, 0, 1]} if has_steps else {}), problem, format)
    again = Read(exported([read], problem, format), problem, format)
    for rows in (batch(read), batch(again)):
        assert sorted(zip(rows.times, rows.units.to_pylist(), strict=True)) == [
            (NOON.timestamp(), "ann"),
            (1709337600, None),
            (1709424001, "ann"),
        ]
    assert (
        NOON
        in pq.read_table(io.BytesIO(exported([read], problem, Format.PARQUET)))["time"].to_pylist()
    )


def test_a_plain_number_is_a_time_only_if_it_is_mapped():
    content = log(time=[3, None, 20240131093000])
    assert batch(Read(content, SIMPLE)).times is None
    read = Read(content, SIMPLE, map=["time:time"])
    for each in (read, Read(exported([read], SIMPLE, Format.CSV), SIMPLE)):
        assert batch(each).times[[0, 2]].tolist() == [3, 20240131093000]


@pytest.mark.parametrize("dates", [["01/02/2024", "03/04/2024"], ["01/03/2024", "02/03/2024"]])
def test_a_date_is_never_stored_by_guessing_its_month(dates):
    read = Read(log(time=dates), SIMPLE)
    assert batch(read).times is None
    assert read.warns("day or the month")
    assert refusal(log(day=dates), SIMPLE, map=["time:day"]).code == "ambiguous_time"


def test_a_mapped_time_must_be_readable():
    content = log(at=["2024-03-01", "2024-03-02", "soon"])
    assert errors(content, SIMPLE, map=["time:at"]) == [(4, "at", "soon", "not_a_time")]


def test_a_handful_of_units_are_no_ids_unless_they_are_mapped():
    content = log(unit=["kg", "lb"] * 30)
    read = Read(content, SIMPLE)
    assert batch(read).units is None
    assert read.warns("handful")
    mapped = Read(content, SIMPLE, map=["unit:unit"])
    for each in (mapped, Read(exported([mapped], SIMPLE, Format.CSV), SIMPLE)):
        assert batch(each).units.to_pylist() == ["kg", "lb"] * 30


def test_a_log_that_is_sorted_by_customer_keeps_its_units():
    units = [f"c{row // 300}" for row in range(6000)]
    assert batch(Read(log(unit=units), SIMPLE)).units.to_pylist() == units


@pytest.mark.parametrize("format", list(Format))
@pytest.mark.parametrize(("mapping", "units"), [([], None), (["unit:patient"], ["p", "q"])])
def test_a_feature_called_unit_keeps_its_column(format, mapping, units):
    problem = replace(SIMPLE, features=(Feature("unit", "category"),))
    read = Read(log(unit=["icu", "ward"], patient=["p", "q"]), problem, map=mapping)
    content = exported([read], problem, format)
    for rows in (batch(read), batch(Read(content, problem, format))):
        assert rows.features[0].values == ["icu", "ward"]
        assert (rows.units and rows.units.to_pylist()) == units
    assert (b"features.unit" in content) == bool(units)
