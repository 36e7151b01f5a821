"""Counting on a real local Spark gives what the same file gives when it is imported directly."""

import os
import re
import shutil
import sys
import uuid
import warnings
from importlib.util import find_spec
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctpsrl
from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.counts import Table
from ctpsrl.inference.rows import RowBatch
from ctpsrl.ingest import ReadOptions, parse_mapping, read_log
from ctpsrl.ingest.cases.sql import PolicyWriter
from ctpsrl.ingest.stored.sampled_chunks import SampledChunks, draws_of
from ctpsrl_client import Client, RefusedError
from ctpsrl_client.options import LogOptions
from ctpsrl_client.sources import stage
from tests.support import require
from tests.targeting import generated, shop

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/how-to/use-spark-and-sql.md").read_text()
LINES = 4000
# Steps start anywhere, lines are shuffled, and some lines, rewards and flags are missing.
LOG = f"""CREATE TABLE log AS SELECT
    i // 5 AS episode, i % 5 + i // 5 % 3 AS step,
    TIMESTAMP '2024-05-01' + INTERVAL (i * 7) SECOND AS served_at,
    ['a', 'b', 'c'][1 + i * i % 7 % 3] AS observation, ['x', 'y'][1 + i % 9 % 2] AS action,
    nullif(i % 11 % 3, 2) AS reward, nullif(i * i % 1009, 4) / 100.9 AS spend,
    CASE WHEN i % 10 = 4 THEN true END AS terminated, i % 35 = 34 AS truncated,
    ['old', 'new'][1 + i // 5 % 2] AS policy
    FROM range({LINES}) AS t(i) WHERE i % 13 > 0 ORDER BY hash(i)"""
PLAIN = "observation, action, reward"
EPISODES = f"episode, step, {PLAIN}, terminated, truncated"
BY_TIME = {"columns": {"time": "time"}}
RANGE = {"min": 0, "max": 10}

