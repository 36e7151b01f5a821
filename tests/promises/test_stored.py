"""The databases and saved agents that a release wrote open whole, and go on working.

Stored facts are compared with what the release itself reads. Estimators and learners may improve,
so estimates are compared with those that today's code gives for data that it stored itself.
"""

from contextlib import closing
from typing import NamedTuple

import pytest

import ctpsrl
from ctpsrl.agent.snapshot import read_snapshot
from ctpsrl.storage.sql.connect import open_migrated
from ctpsrl.storage.sql.storage import SqlStorage
from ctpsrl_client import Client
from tests.conftest import ENGINES
from tests.production import test_upgrades as upgrades
from tests.production.schemas import record
from tests.promises.conftest import since_0_2_0
from tests.promises.programs.scenarios import wait_for_fit
from tests.promises.programs.stages import FACTS_ONLY, SCENARIOS, TRAINED
from tests.promises.releases import TODAY
from tests.support import Server
from tests.support.results import TIMES, assert_same_figures

pytestmark = [pytest.mark.slow, since_0_2_0]

# The code may number versions of the bounds when it likes.
VARYING = TIMES | {"version", "bounds_version"}
# These are judgements of the code that reads the data, not stored facts.
JUDGEMENTS = {"warnings", "advice", "pending"}
# These depend on the actions that an agent served, which differ between versions.
OF_THE_AGENT = {"policy", "lift", "share of best actions"}


class Results(NamedTuple):
    """The results of each scenario, by who read whose data."""

    upgraded: dict  # Today's code read the release's data.
    released: dict  # The release read its own data.
    fresh: dict  # Today's code read its own data.

    def of(self, scenario, stage):
        return Results(*(each[scenario][stage] for each in self))


def without(result, keys):
    if isinstance(result, dict):
        return {key: without(value, keys) for key, value in result.items() if key not in keys}
    return [without(each, keys) for each in result] if isinstance(result, list) else result


def run_stage(checkout, stage, folder, *url):
    # No test compares the estimates of a release.
    options = [] if checkout is TODAY else [FACTS_ONLY]
    return checkout.run_program("stages", stage, *url, *options, cwd=folder)


def run_in_service(checkout, stage, database, folder):
    with checkout.start_server(database) as server:
        return run_stage(checkout, stage, folder, server.url)


def sqlite_in(folder):
    return f"sqlite:///{folder / 'ctpsrl.db'}"


@pytest.fixture(scope="module")
def released_folder(release, tmp_path_factory):
    """A folder with the release's SQLite database, and its service's snapshot of each agent."""
    folder = tmp_path_factory.mktemp("released")
    run_in_service(release, "begin_in_service", sqlite_in(folder), folder)
    return folder


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    with Server(sqlite_in(folder)) as server:
        run_stage(TODAY, "begin_in_service", folder, server.url)
        return run_stage(TODAY, "go_on_in_service", folder, server.url)


@pytest.fixture(scope="module", params=ENGINES)
def from_database(release, request, released_folder, fresh, tmp_path_factory):
    folder, cluster = tmp_path_factory.mktemp("database"), None
    if request.param == "sqlite":
        database, copy = sqlite_in(released_folder), sqlite_in(folder)
    else:
        cluster = request.getfixturevalue("postgres")
        database, copy = cluster.new_database(), cluster.new_database()
        run_in_service(release, "begin_in_service", database, folder)
    upgrades.load(copy, "\n".join(record.dump(database, cluster)))
    released = run_in_service(release, "go_on_in_service", copy, folder)
    upgraded = run_in_service(TODAY, "go_on_in_service", database, folder)
    upgrades.assert_schema_is_todays(database)
    return Results(upgraded, released, fresh)


@pytest.fixture(scope="module", params=["library", "service"])
def from_file(release, request, released_folder, fresh, tmp_path_factory):
    folder = released_folder
    if request.param == "library":
        folder = tmp_path_factory.mktemp("saved")
        run_stage(release, "begin_in_library", folder)
    loaded = (run_stage(each, "go_on_from_file", folder) for each in (TODAY, release))
    return Results(*loaded, fresh)


def assert_episodes_continue(results):
    """Check that decisions are replayed, units keep their arms, and outcomes count once."""

    def facts(resumed):
        decisions = [
            [episode, step, arm, replayed, action if replayed else None]
            for episode, step, action, replayed, arm, *_ in resumed["decisions"]
        ]
        return {"decisions": decisions, "counts": without(resumed["agent"]["counts"], JUDGEMENTS)}

    assert any(replayed for _, _, _, replayed, *_ in results.released["decisions"])
    assert_same_figures(facts(results.upgraded), facts(results.released))


def assert_learning_is_kept(results):
    # An agent that had forgotten its rewards would be right about a third of the time.
    assert results.upgraded["share of best actions"] >= 0.7


