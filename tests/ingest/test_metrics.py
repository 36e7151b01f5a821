"""Reading the columns of metrics, in the forms that people save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctpsrl
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Metric
from ctpsrl.ingest.importer.metrics import metric_spec, parse_metrics
from ctpsrl_client import RefusedError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

METRICS = {
    "left": {"min": 0, "max": 1, "goal": "min", "default": 0},
    "Order value": {"min": -10, "max": 5000, "goal": "max"},
}


@pytest.fixture
def read(tmp_path):
    """Uploads files, given by their text, and returns the stored values of both metrics."""

    def read(*texts, suffix="csv", rewards=None, horizon=1, **options):
        actions, reward = ["a", "b"], {"values": [0, 1]}
        problem = ctpsrl.Problem(actions=actions, reward=reward, horizon=horizon, metrics=METRICS)
        files = [tmp_path / f"part-{k}.{suffix}" for k in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text) if isinstance(text, str) else pq.write_table(text, file)
        if rewards:
            options["rewards"] = tmp_path / "outcomes.csv"
            options["rewards"].write_text(rewards)
        read.receipt = problem.upload(files, dataset="test", **options)
        table = pq.read_table(problem.export_logs(tmp_path / "export.parquet")).to_pydict()
        return [table.get(name) for name in METRICS]

    return read


def test_flags_and_numbers_are_read_as_rewards_are(read):
    text = 'action,reward,LEFT,order_value\na,1,TRUE,"$1,200.50"\nb,0,no,(3)\na,0,,NA\n'
    assert read(text) == [[1, 0, 0], [1200.5, -3, None]]
    assert "Metrics: 'left', 'Order value'." in read.receipt["summary"]["facts"]
    assert read("action;reward;order value\na;1;2,5\n") == [None, [2.5]]
    assert (
        "Not measured, as the log has no such column: 'left'." in read.receipt["summary"]["facts"]
    )
    table = pa.table({"action": ["a", "b"], "reward": [0, 1], "left": [True, None]})
    assert read(table, suffix="parquet") == [[1, 0], None]


def test_a_nested_metric_is_found_however_rare_it_is(read):
    rows = [{"action": "a", "reward": 0}] * 150 + [
        {"action": "b", "reward": 0, "metrics": {"left": 1}}
    ]
    assert read("\n".join(map(json.dumps, rows)), suffix="ndjson") == [[0] * 150 + [1], None]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("action,reward,left\na,1,0\nb,1,2\n", "Line 3, column 'left': '2' is not between 0 and 1"),
        ("action,reward,left\na,1,maybe\n", "Line 2, column 'left': 'maybe' is not a number"),
        ('action,reward,order value\na,1,"1,200"\n', "could have decimals or a thousands"),
        ("action,count,reward_sum,left\na,9,1,10\n", "'10' is not a total of the row's count"),
    ],
)
def test_a_bad_value_refuses_the_log(read, text, reason):
    with pytest.raises(RefusedError, match=reason):
        read(text)


def test_a_metric_is_given_as_the_reward_is(read):
    assert read("action,count,reward,left\na,9,1,1\nb,9,0,\n")[0] == [1, 0]
    totals = "action,count,reward_sum,left\na,9,1,7\nb,9,0,\nb,1,1,1\na,5,,1\n"
    assert read(totals)[0] == [7, 0, 1, None]


def test_files_that_lack_the_column_do_not_get_its_default(read):
    with pytest.raises(RefusedError, match=r"part-0\.csv' has no column 'left'"):
        read("action,reward\na,1\n", "action,reward,left\nb,1,1\n")
    assert read("action,reward\na,1\n", "action,reward,order value\nb,1,7\n")[1] == [None, 7]


def test_metrics_are_joined_from_the_log_of_rewards(read):
    decisions = "episode,action\nv1,a\nv2,b\nv3,a\n,a\n"
    outcomes = "episode,reward,left,order value\nv1,1,,20\nv2,,yes,\nv1,0,,5\nv9,1,1,1\n"
    assert read(decisions, rewards=outcomes) == [[0, 1, 0, None], [25, None, None, None]]
    with pytest.raises(RefusedError, match="rewards' log: Line 3, column 'left': '4' is not"):
        read(decisions, rewards=outcomes.replace("yes", "4"))
    both = "episode,action,left\nv1,a,1\nv2,b,0\n"
    assert read(both, rewards="episode,reward\nv1,1\n")[0] == [1, 0]
    assert read(both, rewards=outcomes)[0] == [0, 1]
    assert "Only that of the second is read" in " ".join(read.receipt["warnings"])


def test_values_stay_with_their_rows_when_episodes_are_sorted(read):
    text = "episode,step,action,reward,order value\ne,1,a,0,2\nf,0,a,0,3\ne,0,a,0,1\n"
    assert read(text, horizon=2)[1] in ([1, 2, 3], [3, 1, 2])


def test_a_metric_is_neither_a_cluster_nor_an_observation(read):
    rows = (f"{'ab'[k // 10 % 2]},{k % 3 // 2},{k // 10}" for k in range(600))
    text = "action,reward,order value\n" + "\n".join(rows)
    read(text)
    assert "cluster" not in " ".join(read.receipt["summary"]["facts"])
    with pytest.raises(RefusedError, match="both a metric and the observation"):
        read(text, columns={"observation": "order value"})


def test_a_decision_logs_own_columns_are_not_taken_for_a_later_metric(tmp_path):
    problem = ctpsrl.Problem(actions=["a", "b"], reward={"values": [0, 1]})
    agent = problem.agent("web")
    agent.record([{"episode": agent.decide()["episode"], "reward": 1}])
    file = agent.export_decisions(tmp_path / "decisions.csv")
    problem.put(metrics={"late": METRICS["left"]})
    facts = problem.upload(file, dataset="own")["summary"]["facts"]
    assert "Not measured, as the log has no such column: 'late'." in facts


def test_declarations_are_parsed_from_text():
    metrics = [Metric("a=b", -1.5, 2e15 / 2, "max"), Metric("left", 0, 1, "min", 0)]
    assert parse_metrics(["a=b=-1.5..1e15,MAX", "left=0..1,min,default=0"]) == metrics
    assert parse_metrics(map(metric_spec, metrics)) == metrics
    for specs in (["left"], ["left=0..1"], ["a=1..0,min"], ["a=0..1,min", "a=0..1,max"]):
        with pytest.raises(Invalid) as refused:
            parse_metrics(specs)
        assert refused.value.code == "invalid_metric"