# The columns of a file, the problem's differences from the usual one, and the upload's options.
CASES = {
    "one step": (PLAIN, {"horizon": 1}, {}),
    "steps": (EPISODES, {}, {}),
    "the last row ends": (EPISODES, {"horizon": 5}, {"last_row": "terminated"}),
    "times": (f"episode, served_at AS time, {PLAIN}", {}, {}),
    "times as text": (
        f"episode, served_at::TEXT AS time, {PLAIN}",
        {},
        BY_TIME | {"last_row": "terminated"},
    ),
    "times as nanoseconds": (f"episode, 1714521600000000000 + step AS time, {PLAIN}", {}, BY_TIME),
    "steps with no episode": (f"step, {PLAIN}, 'b' AS next_observation", {}, {}),
    "some lines in no episode": (
        f"if(episode % 4 = 0, 'NA', episode::TEXT) episode, step, {PLAIN}",
        {},
        {},
    ),
    "some next observations": (
        f"{EPISODES}, ['c', 'NA', NULL][1 + step % 3] next_observation",
        {},
        {},
    ),
    "ids that datasets share": (
        f"episode // 2 episode, step, policy dataset, {PLAIN}",
        {},
        {"dataset": None},
    ),
    "empty means zero": (EPISODES, {}, {"missing_reward": 0}),
    "empty labels": (
        "episode, step, if(step = 2, ' ', observation) observation, action, reward",
        {},
        {"empty_labels": "skip"},
    ),
    "all text": (
        '(\' \' || episode) "Episode", step::TEXT "STEP", observation, action, '
        "['no', 'Yes', 'NA'][1 + coalesce(reward, 2)] reward, terminated::TEXT terminated",
        {},
        {},
    ),
    "joined and nested": (
        "episode % 7 AS day, episode // 7 AS who, step, action, "
        "{'kind': observation, 'paid': {'once': reward = 1}} AS event, step % 2 = 0 AS \"is.even\"",
        {"observations": [f"{o}|{e}" for o in "abc" for e in ("true", "false")]},
        {
            "columns": {
                "episode": ["who", "day"],
                "observation": "event.kind,is.even",
                "reward": "event.paid.once",
            }
        },
    ),
    "a continuous reward": (
        "episode, step, observation, action, spend, terminated",
        {"reward": RANGE},
        {"columns": {"reward": "spend"}, "missing_reward": 0},
    ),
    "propensities": (
        "episode, step, observation, action, spend reward, (1 + step) / 8 AS chance",
        {"reward": RANGE},
        {"columns": {"propensity": "chance"}},
    ),
    "a propensity that is not mapped": (f"{PLAIN}, step AS propensity", {"horizon": 1}, {}),
    "counts": ("observation, action, spend reward, step AS count", {"reward": RANGE}, {}),
    "totals": (
        "observation, action, reward * step AS clicks, step + 3 AS shown",
        {"horizon": 1},
        {"columns": {"reward_sum": "clicks", "count": "shown"}},
    ),
    "totals in a range": (
        "observation, action, spend * step AS reward_sum, step + 1 AS count",
        {"horizon": 1, "reward": RANGE},
        {"missing_reward": 0},
    ),
}
USUAL = {"observations": [*"abc"], "actions": [*"xy"], "horizon": 3, "reward": {"values": [0, 1]}}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    require(find_spec("pyspark"), "PySpark is not installed. `make test-slow` installs it.")
    require(shutil.which("java"), "Java is missing: install Debian's `default-jre-headless`.")
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        # Short queries spend most of their time compiling code and recording their call sites.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.python.sql.dataFrameDebugging.enabled": False,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(folder),
        "spark.local.dir": str(folder),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SPARK_LOCAL_IP", "127.0.0.1")
        patch.setitem(os.environ, "PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture
def log_file(tmp_path):
    def write(columns):
        with duckdb.connect() as connection:
            connection.execute(LOG)
            connection.sql(f"SELECT {columns} FROM log").write_parquet(str(path))
        return path

    path = tmp_path / "whole.parquet"
    return write


def read(logs, declaration, options, folder):
    """The log as the service reads it, and the file that it is sent."""
    (scratch := folder / uuid.uuid4().hex).mkdir()
    staged = stage(logs, LogOptions(**{"dataset": "d"} | options), scratch, problem=declaration)
    values = declaration["reward"].get("values")
    problem = ProblemSpec(
        Labels(declaration["observations"]),
        Labels(declaration["actions"]),
        declaration["horizon"],
        Reward(tuple(values or declaration["reward"].values()), is_range=not values),
        features=tuple(Feature(*each) for each in declaration.get("features", {}).items()),
    )
    reading = ReadOptions(
        dataset=staged.options.dataset,
        mapping=parse_mapping(staged.options.mapping),
        last_row_terminates=staged.options.last_row is not None,
        skip_empty_labels=staged.options.empty_labels == "skip",
        missing_reward=staged.options.missing_reward,
    )
    [path] = staged.paths
    return read_log(path, problem, reading, scratch), path


def counts_of(logs, declaration, options, folder):
    """By dataset and cell, and the number of lines that the service is sent."""
    log, path = read(logs, declaration, options, folder)
    parts = log.parts
    counts = {(p.dataset, *cell[:-1]): cell[-1] for p in parts for cell in p.counts.tolist()}
    return counts | {p.dataset: p.rows for p in parts}, pq.read_metadata(path).num_rows


@pytest.mark.parametrize("case", CASES)
def test_the_counts_are_those_of_the_file(spark, log_file, tmp_path, case):
    columns, changes, options = CASES[case]
    file, declaration = log_file(columns), USUAL | changes
    direct, _ = counts_of(file, declaration, options, tmp_path)
    frame = spark.read.parquet(str(file)).repartition(3)
    counted, sent = counts_of(frame, declaration, options, tmp_path)
    assert counted == pytest.approx(direct, rel=1e-9)
    # The steps of episodes are not merged, because comparisons need their links.
    assert sent < LINES / (1 if "episode" in columns else 8)


@pytest.mark.parametrize("most", [10_000, 2_000], ids=["all rows", "a sample"])
def test_episodes_without_features_are_compared_whole(spark, monkeypatch, most):
    monkeypatch.setattr("ctpsrl_client.spark.counting.MOST_GROUPS", most)
    # The first action decides the second reward, which single steps cannot show.
    frame = spark.range(4000).selectExpr(
        "id div 2 AS episode",
        "id % 2 AS step",
        "int(id div if(id % 2 = 0, 2, 4) % 2) AS action",
        "int(id % 4 = 3) AS reward",
    )
    problem = ctpsrl.Problem(actions=2, horizon=2, reward={"values": [0, 1]})
    problem.put_dataset("d", confounded=False)
    problem.upload(frame, dataset="d")
    found = problem.compare("1", "0")
    assert found["verdict"] == "better"
    assert found["estimate"] == pytest.approx(1, abs=0.05)
    assert ("sampled" in [each["code"] for each in found["causes"]]) == (most < 4000)


@pytest.mark.parametrize(("number", "horizon"), [(0, 1), (1, 3)])
def test_the_documented_queries_give_the_counts_of_the_file(
    spark, log_file, tmp_path, number, horizon
):
    query = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)[number]
    file, declaration = log_file(EPISODES), USUAL | {"horizon": horizon}
    spark.read.parquet(str(file)).createOrReplaceTempView("logs")
    spark.sql(query).coalesce(1).write.parquet(str(tmp_path / "grouped"))
    [grouped] = (tmp_path / "grouped").glob("*.parquet")
    direct, _ = counts_of(file, declaration, {}, tmp_path)
    assert counts_of(grouped, declaration, {}, tmp_path)[0] == direct