@pytest.mark.parametrize("scenario", SCENARIOS)
class TestDatabase:
    def test_it_opens_whole(self, from_database, scenario):
        upgraded, released, _ = from_database.of(scenario, "stored")
        assert_same_figures(upgraded, without(released, JUDGEMENTS))

    def test_its_logs_give_the_same_estimates(self, from_database, scenario):
        upgraded, _, fresh = from_database.of(scenario, "computed")
        expected = {key: value for key, value in fresh.items() if key not in OF_THE_AGENT}
        assert_same_figures(upgraded, expected, VARYING)

    def test_its_episodes_continue(self, from_database, scenario):
        assert_episodes_continue(from_database.of(scenario, "resumed"))

    def test_it_can_be_corrected_and_erased(self, from_database, scenario):
        upgraded, released, fresh = from_database.of(scenario, "rewritten")
        expected = {key: released[key] for key in ("corrected", "erased", "datasets")}
        expected = without(expected, JUDGEMENTS) | {"bounds": fresh["bounds"]}
        assert_same_figures(upgraded, expected, VARYING)


@pytest.mark.parametrize("scenario", TRAINED)
def test_a_stored_agent_keeps_what_it_learned(from_database, scenario):
    assert_learning_is_kept(from_database.of(scenario, "computed"))


@pytest.mark.parametrize("scenario", SCENARIOS)
class TestSavedAgent:
    def test_it_opens_whole(self, from_file, scenario):
        upgraded, released, _ = from_file.of(scenario, "stored")
        # The problem and its datasets are created anew on loading.
        assert_same_figures(upgraded, without(released, JUDGEMENTS), {"created_at"})

    def test_its_episodes_continue(self, from_file, scenario):
        assert_episodes_continue(from_file.of(scenario, "resumed"))


# A saved agent has its logs' counts but not their rows, which bounds by segment would need.
@pytest.mark.parametrize(
    "scenario",
    [
        name
        for name, each in SCENARIOS.items()
        if name not in TRAINED and "features" not in each.declaration()
    ],
)
def test_a_saved_agent_has_the_same_bounds(from_file, scenario):
    upgraded, _, fresh = from_file.of(scenario, "computed")
    assert_same_figures(upgraded["bounds"]["items"], fresh["bounds"]["items"])


@pytest.mark.parametrize("scenario", TRAINED)
def test_a_saved_agent_keeps_what_it_learned(from_file, scenario):
    assert_learning_is_kept(from_file.of(scenario, "computed"))


def decisions_in(database, scenario):
    with closing(open_migrated(database)) as opened, SqlStorage(opened, 2**20).read() as tx:
        return tx.decisions.in_order(tx.agents.require(scenario, "live").id, range(1, 999), 999)


def test_steps_that_were_stored_by_segment_are_linked_and_numbered(release, database_url, tmp_path):
    """A database and a file are converted by different code, so each checks the other."""
    with release.start_server(database_url) as server:
        release.run_program("linked_steps", server.url, cwd=tmp_path)
    with (tmp_path / "agent").open("rb") as file:
        saved = read_snapshot(file)
    for stored in (decisions_in(database_url, "p"), saved.decisions):
        found = [
            (
                (d.episode, d.step, d.observation, d.learned_following, d.learned_number),
                (d.previous_action, d.previous_reward, d.next_features),
            )
            for d in stored
        ]
        assert found == [
            (("waited", 0, 0, 1, 2), (None, None, '{"age":70.0}')),
            (("late", 0, 1, 0, 1), (None, None, '{"age":70.0}')),
            (("late", 1, 0, None, None), (1, None, None)),
            (("waited", 1, 1, None, None), (1, 1, None)),
            (("waits", 0, 0, None, None), (None, None, None)),
            (("control", 0, 1, 1, None), (None, None, '{"age":20.0}')),
        ]
    with Server(database_url) as server, Client(server.url) as client:
        for agent in (client.problem("p").agent("live"), ctpsrl.Agent.load(tmp_path / "agent")):
            agent.put(traffic=1)
            for episode, arm in (("waits", "agent"), ("control", "baseline")):
                served = agent.decide("déjà vu", episode=episode, step=1, baseline="none")
                assert served["arm"] == arm
            assert agent.get()["counts"]["learned"] == 3
        for agent in (
            client.problem("p").agent("changed"),
            ctpsrl.Agent.load(tmp_path / "changed"),
        ):
            assert [each["action"] for each in agent.get()["changes"]] == ["coupon"]
            wait_for_fit(agent)
            _, coupon, _ = agent.odds("new", features={"age": 20})["actions"]
            assert coupon["value_upper"] < 0.15, "the outcomes from before the change stay dropped"
