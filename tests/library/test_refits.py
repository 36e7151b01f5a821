"""A refit keeps what was learned from rows that no longer exist."""

from itertools import cycle

import numpy as np
import pytest

import ctpsrl
from ctpsrl.agent.snapshot import read_snapshot
from tests.library import regions
from tests.library.regions import DECLARATION, World, assert_no_change_forgets, upload
from tests.promises.releases import check_out

WORLDS = [regions.smooth, regions.stepwise]


def new_agent(**declaration):
    return ctpsrl.Problem(**DECLARATION | declaration).agent(**regions.SETTINGS)


def model_of(agent):
    """Return the state of the agent's model, after any fit that is due."""
    agent.get()
    [entry] = agent.problem._storage.tables.agents.values()
    return entry.row.model


def saved_learner(agent, folder):
    with agent.save(folder / "saved").open("rb") as file:
        return read_snapshot(file).fitted.learner


@pytest.mark.parametrize(("chances", "change"), list(zip(cycle(WORLDS), regions.CHANGES)))
@pytest.mark.slow
def test_forgotten_decisions_still_count_after_a_refit(chances, change):
    world, agent = World(chances), new_agent()
    world.play(agent, 3_000)
    agent.forget_decisions()
    before = model_of(agent)
    assert_no_change_forgets(world, agent.problem, agent, [change])
    assert model_of(agent).basis_rows > before.basis_rows


@pytest.mark.parametrize(
    ("chances", "confounded", "rows"),
    [(regions.stepwise, True, 2_000), (regions.smooth, False, 6_000)],
)
@pytest.mark.slow
def test_a_loaded_agent_keeps_its_logs_through_every_refit(chances, confounded, rows, tmp_path):
    # Without live outcomes the draws vary widely, so it takes more of them to measure accuracy.
    world, agent = World(chances, tested=5_000 if confounded else 1_000), new_agent()
    agent.problem.put_dataset("staff", confounded=confounded)
    upload(agent.problem, world.log(rows, skill=0.6 * confounded), "staff")
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    assert_no_change_forgets(world, loaded.problem, loaded)


def test_a_loaded_agent_drops_a_saved_log_that_is_deleted(tmp_path):
    world, agent = World(regions.stepwise), new_agent()
    upload(agent.problem, world.log(1_000), "staff")
    agent.put(mode="safe")
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    before = world.accuracy(loaded)
    upload(loaded.problem, world.log(1), "one")
    assert world.accuracy(loaded) == before > 0.7
    loaded.problem.delete_dataset("staff")
    assert world.accuracy(loaded) < 0.5
    loaded.put(mode="learn")
    assert world.accuracy(loaded) < 0.5


@pytest.mark.slow
def test_many_refits_do_not_wear_it_away():
    world, agent = World(regions.stepwise), new_agent()
    world.play(agent, 3_000)
    agent.forget_decisions()
    before = world.accuracy(agent)
    for _ in range(10):
        regions.withdraw_a_log(world, agent.problem, agent)
        agent.get()
    assert world.accuracy(agent) > before - 0.03


@pytest.mark.parametrize("goal", ["max", "min"])
def test_each_outcome_counts_once_on_the_new_scale(goal, tmp_path):
    world, agent = World(regions.smooth), new_agent(goal=goal)
    world.play(agent, 600)
    agent.forget_decisions()
    world.play(agent, 300)
    agent.forget_decisions()
    world.play(agent, 100)
    old = saved_learner(agent, tmp_path).sums.products
    agent.problem.put(reward={"min": -1, "max": 3})
    new = saved_learner(agent, tmp_path).sums.products
    counts, offset = old[:, 0, 0], 1 / 4 if goal == "max" else 2 / 4
    assert counts.sum() == pytest.approx(1_000)
    assert new[:, 0, 0] == pytest.approx(counts)
    assert new[:, 0, -1] == pytest.approx(offset * counts + old[:, 0, -1] / 4)


@pytest.mark.slow
def test_an_agent_that_always_forgets_learns_as_well_as_one_that_never_does():
    accuracies = []
    for forgets in (False, True):
        world, agent = World(regions.stepwise), new_agent()
        for _ in range(30):
            world.play(agent, 100)
            agent.get()
            if forgets:
                agent.forget_decisions()
        accuracies.append(world.accuracy(agent))
    assert accuracies[1] > accuracies[0] - 0.03


def test_after_an_erasure_the_model_holds_nobodys_features(tmp_path):
    def real_centres():
        design = saved_learner(agent, tmp_path).model.design
        centres = design.basis.centres / design.basis.stretch
        tenures = design.encoder.means[0] + design.encoder.deviations[0] * centres[:, 0]
        return np.isclose(tenures[:, None], real, rtol=0, atol=1e-9).sum()

    world, agent = World(regions.smooth), new_agent()
    world.play(agent, 200)
    real = [each["features"]["tenure"] for each in agent.decisions()]
    assert real_centres() > 0
    agent.problem.erase(episodes=["0-0"])
    assert real_centres() == 0


def test_small_uploads_wait_until_they_add_up_or_the_agent_is_saved(tmp_path):
    world, agent = World(regions.smooth), new_agent()
    agent.problem.put_dataset("trial", confounded=False)
    upload(agent.problem, world.log(400, skill=0), "trial")
    first, versions = model_of(agent).version, []
    for _ in range(4):
        upload(agent.problem, world.log(8, skill=0), "trial")
        versions.append(model_of(agent).version)
    assert first == versions[0] == versions[1] < versions[2] == versions[3]
    assert saved_learner(agent, tmp_path).model.logged.counts.sum() == pytest.approx(432)


SAVE_WITH_RELEASE = """
import ctpsrl
from tests.library import regions

world = regions.World(regions.stepwise, 1)
agent = ctpsrl.Problem(**regions.DECLARATION).agent(**regions.SETTINGS)
regions.upload(agent.problem, world.log(500), "staff")
world.play(agent, 3_000)
agent.forget_decisions()
agent.save("agent")
"""


@pytest.mark.slow
def test_an_agent_that_an_earlier_release_saved_forgets_nothing(tmp_path):
    check_out("0.2.0").run("python", "-c", SAVE_WITH_RELEASE, cwd=tmp_path)
    loaded = ctpsrl.Agent.load(tmp_path / "agent")
    assert_no_change_forgets(World(regions.stepwise), loaded.problem, loaded)