def test_the_documented_upload_stores_the_files_bounds_once(spark, log_file, service_url, name):
    file = log_file("episode AS session, served_at, observation, action, {'spend': spend} AS cart")
    with Client(service_url) as client:
        direct, problem = client.problem(f"{name}-direct"), client.problem(name)
        for each in (direct, problem):
            each.put(**USUAL | {"reward": RANGE})
        spark.read.parquet(str(file)).createOrReplaceTempView("visits")
        example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
        for _ in range(2):
            exec(example, {"spark": spark, "problem": problem})
        columns = {"episode": "session", "time": "served_at", "reward": "cart.spend"}
        receipt = direct.upload(file, dataset="staff", columns=columns, missing_reward=0)
        [upload] = problem.uploads()
        assert (upload["rows"], upload["warnings"]) == (receipt["rows"], receipt["warnings"])
        ends = [
            [(i["reward"]["lower"], i["transitions"]["slack"]) for i in each.bounds()["items"]]
            for each in (direct, problem)
        ]
        np.testing.assert_allclose(*ends)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        (f"episode, {PLAIN}", {}, "have no order"),
        (f"episode, spend AS time, {PLAIN}", {}, "have no order"),
        (f"{PLAIN}, terminated", {}, "have no order"),
        (f"episode, step // 2 AS step, {PLAIN}", {}, "no step or the same one"),
        (f"episode, nullif(step, 3) AS time, {PLAIN}", BY_TIME, "no time or the same one"),
        (f"episode, 'soon' AS time, {PLAIN}", BY_TIME, "'time' is not a time.*'soon'"),
        ("observation, action, '1,5' AS reward", {}, "'reward' is not a plain number: '1,5'"),
        (f"{PLAIN}, -1 AS count", {}, "'count' is not a whole number"),
        (f"{EPISODES}, 2 AS count", {}, "has a count"),
        ("observation, action, step AS reward_sum, 5 AS count", {}, "more or less than"),
        ("observation, action, if(step = 6, 0.5, reward) AS reward", {}, "'0.5' is not one of"),
        ("observation, upper(action) AS action, reward", {}, "'X' is not a declared action"),
        (PLAIN, {"columns": {"reward": "sold"}}, "no column 'sold'"),
        ("action, reward", {}, "no column 'observation'"),
        (f"{PLAIN}, served_at", {"columns": {"reward_time": "served_at"}}, "may still lack"),
    ],
)
def test_a_bad_frame_is_refused_with_its_cause(
    spark, log_file, service_url, name, columns, options, words
):
    with Client(service_url) as client:
        (problem := client.problem(name)).put(**USUAL)
        with pytest.raises(RefusedError, match=words):
            problem.upload(spark.read.parquet(str(log_file(columns))), dataset="d", **options)
        assert problem.uploads() == []


def test_a_columns_name_earns_the_warning_that_it_would_in_a_file(spark, service_url, name):
    frame = spark.range(1000).selectExpr(
        "0 AS action", "id / 100 AS cost", "id % 7 AS clicks", "id + 50 AS impressions"
    )
    with Client(service_url) as client:
        (problem := client.problem(name)).put(actions=1, reward=RANGE)

        def warnings(**columns):
            return " ".join(
                problem.upload(frame, dataset="d", columns=columns, dry_run=True)["warnings"]
            )

        assert 'goal="min"' in warnings(reward="cost")
        assert '"reward_sum": "clicks"' in warnings(reward="clicks", count="impressions")
        assert warnings(reward="clicks") == ""


