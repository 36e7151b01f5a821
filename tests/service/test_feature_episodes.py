"""Features above horizon 1, with the deadlines, replicas and restarts of a service."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import ctpsrl
from ctpsrl.app.agents import decisions, model_fits, snapshots, transitions
from ctpsrl.app.agents.lifecycle import put_agent
from ctpsrl.app.catalog.problems import put_problem
from ctpsrl.app.context import Context
from ctpsrl.domain.live_requests import DecisionIn, TransitionIn
from ctpsrl.domain.requests import ProblemIn
from ctpsrl.storage.sql.connect import open_migrated
from ctpsrl.storage.sql.storage import SqlStorage
from ctpsrl_client import Client
from tests.library.shoppers import (
    DECLARATION,
    RIGHT,
    choices,
    fitted,
    log,
    serve,
    trained,
)
from tests.library.visits import ENGAGED, IDLE, holding
from tests.support import Server, eventually


@pytest.fixture
def problem(server, name):
    with Client(server.url) as client:
        client.problem(name).put(**DECLARATION)
        yield client.problem(name)


def test_the_service_serves_what_the_library_does(problem):
    served = []
    for each in (ctpsrl.Problem(**DECLARATION), problem):
        agent = holding(each, log()).agent("a")
        agent.put(seed=3)
        served.append([serve(fitted(agent), range(7)), agent.odds(features=IDLE, step=1)])
    assert served[0] == served[1]


def test_a_deadline_takes_the_next_state_from_what_has_come(problem):
    agent = problem.agent("a")
    agent.put(reward_window=1, default_reward=0)
    names = ("told", "went-on", "unknown", "silent")
    first = [{"episode": name, "step": 0, "features": IDLE} for name in names]
    agent.decide_batch([*first, {"episode": "went-on", "step": 1, "features": ENGAGED}])
    told = {"episode": "told", "step": 0, "next_features": ENGAGED}
    agent.record([told, {"episode": "unknown", "step": 0, "next_observation": "all"}])
    eventually(lambda: agent.get()["counts"]["learned"] == 5)
    learned = [(d["next_features"], d["learned_terminated"]) for d in agent.decisions()]
    assert learned[:4] == [(ENGAGED, False), (ENGAGED, False), (None, False), (None, True)]
    assert agent.record([{"episode": "told", "step": 0, "reward": 1}])[0]["status"] == "late"
    assert agent.get()["counts"]["learned"] == 5


def test_a_new_draw_keeps_the_episodes_reward_window(problem):
    agent = problem.agent("a")
    agent.put(reward_window=1000, default_reward=0)
    fitted(agent).decide(episode="e", step=0)
    agent.put(reward_window=None, default_reward=None)
    holding(problem, log())
    fitted(agent).decide(episode="e", step=1)
    assert all(each["deadline"] for each in agent.decisions())


@pytest.mark.slow
def test_retention_keeps_what_was_learned(problem):
    agent = trained(problem)
    agent.put(retention=1, episode_timeout=1)
    eventually(lambda: not agent.decisions())
    problem.put(features={"plan": "category"})
    assert choices(agent) == RIGHT


def begin(agent, count=40):
    """Begin episodes, and return a function that gives the actions of some at their next step."""
    places = [{"episode": number, "features": IDLE} for number in range(count)]
    first = fitted(agent).decide_batch([each | {"step": 0} for each in places])
    actions = [each["action"] for each in first]
    assert set(actions) == {"sell", "tip"}
    return actions, [each | {"step": 1} for each in places]


@pytest.mark.slow
def test_an_episode_keeps_its_draw_across_a_restart(database_url):
    """An agent that knows nothing ranks the actions alike at every step of a draw."""
    with Server(database_url) as server, Client(server.url) as client:
        client.problem("p").put(**DECLARATION)
        (agent := client.problem("p").agent("a")).put()
        first, later = begin(agent)
        server.restart()
        assert [each["action"] for each in agent.decide_batch(later)] == first


def test_replicas_share_draws_and_models_and_count_racing_outcomes_once(postgresql_server, name):
    with (
        Server(postgresql_server.database_url) as second,
        Client(postgresql_server.url) as one,
        Client(second.url) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        one.problem(name).put(**DECLARATION)
        here, there = (client.problem(name).agent("a") for client in (one, other))
        here.put()
        first, later = begin(here)
        assert [each["action"] for each in there.decide_batch(later[:20])] == first[:20]
        # The model is replaced several times meanwhile.
        for number in range(100, 160):
            here.decide(episode=number, step=0, features=IDLE)
            going_on = pool.submit(there.decide, episode=number, step=1, features=ENGAGED)
            here.record([{"episode": number, "step": 0, "reward": number % 2}])
            going_on.result()
        assert there.get()["counts"]["learned"] == 60
        assert fitted(here).odds(features=IDLE) == fitted(there).odds(features=IDLE)


class Replica:
    """The use cases of one process, so that a test can choose how two of them interleave."""

    def __init__(self, database):
        self.context = Context(SqlStorage(database, 2**26), 2**26)

    def decide(self, episodes, step):
        requests = [DecisionIn(episode=str(e), step=step, features=IDLE) for e in episodes]
        return [each.action for each in decisions.decide(self.context, "p", "a", requests)]

    def finish(self, episodes):
        self.decide(episodes, 0)
        ends = [TransitionIn(episode=str(e), step=0, reward=1, terminated=True) for e in episodes]
        transitions.record(self.context, "p", "a", ends)

    def fit(self):
        assert model_fits.update_model(self.context, "p", "a")

    def before_next_commit(self, interruption):
        storage = self.context.storage

        def write(work):
            if work.__name__ == "commit":
                del storage.write
                interruption()
            return type(storage).write(storage, work)

        storage.write = write

    def stored(self, episode):
        with self.context.storage.read() as tx:
            steps = tx.decisions.of_episodes(tx.agents.require("p", "a").id, [episode])
        return sorted(steps, key=lambda each: each.step)


@pytest.fixture
def replicas(database_url):
    with closing(open_migrated(database_url)) as database:
        here, there = Replica(database), Replica(database)
        put_problem(here.context, "p", ProblemIn(**DECLARATION | {"horizon": 3}).change())
        put_agent(here.context, "p", "a", {})
        here.fit()
        yield here, there


@pytest.mark.parametrize("steps_elsewhere", [[], [1]])
def test_a_new_model_between_the_read_and_the_commit_refuses_nothing(replicas, steps_elsewhere):
    here, there = replicas
    here.decide(["e"], 0)

    def interruption():
        there.finish(range(40))
        there.fit()
        for step in steps_elsewhere:
            there.decide(["e"], step)

    here.before_next_commit(interruption)
    assert len(here.decide(["e", "new"], 2)) == 2
    assert [each.step for each in here.stored("e")] == [0, *steps_elsewhere, 2]


def test_a_previous_step_that_is_decided_and_rewarded_meanwhile_is_seen(replicas):
    here, there = replicas

    def interruption():
        there.decide(["e"], 0)
        transitions.record(there.context, "p", "a", [TransitionIn(episode="e", step=0, reward=1)])

    here.before_next_commit(interruption)
    here.decide(["e"], 1)
    first, second = here.stored("e")
    assert (second.previous_action, second.previous_reward) == (first.action, 1)
    assert (second.action, first.learned_number) == (first.action, 1)


def test_an_agent_that_learns_while_it_is_saved_loads(replicas, monkeypatch, tmp_path):
    here, there = replicas

    def catch_up(*arguments):
        model_fits.catch_up(*arguments)
        there.finish(range(40, 45))

    here.finish(range(40))
    monkeypatch.setattr(snapshots, "catch_up", catch_up)
    loaded = ctpsrl.Agent.load(snapshots.export_snapshot(here.context, "p", "a", tmp_path))
    assert loaded.get()["counts"]["learned"] == 45
    assert max(each["value"] for each in loaded.odds(features=IDLE)["actions"]) > 0.8
