"""Rewards as totals, in a second log, empty, or spelled as money."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Reward
from ctpsrl.inference.counts import Table
from ctpsrl.ingest import Format, ReadOptions
from ctpsrl.ingest.columns import meaning_of
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.parser.keys import keys_of
from tests.ingest.reading import (
    BINARY,
    Read,
    between,
    errors,
    exported,
    problem_of,
    proposed,
    refusal,
    written,
)

ONE = problem_of("all")
MONEY = problem_of("all", reward=between(-20, 5000))
TEN = problem_of("all", reward=between(0, 10))
TOTALS = "action,count,reward_sum\n"


def test_totals_of_two_values_are_counted_exactly():
    text = 'action,impressions,clicks\nx,"10,000","1,300"\ny,1000,90\ny,0,0\ny,7,\n'
    mapping = ["count:impressions", "reward_sum:clicks"]
    assert proposed(text, map=mapping) == ONE
    read = Read(text, ONE, map=mapping)
    assert list(read.rewards.values()) == [8700, 1300, 7, 910, 90]
    assert "each one of 0, 1 and add up to 'clicks'" in read.log.row_meaning
    assert Read(text, ONE, map=mapping, missing_reward=0).rewards["all", "y", 0] == 917


def test_totals_in_a_range_have_the_widest_spread_unless_of_one_decision():
    read = Read(TOTALS + "x,4,10\ny,1,5\n", TEN)
    assert read.table(Table.SQUARES) == {("all", "x", 0): 1, ("all", "y", 0): 0.25}
    assert read.total_reward == 15
    assert read.warns("For 4 decisions", "largest possible")


@pytest.mark.parametrize(
    ("line", "reward", "code"),
    [
        ("x,3,4", BINARY, "reward_out_of_range"),
        ("x,100,0.03", BINARY, "reward_out_of_range"),
        ("x,0,1", between(0, 10), "reward_out_of_range"),
        ("x,2,3", between(2, 10), "reward_out_of_range"),
        ("x,,1", BINARY, "total_without_count"),
        ("x,4,4", Reward((0.0, 1.0, 2.0)), "total_of_many_values"),
        ("x,1,1.5", Reward((0.0, 1.0, 2.0)), "reward_out_of_range"),
    ],
)
def test_a_total_that_cannot_be_counted_is_refused(line, reward, code):
    [(_, column, _, found)] = errors(TOTALS + line, problem_of("all", reward=reward))
    assert (column, found) == ("reward_sum", code)


def test_a_total_needs_a_count_and_gives_way_to_a_reward():
    assert refusal("action,reward_sum\nx,1\n", ONE).extra["missing"] == ["count"]
    running = "action,reward,reward_sum,count\nx,1,7,1\nx,,7,1\n"
    assert Read(running, ONE).rewards == {("all", "x", "?"): 1, ("all", "x", 1): 1}
    assert refusal(running, ONE, map=["reward:a", "reward_sum:b"]).code == "invalid_mapping"


def test_no_range_is_proposed_from_the_means_of_groups():
    with pytest.raises(Invalid, match="`reward=MIN"):
        proposed(TOTALS + "x,100,250.5\ny,100,300\n")
    assert proposed(TOTALS + "x,1,250.5\ny,1,300\n").reward == between(250.5, 300)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from("bc"), st.integers(2, 10)), min_size=1
    ),
    st.sampled_from(Format),
)
def test_totals_give_the_bounds_counts_and_export_again(steps, format):
    problem = problem_of(horizon=2, reward=between(2, 10))
    rows = [
        {"observation": o, "action": "x", "next_observation": n, "reward": r} for o, n, r in steps
    ]
    groups = {}
    for row in rows:
        key = row["observation"], row["next_observation"]
        group = groups.setdefault(key, row | {"count": 0, "sum": 0})
        group["count"] += 1
        group["sum"] += row["reward"]
    whole = Read(written(rows, Format.CSV), problem)
    summed = Read(written(list(groups.values()), Format.CSV), problem, map=["reward_sum:sum"])
    for table in (Table.REWARDS, Table.TRANSITIONS):
        assert summed.table(table) == pytest.approx(whole.table(table))
    again = Read(exported([summed], problem, format), problem, format)
    assert again.parts["d"].counts.tolist() == summed.parts["d"].counts.tolist()


def test_an_export_gains_its_totals_after_lines_without(monkeypatch):
    reads = [Read("action,reward\nx,1\nx,\n", ONE), Read(TOTALS + "y,5,2\n", ONE)]
    monkeypatch.setattr(engine, "BATCH_ROWS", 3)
    content = exported([*reads, reads[0]], ONE, Format.CSV)
    assert list(Read(content, ONE).rewards.values()) == [2, 2, 3, 2]
    assert proposed(content) == ONE


def test_a_total_read_as_a_reward_is_not_made_into_a_range():
    text = "action,impressions,clicks\nx,10000,300\ny,1000,90\n"
    mapping = ["reward:clicks", "count:impressions"]
    with pytest.raises(Invalid, match="`map=reward_sum:clicks`"):
        proposed(text, map=mapping)
    assert "`map=reward_sum:clicks`" in refusal(text, ONE, map=mapping).detail
    assert Read(text, MONEY, map=mapping).warns("`map=reward_sum:clicks`")
    assert Read(text, MONEY, map=mapping[:1]).warns("`map=count:impressions`", "reward_sum:clicks")
    assert proposed(text, map=[*mapping, "reward_sum:"]).reward == between(90, 300)
    assert Read(text, MONEY, map=[*mapping, "reward_sum:"]).warnings == []


def test_rates_are_given_the_range_of_a_share():
    text = "action,count,reward\nx,100,0.03\ny,100,4%\n"
    assert proposed(text).reward == between(0, 1)
    assert Read(text, TEN).warns("the total or the mean")


@pytest.mark.parametrize(
    "lines",
    [
        ["x,900,0", "x,100,20", "y,950,0", "y,50,50"],
        [f"{action},{50 * stars},{stars}" for action in "xy" for stars in range(1, 6)],
        [f"x,{1 + cents % 3},{cents / 100}" for cents in range(500)],
    ],
)
def test_lines_grouped_by_their_reward_earn_no_warning(lines):
    assert Read("action,count,reward\n" + "\n".join(lines), MONEY).warnings == []


def test_empty_rewards_leave_room_for_0_or_mean_what_they_are_said_to():
    text = "action,reward\nx,20\nx,20\ny,50\ny,\ny,NULL\n"
    problem = proposed(text)
    assert problem.reward == between(0, 50)
    assert proposed(text, missing_reward=-5).reward == between(-5, 50)
    unknown, zero = Read(text, problem), Read(text, problem, missing_reward=0)
    assert unknown.warns("unknown on 2 rows", "`missing_reward=0`")
    assert (zero.warnings, zero.log.empty_rewards, zero.log.missing_reward) == ([], 2, 0)
    for read, mean in ((unknown, 50), (zero, 50 / 3)):
        found = [
            (each.action, each.decisions, each.mean_reward) for each in read.parts["d"].actions
        ]
        assert found == [("x", 2, pytest.approx(20)), ("y", 3, pytest.approx(mean))]
    assert Read(exported([zero], problem, Format.CSV), problem).rewards == zero.rewards
    narrow = problem_of("all", reward=between(20, 50))
    assert Read(text, narrow).warns("may be wrong", "allows 0")
    assert "`missing_reward`" in refusal(text, narrow, missing_reward=0).detail
    with pytest.raises(Invalid, match="`missing_reward`"):
        proposed(text, missing_reward=float("nan"))


DECISIONS = "id,action\n1,x\n2,x\n3,y\n4,y\n"
BY_ID = {"map": ["episode:id", "reward:paid"]}


def test_rewards_are_joined_and_nothing_is_dropped_in_silence(tiny_batches):
    rewards = "paid,id\n2,3\n,2\n5,1\n7,9\n1,3\n8,\n"
    read = Read(DECISIONS, TEN, rewards=rewards, **BY_ID)
    assert [(each.decisions, each.mean_reward) for each in read.parts["d"].actions] == [
        (2, 5),
        (2, pytest.approx(3)),
    ]
    assert read.warns("2 rewards of the second log with no decision", "Line 5 has one")
    assert read.warns("several rewards for 1 decision", "added up")
    assert read.warns("unknown on 2 rows", "`missing_reward=0`")
    assert proposed(DECISIONS, rewards=rewards, **BY_ID).reward == between(0, 5)
    assert Read(DECISIONS, TEN, rewards="id,paid\n", **BY_ID).warns("no line with a reward")
    zero = Read(DECISIONS, TEN, rewards=rewards, missing_reward=0, **BY_ID)
    assert zero.parts["d"].mean_reward == pytest.approx(2)


@pytest.mark.parametrize(
    ("decisions", "rewards", "cause"),
    [
        (DECISIONS, "id,paid\n1,1\n1,3\n", "'1' has several rewards whose sum is not"),
        (DECISIONS, "id,paid\n9,8\n2,\n1,7\n", "rewards' log: Line 4, column 'paid': '7' is not"),
        (DECISIONS, "key,paid\n1,1\n", "`map=reward_episode:COLUMN`"),
        (DECISIONS + "1,y\n", "id,paid\n1,1\n", "'1' has several decisions"),
        (DECISIONS, "id,paid\n01,1\n", "ids such as '01', and the decisions such as '1'"),
        (DECISIONS, "id,paid\n1,1\n2,lots\n", "In the rewards' log: Line 3, column 'paid'"),
        (DECISIONS, "key,paid\n1,1\n", "In the rewards' log: The log has no column 'id'"),
    ],
)
def test_rewards_that_do_not_fit_are_refused(decisions, rewards, cause):
    assert cause in refusal(decisions, ONE, rewards=rewards, **BY_ID).detail


def test_a_sum_past_the_range_counts_as_its_end_as_live_events_do():
    rewards = "id,paid\n1,8\n1,8\n2,0\n3,8\n3,8\n3,-8\n4,0\n"
    read = Read(DECISIONS, TEN, rewards=rewards, **BY_ID)
    assert [each.mean_reward for each in read.parts["d"].actions] == pytest.approx([5, 4])


def test_the_rewards_may_have_their_own_name_for_the_id():
    mapping = ["episode:id", "reward:paid", "reward_episode:visit"]
    read = Read(DECISIONS, TEN, rewards="id,visit,paid\n1,3,8\n", missing_reward=0, map=mapping)
    assert [each.mean_reward for each in read.parts["d"].actions] == pytest.approx([0, 4])
    assert "second log" in refusal(DECISIONS, TEN, map=mapping).detail


def test_rewards_join_on_the_step_or_go_to_the_last_line():
    problem = problem_of(actions="x", horizon=2)
    text = "episode,step,observation,action\ne,1,b,x\nf,0,c,x\ne,0,a,x\n"

    def rewarded(rewards):
        read = Read(text, problem, rewards=rewards, missing_reward=0)
        return {seen for seen, _, reward in read.rewards if reward}, read.warns("last line")

    assert rewarded("episode,step,reward\ne,0,1\nf,0.0,1\n") == ({"a", "c"}, False)
    assert rewarded("episode,reward\ne,1\n") == ({"b"}, True)


def test_datasets_that_share_an_id_need_a_dataset_on_the_reward():
    text = "dataset,episode,action,reward\np,1,x,0\nq,1,x,0\n"
    read = Read(text, ONE, dataset=None, rewards="dataset,episode,reward\nq,1,1\n")
    assert [part.mean_reward for part in read.parts.values()] == [None, 1]
    assert read.warns("Both logs have a column 'reward'")
    found = errors(text, ONE, dataset=None, rewards="episode,reward\n1,1\n")
    assert [code for *_, code in found] == ["ambiguous_reward"]


def test_ids_that_differ_in_a_few_digits_have_keys_of_their_own():
    ids = pa.array([f"{first:08d}{second:08d}" for first in range(400) for second in range(400)])
    assert len(np.unique(keys_of(ids))) == len(ids)
    assert (keys_of(ids[7:]) == keys_of(ids)[7:]).all()


def test_an_uploads_meaning_has_what_decides_its_rewards(tmp_path):
    for name, text in {"a": "1", "same": "1", "other": "2"}.items():
        (tmp_path / name).write_text(text)
    a, same, other = (
        meaning_of(ReadOptions(rewards=(tmp_path / name,))) for name in ("a", "same", "other")
    )
    assert a == same != other
    assert meaning_of(ReadOptions(missing_reward=0)) != meaning_of(ReadOptions())
    assert meaning_of(ReadOptions(header_line=0)) != meaning_of(ReadOptions())


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("$1,234.50", 1234.5),
        ("$1,234", 1234),
        ("($12.00)", -12),
        ("$ (12.00)", -12),
        ("-£12.5", -12.5),
        ("$-12", -12),
        ("12.00-", -12),
        ("$ -  ", 0),
        ("1.234,50\xa0€", 1234.5),
        ("R$ 12,50", 12.5),
        ("12.5%", 0.125),
        ("-3,5 %", -0.035),
    ],
)
def test_money_and_percentages_are_numbers(text, number):
    assert Read(f'action,reward\nx,"{text}"\n', MONEY).total_reward == pytest.approx(number)


@pytest.mark.parametrize("text", ["-", "%", "$", "($12", "-(12)", "$12€", "12%%", ".ab"])
def test_what_only_resembles_money_is_refused(text):
    assert errors(f"action,reward\nx,{text}\n", MONEY) == [(2, "reward", text, "not_a_number")]


def test_currencies_are_not_mixed():
    assert errors("action,reward\nx,$1\nx,2\nx,€3\n", MONEY) == [
        (4, "reward", "€3", "mixed_currencies")
    ]


def test_missing_values_of_stata_sas_and_warehouses_are_unknown():
    text = "action,reward\n" + "".join(f"x,{m}\n" for m in [".", ".a", ".Z", "._", r"\\N", "--"])
    assert Read(text, ONE).rewards == {("all", "x", "?"): 6}


@pytest.mark.parametrize("size", ["n", "Freq", "size", "COUNT(*)", "f0_", "_col3", "users"])
def test_lines_grouped_by_their_reward_with_an_unread_count_earn_a_warning(size):
    groups = ["x,0,970", "x,1,30", "y,0,910", "y,1,90"]
    text = f"day,action,reward,{size}\n" + "".join(f"{d},{g}\n" for d in "12" for g in groups)
    assert Read(text, ONE).warns(f"`map=count:{size}`")
    assert list(Read(text, ONE, map=[f"count:{size}"]).rewards.values()) == [1940, 60, 1820, 180]


@pytest.mark.parametrize("first", ["{}", "web"])
def test_single_decisions_beside_a_column_named_like_a_count_earn_none(first):
    lines = (f"{first.format(i)},{'xy'[i % 2]},{i % 3 % 2},{10 + i}\n" for i in range(12))
    assert Read("user,action,reward,size\n" + "".join(lines), ONE).warnings == []


def test_a_rate_beside_an_unread_count_is_not_taken_for_a_total():
    read = Read("action,users,rate\nx,100,0.03\ny,100,0.09\n", TEN, map=["reward:rate"])
    assert read.warns("`map=count:users`", "their mean")
    assert not read.warns("reward_sum")