def test_one_reward_out_of_range_is_not_lost_in_the_mean(spark, service_url, name):
    frame = spark.range(1000).selectExpr("0 AS action", "if(id = 7, 10.5, id / 1000) AS reward")
    with Client(service_url) as client:
        (problem := client.problem(name)).put(actions=1, reward=RANGE)
        with pytest.raises(RefusedError, match=r"'10\.5' is not between 0 and 10"):
            problem.upload(frame, dataset="d")
        with pytest.raises(ValueError, match="join the rewards in Spark"):
            problem.upload(frame, dataset="d", rewards=frame)
        in_a_map = frame.selectExpr("action", "map('Paid', reward / 2) AS extra")
        assert (
            problem.upload(in_a_map, dataset="d", columns={"reward": "extra.Paid"})["rows"] == 1000
        )


MOST = 1000
WIDE = """observation, action, served_at AS time, sin(epoch(served_at)) AS x,
    0.45 + cos(epoch(served_at)) / 20 AS chance"""
FEATURES = {"features": {"x": "number"}}


@pytest.fixture
def sampled(spark, log_file, tmp_path, monkeypatch):
    """Read a log that is over the limit, both as a file and through Spark."""

    def both(columns, changes, options):
        file, declaration = log_file(columns), USUAL | FEATURES | changes
        frame = spark.read.parquet(str(file)).repartition(3)
        direct, _ = read(file, declaration, options, tmp_path)
        log, path = read(frame, declaration, options, tmp_path)
        assert 0.95 * MOST < np.count_nonzero(pq.read_table(path)["row_sampling_rate"]) <= MOST
        return direct, log, lambda: read(frame.coalesce(1), declaration, options, tmp_path)[1], path

    monkeypatch.setattr("ctpsrl_client.spark.counting.MOST_GROUPS", MOST)
    return both


def cells(part):
    return {cell[:-1]: cell[-1] for cell in part.counts.tolist()}


def rows_of(log, part, rate=1.0):
    stored = SampledChunks([c.read_bytes() for c in part.chunks], rate, log.problem.horizon, 0)
    return RowBatch.join(list(StoredSteps([stored], log.problem)))


def whole_rows(rows, *more):
    columns = rows.times, rows.units.to_pylist(), rows.features[0], rows.propensities, rows.weights
    return set(zip(*columns, rows.actions, np.nan_to_num(rows.rewards, nan=-1), *more, strict=True))


def test_too_many_rows_become_exact_counts_and_a_sample_of_whole_units(sampled):
    columns = f"""{WIDE}, spend AS reward, if(episode < 20, 'trial', 'staff') AS dataset,
        if(episode % 5 < 2, 'robot', 'c' || episode // 4) AS unit"""
    options = {"dataset": None, "columns": {"propensity": "chance"}}
    direct, log, *_ = sampled(columns, {"horizon": 1, "reward": RANGE}, options)
    (staff, trial), originals = (sorted(e.parts, key=lambda p: p.dataset) for e in (log, direct))
    for part, original in zip((staff, trial), originals, strict=True):
        found, expected = cells(part), cells(original)
        assert found.keys() == expected.keys()
        for cell, weight in expected.items():
            is_plain = cell[0] < Table.REWARDS_BY_ODDS or cell[0] == Table.PROPENSITIES
            assert found[cell] == pytest.approx(weight, rel=1e-9 if is_plain else 0.02)
            if cell[0] == Table.REWARDS_BY_ODDS:
                assert found[cell] == pytest.approx(weight, rel=1e-3)
    assert (trial.sampling_rate, trial.summarised) == (1, 0)

    rows, every, rate = rows_of(log, staff), rows_of(direct, originals[0]), staff.sampling_rate
    assert whole_rows(rows) < whole_rows(every)
    assert f"sample of {len(rows):,} has its features" in " ".join(log.warnings)
    # The service would draw the same customers. One that is too large is drawn row by row.
    is_robot, was_robot = (np.array(each.units) == "robot" for each in (rows, every))
    assert whole_rows(rows[~is_robot]) == whole_rows(
        every[~was_robot & (draws_of(every.units) < rate)]
    )
    assert abs(is_robot.sum() - rate * was_robot.sum()) < 4 * np.sqrt(rate * was_robot.sum())


