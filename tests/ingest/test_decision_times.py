"""An unread column that says when each decision was made is read as the time, or pointed out."""

import numpy as np
import pandas as pd
import pytest

from ctpsrl.ingest import ReadOptions
from ctpsrl.ingest.uploads.incoming import IncomingUpload
from tests.ingest.reading import Read, problem_of
from tests.ingest.test_units import batch

PROBLEM = problem_of("a", "A B")
_RNG, _SIZE = np.random.default_rng(0), 3000
_ELAPSED = np.linspace(0, 1, _SIZE, endpoint=False)
DAYS = (60 * _ELAPSED).astype(int)
STAMPS = pd.Timestamp("2024-01-01") + pd.to_timedelta(60 * _ELAPSED, "D").round("s")
# The actions are equally good, but the share of B rose while the base rate did.
RAMP = pd.DataFrame(
    {
        "action": np.where(_RNG.random(_SIZE) < np.where(_ELAPSED < 0.5, 0.1, 0.5), "B", "A"),
        "reward": (_RNG.random(_SIZE) < 0.1 + 0.6 * _ELAPSED).astype(int),
    }
)
STEADY = RAMP.assign(action=_RNG.choice(["A", "B"], _SIZE))
LATER = STAMPS + pd.Timedelta(days=3)


def read(log, **options):
    return Read(log.to_csv(index=False), PROBLEM, **options)


def test_the_times_are_stored_unless_they_are_turned_off():
    log = STEADY.assign(sent_at=STAMPS)
    assert batch(read(log)).times.tolist() == [each.timestamp() for each in STAMPS]
    assert batch(read(log, map=["time:"])).times is None


@pytest.mark.parametrize(
    ("columns", "used"),
    [
        ({"timestamp": LATER, "created_at": STAMPS}, "created_at"),
        ({"created_at": STAMPS, "sent_at": LATER}, "sent_at"),
        ({"date": STAMPS.date, "timestamp": STAMPS}, "timestamp"),
        ({"date": STAMPS.strftime("%d/%m/%Y")}, "date"),
        ({"week": DAYS // 7}, "week"),
        ({"birth_date": STAMPS}, None),
        ({"date": STAMPS.where(DAYS % 2 == 0)}, None),
    ],
)
def test_the_decisions_own_column_is_chosen(columns, used):
    found = read(RAMP.assign(**columns))
    assert (found.log.columns.get("time"), found.warnings) == (used, [])


@pytest.mark.parametrize(
    "columns",
    [
        {"time": DAYS},
        {"closed_at": STAMPS},
        {"date": [f"0{day // 7 + 1}/03/2024" for day in DAYS]},
        {"sent_at": STAMPS.where(np.arange(_SIZE) != 2900)},
    ],
)
def test_a_doubtful_column_is_named_only_if_the_shares_differ_along_it(columns):
    found = read(RAMP.assign(**columns))
    assert batch(found).times is None
    assert found.warns(f"shares differ along {next(iter(columns))!r}")
    assert not read(STEADY.assign(**columns)).warnings


def test_periods_are_not_read_where_each_dataset_has_steady_shares():
    log = RAMP.assign(day=DAYS, dataset=np.where(DAYS < 30, "before", "after"))
    assert "time" not in read(log, dataset=None).log.columns


def test_days_that_each_have_one_action_are_still_clusters():
    log = RAMP.assign(date=STAMPS.date, action=np.where(DAYS % 2, "B", "A"))
    columns = read(log).log.columns
    assert (columns["cluster"], columns["time"]) == ("date", "date")


def test_a_file_that_was_stored_before_times_were_sought_gains_them(tmp_path):
    RAMP.assign(date=STAMPS).to_csv(path := tmp_path / "log.csv", index=False)
    incoming = IncomingUpload(path, PROBLEM, ReadOptions(dataset="d"), tmp_path)
    record = incoming.record()
    assert not incoming.adds_to(record)
    del record.summary["inferred"]
    assert incoming.adds_to(record)
