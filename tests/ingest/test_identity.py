"""An id has one identity in every type and format that can hold it."""

import json
import uuid
import warnings
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctpsrl
from ctpsrl.ingest import Format
from ctpsrl.ingest.parser.identities import identities
from ctpsrl_client import values
from ctpsrl_client.identity import identity
from ctpsrl_client.tables import write_parquet
from tests.ingest.reading import Read, errors, exported, parquet, problem_of
from tests.ingest.test_units import batch, log

SIMPLE = problem_of("a")
COIN = {"values": [0, 1]}
PIECES = [*"017-.|'+={}aFZT:;", ".0", "e+05", "E7", "True", "e\u0301", "2024-01-02", "03:04:05"]
TEXTS = st.lists(
    st.sampled_from([*PIECES, " ", "\xa0", " days ", str(uuid.UUID(int=0xABC)).upper()]), max_size=6
).map("".join)


@settings(max_examples=300)
@given(st.lists(TEXTS | st.none(), min_size=1))
def test_a_column_gets_the_form_that_each_value_would(texts):
    forms = [text and identity(text) for text in texts]
    assert identities(pa.array(texts, pa.string())).to_pylist() == forms
    assert [form and identity(form) for form in forms] == forms


def as_number(number):
    held = [number, str(number), Decimal(number), Decimal(f"{number}.000000000")]
    columns = [pa.array([number], pa.decimal128(38, 9)), pl.Series([number], dtype=pl.Int128)]
    columns.append(pa.array([number], pa.decimal256(60, 20)))
    if abs(number) < 2**53:
        held += [float(number), np.float64(number), np.int64(number), f"{number:.17e}"]
    return held, columns


def as_uuid(key):
    return [key, str(key), str(key).upper(), f"{{{key}}}", str(key).encode()], []


def as_time(moment):
    zoned = [moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=h))) for h in (0, -8)]
    return [*zoned, pd.Timestamp(zoned[1]), zoned[1].isoformat()], []


def as_duration(milliseconds):
    length = timedelta(milliseconds=milliseconds)
    return [length, pd.Timedelta(length), np.timedelta64(milliseconds * 10**6, "ns")], []


def as_bytes(content):
    return [b"\xff" + content, (b"\xff" + content).hex()], []


IDS = st.one_of(
    st.integers(-(10**6), 10**6).map(as_number),
    st.integers(10**18, 2**63 - 1).map(as_number),
    st.uuids(version=4).map(as_uuid),
    st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)).map(as_time),
    st.integers(1, 10**9).map(as_duration),
    st.binary(max_size=16).map(as_bytes),
    st.integers(10**9, 10**11).map(lambda number: ([f"+{number}", f" +{number}"], [])),
)


@settings(max_examples=25)
@given(IDS)
def test_an_id_has_one_identity_in_every_type_and_format(tmp_path_factory, holders):
    held, columns = holders
    [expected] = {identity(values.label(each)) for each in held}
    folder, fields = tmp_path_factory.mktemp("log"), {"action": ["x"], "reward": [1]}
    frames = [pd.DataFrame({"unit": [each], **fields}) for each in held]
    others = [
        (pl.DataFrame if isinstance(each, pl.Series) else pa.table)({"unit": each, **fields})
        for each in columns
    ]
    for index, table in enumerate([*frames, *others]):
        write_parquet(table, folder / f"{index}.parquet")
    if not isinstance(held[0], uuid.UUID | timedelta):
        frames[0].to_parquet(folder / "pandas.parquet")
    elif isinstance(held[0], timedelta):
        pq.write_table(pa.table({"unit": held[:1], **fields}), folder / "arrow.parquet")
    reads = [Read(folder, SIMPLE, None)]
    if not isinstance(held[0], bytes):
        texts = [frame for frame in frames if not isinstance(frame["unit"][0], bytes)]
        lines = "".join(frame.to_csv(index=False, header=False) for frame in texts)
        reads.append(Read("unit,action,reward\n" + lines, SIMPLE))
    objects = [{"unit": values.plain(each), "action": "x", "reward": 1} for each in held]
    reads.append(Read(json.dumps(objects), SIMPLE, Format.JSON))
    reads.append(Read(exported(reads, SIMPLE, Format.CSV), SIMPLE))
    for read in reads:
        assert set(batch(read).units.to_pylist()) == {expected}


def test_different_ids_stay_different():
    ids = ["7", "007", "7.5", "7.50", "+7", "12e3", "12000", "ab", "AB", "7|0", "70"]
    assert list(map(identity, ids)) == ids
    long = [10**18 + k for k in range(20)]
    columns = {"episode": pa.array(long, pa.decimal128(38, 9)), "action": ["x"] * 20}
    read = Read(parquet(columns | {"reward": [1] * 20}), SIMPLE, Format.PARQUET)
    assert batch(read).episodes.to_pylist() == list(map(str, long))


def test_an_id_that_a_float_has_rounded_is_refused():
    assert errors(log(unit=[7.0, 2.0**60]), SIMPLE) == [(3, "unit", str(2.0**60), "rounded_id")]
    with pytest.raises(ValueError, match="lost digits"):
        values.label(2.0**60)


def test_a_placeholder_in_a_log_is_no_unit():
    read = Read(log(unit=["ann", "anonymous", "undefined", "Guest"]), SIMPLE)
    assert batch(read).units.to_pylist() == ["ann", None, None, None]


def from_logs(logs, features):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        problem = ctpsrl.Problem.from_logs(logs, dataset="d", features=features)
    return problem, " ".join(str(each.message) for each in caught)


def test_a_columns_type_and_name_say_what_it_holds(tmp_path):
    ids = np.arange(200) * 977
    frame = pd.DataFrame({"region": pd.Categorical(ids % 9), "userid": ids, "paid": ids})
    frame = frame.assign(action=ids % 2, reward=ids % 3 == 0)
    frame.to_parquet(tmp_path / "log.parquet")
    for logs in (frame, tmp_path / "log.parquet"):
        problem, said = from_logs(logs, ["region", "userid", "paid"])
        kinds = {"region": "category", "userid": "category", "paid": "number"}
        assert problem.get()["features"] == kinds
        assert "The feature 'userid' looks like an id" in said


def agent_for(likes_coupon, dislikes_coupon):
    rng = np.random.default_rng(0)
    likes, coupon = rng.random((2, 2000)) < 0.5
    columns = {"kind": np.where(likes, likes_coupon, dislikes_coupon), "action": coupon * 1}
    problem, _ = from_logs(pd.DataFrame(columns | {"reward": (likes == coupon) * 1}), ["kind"])
    problem.put_dataset("d", confounded=False)
    return problem.agent(seed=1)


@pytest.mark.parametrize("mode", ["learn", "safe"])
@pytest.mark.parametrize(
    ("logged", "sent"),
    [(("US", "FR"), ("us", "fr")), (("Yes", "No"), (True, 0)), (("US", "us"), ("US", "us"))],
)
def test_a_category_matches_its_logged_spelling_unless_the_log_has_both(logged, sent, mode):
    agent = agent_for(*logged)
    agent.put(mode=mode)
    decided = agent.decide_batch([{"features": {"kind": each}} for each in sent] * 15)
    assert [each["action"] for each in decided] == ["1", "0"] * 15
    assert not any("recent decisions" in each for each in agent.get()["warnings"])


def test_the_share_of_unknown_categories_is_shown():
    agent = agent_for("US", "FR")
    agent.decide_batch([{"features": {"kind": each}} for each in ("USA", "FR", "us", "fr")] * 10)
    assert any("In 25% of the recent decisions, 'kind'" in w for w in agent.get()["warnings"])