def test_a_sample_has_whole_episodes_even_if_their_unit_changes(sampled):
    columns = f"""{WIDE}, reward, episode, step, terminated,
        if(step = 3, 'guest', 'c' || episode // 3) AS unit"""
    direct, log, *_ = sampled(columns, {}, {"columns": {"propensity": "chance"}})
    [part], [original] = log.parts, direct.parts
    assert cells(part) == pytest.approx(cells(original), rel=1e-8)
    rows, expected = rows_of(log, part), rows_of(direct, original, part.sampling_rate)
    assert whole_rows(rows, rows.following, rows.continues) == whole_rows(
        expected, expected.following, expected.continues
    )
    assert rows.continues.any()


def test_equal_rows_without_ids_are_drawn_one_by_one_whatever_the_partitions(sampled):
    columns = "observation, action, reward, if(step < 3, 0, sin(epoch(served_at))) AS x"
    direct, log, again, path = sampled(columns, {"horizon": 1}, {})
    [part], [original] = log.parts, direct.parts
    assert cells(part) == cells(original)
    rows, every = rows_of(log, part), rows_of(direct, original)
    for kind in (0, 1):
        drawn, n = (
            each.weights[(each.features[0] == 0) & (each.rewards == kind)].sum()
            for each in (rows, every)
        )
        rate = part.sampling_rate
        assert abs(drawn - n * rate) < 4 * np.sqrt(n * rate * (1 - rate))
    assert again().read_bytes() == path.read_bytes()


def test_a_sample_has_the_picks_of_a_candidate(sampled):
    columns = (
        f"{PLAIN}, sin(epoch(served_at)) AS x, if(x > 0, 'y', if(x < -0.5, 'x', NULL)) AS Pick"
    )
    _, log, *_ = sampled(columns, {"horizon": 1}, {"columns": {"candidate": "Pick"}})
    rows = rows_of(log, log.parts[0], log.parts[0].sampling_rate)
    x, actions = rows.features[0], log.problem.actions
    expected = np.select([x > 0, x < -0.5], [actions.index("y"), actions.index("x")], -1)
    assert rows.candidates["pick"].tolist() == expected.tolist()


def test_rows_that_fit_keep_their_rewards_and_a_repeated_episode(spark, log_file, tmp_path):
    file = log_file("episode, observation, action, round(spend / 3) AS reward")
    declaration = USUAL | {"horizon": 1, "reward": RANGE}

    def decisions(logs):
        log, _ = read(logs, declaration, {}, tmp_path)
        rows = rows_of(log, log.parts[0])
        rows = rows[np.repeat(np.arange(len(rows)), rows.weights.astype(int))]
        return sorted(zip(rows.clusters.to_pylist(), map(str, rows.rewards), strict=True))

    assert decisions(spark.read.parquet(str(file))) == decisions(file)


def test_unread_columns_that_change_the_answer_are_used_or_refused(spark):
    visits = spark.range(2000).selectExpr(
        "id % 200 AS member",
        "id % 400 AS session",
        "id % 7 AS weekday",
        "id % 2 * (id % 10) AS step_size",
        "id % 2 AS action",
        "int(id % 3 = 0) AS reward",
    )
    problem = ctpsrl.Problem(actions=2, reward={"values": [0, 1]})

    def facts(frame, **columns):
        receipt = problem.upload(frame, dataset="d", columns=columns, dry_run=True)
        return " ".join(receipt["summary"]["facts"])

    assert "cluster from 'member'" in facts(visits)
    assert "cluster" not in facts(visits.drop("member", "session"))
    stores = visits.selectExpr("*", "member % 6 AS store")
    with pytest.raises(RefusedError, match="Each of the 6 values of 'store' has one action"):
        facts(stores)
    delayed = stores.selectExpr("*", "if(reward = 1, timestamp_seconds(17e8 + member), NULL) paid")
    with pytest.raises(RefusedError, match="'paid' shows that rewards arrive some time after"):
        facts(delayed)
    assert "cluster" not in facts(delayed, cluster=[], reward_time=[])


def test_metrics_are_kept_by_grouping_on_them_too(spark):
    frame = spark.range(200).selectExpr(
        "if(id % 2 = 0, 'x', 'y') AS action", "0 AS reward", "if(id % 4 = 0, true, null) AS gone"
    )
    metrics = {"gone": {"min": 0, "max": 1, "goal": "min", "default": 0}}
    problem = ctpsrl.Problem(actions=[*"xy"], reward={"values": [0, 1]}, metrics=metrics)
    with warnings.catch_warnings(action="ignore"):
        problem.upload(frame, dataset="d")
    assert problem.compare("x", "y", metric="gone", gamma=1)["estimate"] == pytest.approx(0.5)
    totals = frame.selectExpr("action", "gone", "reward AS reward_sum", "9 AS count")
    with pytest.raises(RefusedError, match="'gone' holds totals"):
        problem.upload(totals, dataset="e")


