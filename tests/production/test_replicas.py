"""Several processes on one PostgreSQL, with no sticky routing."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from alembic import command

from ctpsrl.storage.sql import episodes, tables
from ctpsrl.storage.sql.connect import _alembic, is_migrated, open_database, open_migrated
from tests.behaviour.test_repeated_rows import table
from tests.production.crowd import HORIZON, Crowd
from tests.support import Server, eventually
from tests.support.calls import (
    OFFERS,
    ProblemCalls,
    assert_counts_equal_a_recount,
    lines,
    ok,
    refused,
    rows_of,
    select,
)


@pytest.fixture(scope="module")
def replicas(postgres):
    """Started together on an empty database, so that both migrate it."""
    url = postgres.new_database()
    with Server(url).launch() as first, Server(url).launch() as second:
        yield first.wait_until_ready(), second.wait_until_ready()


@pytest.fixture
def clients(replicas):
    with ExitStack() as stack:
        yield [stack.enter_context(replica.client()) for replica in replicas]


def at_once(*calls):
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def test_a_migration_waits_for_another_and_finds_its_work_done(postgres):
    url = postgres.new_database()
    waiting = sa.text("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
    with closing(open_database(url)) as database, ThreadPoolExecutor(1) as pool:
        with database.migrating() as connection:
            other = pool.submit(open_migrated, url)
            eventually(lambda: select(url, waiting))
            command.upgrade(_alembic(connection), "head")
        other.result().close()
        assert is_migrated(database)


def test_any_step_may_reach_any_replica(replicas, clients, name):
    problem = ProblemCalls.declare(clients[0], name, horizon=HORIZON)
    with Crowd(problem, problem.agent(), [replica.url for replica in replicas]) as crowd:
        crowd.go_on(10)
    assert crowd.failures == []
    crowd.assert_nothing_lost(replicas[0].database_url)


def test_replicas_that_race_on_an_episode_follow_one_policy(replicas, clients, name):
    agent = ProblemCalls.declare(clients[0], name, horizon=3, actions=30).agent()
    first, second = (agent.via(http) for http in clients)
    served = {}
    for episode in map(str, range(40)):
        # Each draws for a different first step, and both ask for the third.
        served[episode] = at_once(
            lambda e=episode: (first.act(e, 0), ok(first.ask(e, 2))),
            lambda e=episode: (second.act(e, 1), ok(second.ask(e, 2))),
        )

    url = replicas[0].database_url
    agent_id = agent.stored_id(url)
    assert len(rows_of(url, tables.policies, agent_id)) == agent.counts()["episodes"] == 40
    stored = rows_of(url, tables.episodes, agent_id)
    with closing(open_database(url)) as database, database.read() as connection:
        for row in stored:
            best = episodes.load_policy(connection, row.policy_id).ranking[:, 0, 0]
            (step_0, one), (step_1, other) = served[row.episode]
            assert [step_0, step_1, one["action"]] == [str(action) for action in best]
            assert one["action"] == other["action"]
            assert one["replayed"] != other["replayed"]


def test_overlapping_uploads_to_both_count_once(clients, name):
    problem, log = ProblemCalls.declare(clients[0], name), table(1000).assign(observation="new")
    for start in range(0, 1000, 250):
        pieces = log[max(start - 50, 0) : start + 200], log[start + 50 : start + 250]
        at_once(
            *(
                lambda h=h, p=piece: ok(problem.via(h).upload_file("x", p.to_csv(index=False)))
                for h, piece in zip(clients, pieces, strict=True)
            )
        )
        assert ok(problem.get("/datasets/x"))["rows"] == start + 250


def test_a_flag_evaluated_on_both_is_decided_once(clients, name):
    agent = ProblemCalls.declare(clients[0], name).agent()
    for unit in range(30):
        found = at_once(*(lambda h=h, u=unit: agent.via(h).flag(u) for h in clients * 2))
        assert found == found[:1] * 4
    assert agent.counts()["decisions"] == 30


def test_a_reward_and_an_upload_sent_to_both_count_once(replicas, clients, name):
    problem = ProblemCalls.declare(clients[0], name)
    agent, names = problem.agent(), [str(index) for index in range(20)]
    agent.act_many(names)
    for episode in names:
        tell = [lambda h=h, e=episode: agent.via(h).tell(e, reward=1) for h in clients]
        assert sorted(at_once(*tell)) == ["duplicate", "recorded"]
    rows = lines("new", "gift", 2, 1)
    for key in "abcde":
        upload = [lambda h=h, k=key: ok(problem.via(h).upload("x", rows, k)) for h in clients]
        assert sorted(receipt["duplicate"] for receipt in at_once(*upload)) == [False, True]
    url = replicas[0].database_url
    assert assert_counts_equal_a_recount(url, agent.stored_id(url)) == 20
    assert ok(problem.get("/datasets/x"))["rows"] == 15


def test_what_one_replica_is_told_the_other_knows_at_once(clients, name):
    problem = ProblemCalls.declare(clients[0], name)
    agent = problem.agent()
    elsewhere = agent.via(clients[1])
    before = elsewhere.odds()

    agent.act_many(range(60), allowed=["coupon"])
    agent.tell_many(range(60), [1] * 60)
    assert elsewhere.odds() == agent.odds() != before

    ok(problem.put(actions=[*OFFERS["actions"], "upgrade"]))
    ok(problem.upload("x", lines("returning", "upgrade", 900, 10)))
    ok(agent.put(mode="safe"))
    assert elsewhere.act("safe", observation="returning") == "upgrade"

    agent.delete()
    refused(elsewhere.ask("gone"), 404, "agent_not_found")


def test_quick_and_slow_rewards_are_treated_alike_across_replicas_and_a_kill(
    replicas, clients, name
):
    window, each, converting = 6.0, 100, 40
    problem = ProblemCalls.declare(clients[0], name, actions=["quick", "slow"])
    agent = problem.agent(reward_window=window, default_reward=0)
    first, second = (agent.via(http) for http in clients)
    untouched = second.odds()
    quick, slow = ([f"{offer}{index}" for index in range(each)] for offer in ("quick", "slow"))
    chosen = random.Random(0).sample(range(each), converting)

    began = time.monotonic()
    first.act_many(quick, allowed=["quick"])
    first.act_many(slow, allowed=["slow"])
    told = first.tell_many([quick[index] for index in chosen], [1] * converting)
    replicas[0].kill()
    replicas[0].launch()
    time.sleep(max(began + window / 2 - time.monotonic(), 0))
    odds_meanwhile, learned_meanwhile = second.odds(), second.counts()["learned"]
    told += second.tell_many([slow[index] for index in chosen], [1] * converting)
    replicas[0].wait_until_ready()

    assert set(told) == {"recorded"}
    assert (odds_meanwhile, learned_meanwhile) == (untouched, 0)
    eventually(lambda: first.counts()["learned"] == 2 * each)
    url = replicas[0].database_url
    agent_id = agent.stored_id(url)
    assert assert_counts_equal_a_recount(url, agent_id) == 2 * each
    counts = {(r.action, r.outcome): r.weight for r in rows_of(url, tables.live_counts, agent_id)}
    for action in (0, 1):
        assert (counts[action, 1], counts[action, 0]) == (converting, each - converting)
    draws = 1000
    assert abs(first.odds(draws=draws)["quick"] - 0.5) < 4 * (0.25 / draws) ** 0.5
