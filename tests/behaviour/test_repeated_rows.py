"""Rows that a dataset already holds count once, and distinct rows are never dropped."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl import RefusedError
from tests.behaviour.conftest import SHOP

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(size, seed=0, ids="unique"):
    rng = np.random.default_rng(seed)
    columns = {name: rng.choice(SHOP[f"{name}s"], size) for name in ("observation", "action")}
    frame = pd.DataFrame(columns | {"reward": rng.integers(2, size=size).astype(float)})
    episodes = {
        "unique": [f"{number:x}z" for number in rng.integers(2**60, size=size)],
        "row numbers": np.arange(size),
        "customers": rng.integers(size // 3 + 1, size=size) + 1000,
    }
    return frame.assign(episode=episodes[ids]) if ids else frame


def shuffled(frame, seed=0):
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def size(problem):
    return sum(dataset["rows"] for dataset in problem.datasets())


@pytest.fixture
def local():
    return ctpsrl.Problem(**SHOP)


@pytest.fixture
def assert_holds(tmp_path):
    """Checks the stored rows and, separately, the counts that the bounds come from."""

    def check(problem, expected):
        stored = pd.read_parquet(problem.export_logs(tmp_path / "stored.parquet"))
        names = [
            name for name in ("episode", "observation", "action", "reward") if name in expected
        ]
        ours, theirs = (sorted(map(str, f[names].astype(str).values)) for f in (stored, expected))
        assert ours == theirs
        assert size(problem) == len(expected)
        for item in problem.bounds(confidence=0)["items"] if len(expected) else ():
            there = expected[expected.observation == item["observation"]]
            earned = there.reward[there.action == item["action"]].sum()
            assert item["reward"]["lower"] == pytest.approx(earned / max(len(there), 1), abs=1e-6)

    return check


def in_some_form(frame, rng, folder):
    form = rng.choice(["table", "mappings", "csv", "ndjson", "parts"])
    folder = folder / str(rng.integers(2**60))
    folder.mkdir()
    if form == "csv":
        frame.to_csv(file := folder / "log.csv", index=False)
    elif form == "ndjson":
        frame.to_json(file := folder / "log.ndjson", orient="records", lines=True)
    elif form == "parts":
        frame[:15].to_parquet((file := folder) / "part-0.parquet", index=False)
        frame[15:].to_parquet(folder / "part-1.parquet", index=False)
    else:
        return frame if form == "table" else frame.to_dict("records")
    return file


@pytest.mark.parametrize("ids", ["unique", "row numbers", "customers", None])
@pytest.mark.slow
def test_a_dataset_holds_the_union_of_its_uploads(problem, ids, assert_holds, tmp_path, request):
    """Pieces of one log are uploaded in any form, among unrelated logs, and withdrawn."""
    in_memory = "memory" in request.node.name
    for seed in range(4 if in_memory else 1):
        rng = np.random.default_rng([seed, len(request.node.name)])
        log, live = (
            pd.concat([table(400, seed, ids), table(400, 9 + seed, ids)], ignore_index=True),
            {},
        )
        for _ in range(8):
            if live and rng.random() < 0.25:
                problem.withdraw(upload := list(live)[rng.integers(len(live))])
                del live[upload]
            else:
                start, end = 50 * np.sort(rng.choice(9, 2, replace=False))
                # Where an id has several rows, an overlap is refused, so these logs only grow.
                start, end = (0, max(end, 200)) if ids == "customers" else (start, end)
                rows = np.arange(start, end) + 400 * (rng.random() < 0.25)
                piece = log.iloc[rows].reset_index(drop=True)
                piece = shuffled(piece) if ids in ("unique", "row numbers") and seed % 2 else piece
                held = len(set(rows).intersection(set().union(*live.values())))
                try:
                    receipt = problem.upload(in_some_form(piece, rng, tmp_path), dataset="d")
                except RefusedError:
                    assert ids in (None, "customers")
                    assert not held
                    receipt = problem.upload(piece, dataset="d", if_exists="append")
                assert (receipt["already_held"], receipt["duplicate"]) == (held, held == len(rows))
                if not receipt["duplicate"]:
                    live[receipt["upload"]] = set(rows)
                for upload in receipt["replaced"]:
                    del live[upload]
            union = set().union(*live.values())
            assert size(problem) == len(union)
        assert_holds(problem, log.iloc[sorted(union)])
        problem.delete_dataset("d")


@pytest.mark.parametrize("ids", ["unique", "row numbers", "customers", None])
def test_daily_logs_of_new_rows_all_count(local, ids):
    for day in range(12):
        assert local.upload(table(200, day, ids), dataset="d")["already_held"] == 0
    assert size(local) == 2400


def test_equal_rows_within_one_log_all_count(local, assert_holds):
    log = pd.concat([table(200), table(200)[:20]], ignore_index=True)
    local.upload(shuffled(log[:210]), dataset="d")
    assert local.upload(shuffled(log, 1), dataset="d")["already_held"] == 210
    assert_holds(local, log)


def test_logs_that_reuse_ids_are_recognised_when_joined_and_shuffled(local, assert_holds):
    days = [table(600, day, "row numbers") for day in range(3)]
    for day in days[:2]:
        local.upload(day, dataset="d")
    assert local.upload(shuffled(pd.concat(days)), dataset="d")["already_held"] == 1200
    assert_holds(local, pd.concat(days))


@pytest.mark.parametrize("ids", ["unique", None])
@pytest.mark.parametrize("pending", [np.nan, 0.0])
def test_rewards_that_arrive_update_their_rows(problem, ids, pending, assert_holds):
    log = table(300, ids=ids)
    early = log[:200].assign(reward=log.reward[:200].where(log.index[:200] < 100, pending))
    problem.upload(early, dataset="d")
    receipt = problem.upload(log, dataset="d")
    changed = int((early.reward != log.reward[:200]).sum())
    assert (receipt["already_held"], receipt["updated"]) == (200, changed)
    assert_holds(problem, log)
    problem.withdraw(receipt["upload"])
    assert_holds(problem, early)


def test_a_correction_is_taken_but_an_unknown_reward_replaces_none(local, assert_holds):
    log = table(300)
    first = local.upload(log[:200], dataset="d")["upload"]
    log.loc[log.reward.idxmax(), "reward"] = 0
    assert local.upload(log[:200], dataset="d")["updated"] == 1
    stale = log.assign(reward=log.reward.where((log.index < 100) | (log.index >= 200)))
    assert local.upload(stale, dataset="d")["updated"] == 0
    local.withdraw(first)
    assert_holds(local, log)


@pytest.mark.parametrize("unit", ["s", "D"])
def test_times_tell_rows_apart(local, unit):
    times = pd.to_datetime(1_700_006_400 + 864 * np.arange(1000), unit="s").floor(unit)
    log = table(1000, ids=None).assign(time=times)
    first = log[log.time < log.time[200].floor("D")]
    local.upload(shuffled(first), dataset="d")
    assert local.upload(shuffled(log[len(first) :]), dataset="d")["already_held"] == 0
    assert local.upload(shuffled(log), dataset="d")["duplicate"]


def test_new_rows_that_share_a_time_by_chance_all_count(local):
    seconds = np.sort(np.random.default_rng(0).integers(900, size=600))
    log = table(600, ids=None).assign(observation=SHOP["observations"][0], time=1.7e9 + seconds)
    assert (seconds[29:-1:30] == seconds[30::30]).sum() > 2
    for start in range(0, 600, 30):
        local.upload(log[start : start + 30], dataset="d")
    assert size(local) == 600


@pytest.mark.parametrize("start", [0, 100])
@pytest.mark.parametrize(("column", "before"), [("unit", np.nan), ("age", np.nan), ("age", 1.0)])
def test_a_unit_or_feature_that_has_changed_updates_its_row(
    declare, column, before, start, tmp_path
):
    problem = declare(features={"age": "number"})
    log = table(600).assign(unit=1000.0 + np.arange(600) % 200, age=20.0 + np.arange(600) % 47)
    early = log[:400].copy()
    early.loc[100::25, column] = before
    problem.upload(early, dataset="d")
    receipt = problem.upload(log[start:], dataset="d")
    assert (receipt["already_held"], receipt["updated"], size(problem)) == (400 - start, 12, 600)
    stored = pd.read_parquet(problem.export_logs(tmp_path / "stored.parquet"))
    assert sorted(stored[column].astype(float)) == sorted(log[column])


def test_visits_that_are_numbered_for_each_customer_all_count(local):
    log = table(600).assign(unit=1000 + np.arange(600) // 3, episode=np.arange(600) % 3)
    for piece in (log[:400], log[200:]):
        local.upload(piece, dataset="d")
    assert size(local) == 600


def test_rows_with_distinct_features_need_no_ids(declare):
    problem = declare(features={"age": "number"})
    log = table(600, ids=None).assign(age=np.random.default_rng(1).random(600))
    problem.upload(shuffled(log[:400]), dataset="d")
    assert problem.upload(shuffled(log[200:]), dataset="d")["already_held"] == 200


@pytest.mark.parametrize("columns", [["episode", "step"], ["episode"]])
def test_episodes_that_have_grown_get_their_transitions(columns):
    log = table(600).assign(episode=np.arange(600) % 200, step=np.arange(600) // 200)
    log = log[[*columns, "observation", "action", "reward"]]
    grown, whole = (ctpsrl.Problem(**SHOP, horizon=3) for _ in range(2))
    for end in (150, 450, 600):
        grown.upload(log[:end], dataset="d")
    whole.upload(log, dataset="d")
    assert grown.bounds()["items"] == whole.bounds()["items"]


def counts(frame):
    return frame.value_counts(["observation", "action", "reward"], sort=False).reset_index()


ANONYMOUS, NAMED = table(600, ids=None), table(300)
CUSTOMERS = table(600, ids="customers")
REDRAWN = NAMED.assign(reward=table(300, 1).reward)


@pytest.mark.parametrize(
    ("first", "second", "if_exists", "rows"),
    [
        (ANONYMOUS[:300], shuffled(ANONYMOUS), "merge", 600),
        (ANONYMOUS[:300], table(600, 1, None), "append", 900),
        (counts(ANONYMOUS[:300]), counts(ANONYMOUS), "replace", 600),
        (ANONYMOUS, ANONYMOUS.drop(index=300), "replace", 599),
        (CUSTOMERS[:400], CUSTOMERS[200:], "replace", 400),
        (NAMED, REDRAWN, "merge", 300),
        (NAMED, REDRAWN, "append", 600),
        (table(2, ids="row numbers"), table(2, ids="row numbers")[:1], "append", 3),
    ],
)
def test_what_cannot_be_told_is_refused_until_an_option_settles_it(
    local, first, second, if_exists, rows
):
    before = local.upload(first, dataset="d")["rows"]
    with pytest.raises(RefusedError, match=f'`if_exists="{if_exists}"`') as refusal:
        local.upload(second, dataset="d")
    assert (refusal.value.code, size(local)) == ("ambiguous_repeat", before)
    for _ in range(2):
        local.upload(second, dataset="d", if_exists=if_exists)
        assert size(local) == rows


def test_a_piece_that_is_too_short_to_recognise_is_not_counted_twice(local):
    for piece in (ANONYMOUS[:595], ANONYMOUS[595:]):
        local.upload(piece, dataset="d")
    with pytest.raises(RefusedError, match="too short"):
        local.upload(ANONYMOUS, dataset="d")
    assert local.upload(ANONYMOUS, dataset="d", if_exists="merge")["duplicate"]


def test_daily_files_of_any_size_and_single_events_are_new(local, tmp_path):
    for day, rows in enumerate((100, 300, 900)):
        table(rows, day, None).to_csv(file := tmp_path / f"day-{day}.csv", index=False)
        local.upload(file, dataset="d")
    for _ in range(3):
        local.upload(table(1).to_dict("records"), dataset="d")
    assert size(local) == 1303


def test_replacing_one_dataset_leaves_the_others_of_an_upload(problem):
    both = problem.upload(table(100).assign(dataset=["x", "y"] * 50))["upload"]
    assert problem.upload(table(30, 1), dataset="x", if_exists="replace")["replaced"] == [both]
    assert [each["datasets"] for each in problem.uploads()] == [{"y": 50}, {"x": 30}]


def test_overlapping_uploads_at_the_same_time_count_once(problem, assert_holds):
    log = table(700)
    pieces = [log[start : start + 300] for start in range(0, 500, 100)]
    with ThreadPoolExecutor(len(pieces)) as pool:
        receipts = list(pool.map(lambda piece: problem.upload(piece, dataset="d"), pieces))
    assert sum(receipt["rows"] - receipt["already_held"] for receipt in receipts) == 700
    assert_holds(problem, log)


def test_an_erasure_reaches_the_copies_that_do_not_count(problem, tmp_path):
    log = table(200)
    problem.upload(log[:100], dataset="d")
    latest = problem.upload(log, dataset="d")["upload"]
    problem.erase(episodes=log.episode[0])
    problem.withdraw(latest)
    stored = pd.read_parquet(problem.export_logs(tmp_path / "stored.parquet"))
    assert (len(stored), log.episode[0] in set(stored.episode)) == (100, False)