def test_features_are_kept_by_grouping_on_them_too(spark, log_file, tmp_path):
    file = log_file("""action, reward, nullif(step, 2) / 2 AS "a.ge", step * 1e7 AS code,
        {'plan': policy, 'ended': terminated} AS features""")
    features = {"a.ge": "number"} | dict.fromkeys(("code", "plan", "ended"), "category")

    def stored(logs):
        problem = ctpsrl.Problem(actions=[*"xy"], reward={"values": [0, 1]}, features=features)
        with pytest.warns(UserWarning, match="The reward is unknown"):
            problem.upload(logs, dataset="d")
        export = problem.export_logs(tmp_path / "export.parquet")
        return duckdb.sql(f"""SELECT action, reward, "a.ge", code, plan, ended, sum(count)
            FROM '{export}' GROUP BY ALL ORDER BY ALL""").fetchall()

    assert stored(spark.read.parquet(str(file))) == stored(file)


@pytest.mark.parametrize(
    "unit",
    [
        "'12345678901234567' || step",
        "('12345678901234567' || step)::DECIMAL(38, 9)",
        "(1e7 + step)::DOUBLE",
        "encode('c' || step)",
        "unhex('ff0' || step)",
        "TIMESTAMPTZ '2024-05-01 10:00:00.25+02' + INTERVAL (step) HOUR",
    ],
)
def test_units_and_days_are_those_of_the_file(spark, log_file, tmp_path, unit):
    file = log_file(f"encode(action) AS action, 1 AS reward, {unit} AS who, served_at AS time")

    def stored(logs):
        problem = ctpsrl.Problem(actions=[*"xy"], reward={"values": [0, 1]})
        problem.upload(logs, dataset="d", columns={"unit": "who"})
        export = problem.export_logs(tmp_path / "export.parquet")
        return duckdb.sql(f"""SELECT action, unit, floor(epoch(time) / 86400), sum(count)
            FROM '{export}' GROUP BY ALL ORDER BY ALL""").fetchall()

    assert stored(spark.read.parquet(str(file))) == stored(file)


def test_the_baseline_arms_probability_is_no_propensity(spark, tmp_path):
    problem = ctpsrl.Problem(actions=[*"xy"], reward={"values": [0, 1]})
    agent = problem.agent(traffic=0)
    served = agent.decide_batch([{"baseline": "x"}] * 5)
    agent.record([{"episode": each["episode"], "reward": 1} for each in served])
    file = agent.export_decisions(tmp_path / "baseline.parquet", arm="baseline")
    problem.upload(spark.read.parquet(str(file)), dataset="baseline")
    assert "propensity" not in pq.read_schema(problem.export_logs(tmp_path / "log.parquet")).names


def test_a_policy_is_applied_on_the_cluster(spark, tmp_path):
    def on_the_cluster(table):
        pq.write_table(table, path := tmp_path / f"{uuid.uuid4().hex}.parquet")
        return spark.read.parquet(str(path))

    policy, cases = shop.fitted().policy("rules"), shop.customers(200, seed=4).assign(action="old")
    frame = on_the_cluster(pa.table(cases))
    found, expected = policy.assign(frame).toArrow(), policy.assign(cases).to_frame("pyarrow")
    assert found.column_names == [*cases, *(f"assigned_{name}" for name in expected.column_names)]
    assert found["assigned_action"].to_pylist() == expected["action"].to_pylist()
    assert found["id"].to_pylist() == list(cases["id"])
    np.testing.assert_allclose(found[-1].to_numpy(), expected[-1].to_numpy())
    with pytest.raises(RefusedError, match="no column 'channel'"):
        policy.assign(frame.drop("channel"))
    with pytest.raises(Exception, match="'vip' is not an observation"):
        policy.assign(frame.replace("new", "vip")).select("assigned_action").collect()

    frame = on_the_cluster(table := generated.table(150))
    for each in (generated.Policies(4).rules(), generated.Policies(1).model()):
        sql = PolicyWriter(each, generated.FIELDS, "spark").action()
        actions = frame.selectExpr(sql).toArrow()[0]
        assert actions.to_pylist() == generated.assigned(each, table)["action"].to_pylist()
