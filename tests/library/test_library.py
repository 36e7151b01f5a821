import gc
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctpsrl
from tests.library.traffic import declaration, live, log, timeless

HEAVY = "fastapi starlette uvicorn jinja2 sqlalchemy alembic psycopg sqlite3 matplotlib typer"
USE = """
problem = ctpsrl.Problem(actions=2, reward={"values": [0, 1]})
problem.upload([{"action": 1, "reward": 1}], dataset="d")
problem.report()._repr_html_()
problem.compare(0, 1)
features = {"age": "number"}
linked = ctpsrl.Problem(actions=2, horizon=2, reward={"min": 0, "max": 9}, features=features)
rows = [
    {"episode": f"visit-{i // 2}", "step": i % 2, "action": i % 3 % 2, "reward": i % 7, "age": i}
    for i in range(60)
]
linked.upload(rows, dataset="d")
linked.report()
linked.compare(0, 1)
"""
DECIDE = "problem.agent().episode().act()"


def test_it_loads_no_web_framework_or_plotting_library_and_no_compiler_until_it_decides():
    show = "print(*{name.partition('.')[0] for name in sys.modules})"
    script = f"import sys, ctpsrl\n{show}\n{USE}\n{show}\n{DECIDE}\n{show}"
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    imported, analysed, used = (set(line.split()) for line in output.stdout.splitlines())
    assert not imported & {"numpy", "numba", "duckdb", "httpx"}
    assert "numba" in used - analysed
    assert not used & set(HEAVY.split())


@pytest.mark.parametrize(
    "settings",
    [{"reward_window": 60, "default_reward": 0}, {"retention": 60}, {"max_staleness": 1}],
)
def test_what_needs_a_clock_is_left_to_the_service(settings):
    problem = ctpsrl.Problem(**declaration())
    with pytest.raises(ctpsrl.RefusedError, match=f"{next(iter(settings))}.*ctpsrl serve"):
        problem.agent("a", **settings)
    assert problem.agents() == []


def test_a_named_agent_stays_and_an_unnamed_one_goes_with_its_caller():
    problem = ctpsrl.Problem(**declaration())
    problem.agent("web", seed=1).decide("new")
    first, second = problem.agent(), problem.agent()
    assert first is not second
    del first, second
    gc.collect()
    assert [(each["name"], each["counts"]["decisions"]) for each in problem.agents()] == [
        ("web", 1)
    ]
    with pytest.raises(TypeError, match=r"agent\.save"):
        pickle.dumps(problem.agent("web"))


def test_reading_changes_no_action():
    def actions(reads):
        problem = ctpsrl.Problem(**declaration())
        problem.upload(log(1), dataset="staff")
        agent = problem.agent(seed=1)
        asked = agent.decide_batch([{"observation": "new", "allowed": ["gift"]}] * 200)
        # A bad start, which the guard would take for a refutation, and then what the logs foretold.
        agent.record([{"episode": each["episode"], "reward": 0} for each in asked[:15]])
        if reads:
            assert agent.get()["released"]
            agent.policy(draws=3)
        agent.record([{"episode": each["episode"], "reward": 1} for each in asked[15:]])
        assert not agent.get()["released"]
        return live(agent, 1, 0, 30)

    assert actions(reads=True) == actions(reads=False)


@pytest.mark.parametrize("horizon", [1, 3])
def test_made_up_ids_change_nothing_else(horizon):
    def trail(named):
        agent = ctpsrl.Problem(**declaration(horizon)).agent(seed=1)
        live(agent, horizon, 0, 40, named=named)
        return timeless([each | {"episode": None} for each in agent.decisions()])

    assert trail(named=True) == trail(named=False)


@pytest.mark.parametrize("reward", [float("nan"), float("inf"), 0.5, None])
def test_a_refused_reward_may_be_reported_again(reward):
    episode = ctpsrl.Problem(**declaration()).agent().episode()
    episode.act("new")
    with pytest.raises(ctpsrl.CtpsrlError, match=r"reward"):
        episode.record(reward)
    assert episode.record(1) == "recorded"


def test_threads_may_share_an_agent():
    problem = ctpsrl.Problem(**declaration(3))
    agent = problem.agent()
    with ThreadPoolExecutor(4) as pool:
        uploading = pool.submit(problem.upload, log(1), dataset="staff")
        answers = [
            each for own in pool.map(lambda n: live(agent, 3, n * 50, 50), range(6)) for each in own
        ]
    counts = agent.get()["counts"]
    assert uploading.result()["rows"] == 600
    assert (counts["episodes"], counts["learned"]) == (300, answers.count("recorded"))


def test_an_episode_past_its_timeout_gets_a_fresh_plan():
    agent = ctpsrl.Problem(**declaration(3)).agent(episode_timeout=1e-6)
    agent.decide("new", episode="e", step=0)
    agent.put(mode="safe", default_action="none")
    time.sleep(0.001)
    agent.decide("new", episode="e", step=1)
    assert agent.decisions()[1]["source"] == "safe"
    assert agent.get()["counts"]["episodes"] == 1


def test_forgetting_keeps_what_is_learned_or_still_needed():
    agents = [ctpsrl.Problem(**declaration(3)).agent(seed=1) for _ in range(2)]
    for agent in agents:
        live(agent, 3, 0, 40)
    counts = agents[0].get()["counts"]
    assert agents[0].forget_decisions() == counts["decisions"] - len(agents[0].decisions()) > 0
    assert sum(each["learned_at"] is None for each in agents[0].decisions()) == counts["pending"]
    assert live(agents[0], 3, 40, 10) == live(agents[1], 3, 40, 10)


def test_exports_import_again(tmp_path):
    first, second = (ctpsrl.Problem(**declaration(3)) for _ in range(2))
    first.upload(log(1), dataset="staff")
    second.upload(first.export_logs(tmp_path / "logs.csv"))
    assert second.bounds() == first.bounds()
    live(agent := first.agent(), 3, 0, 5)
    lines = agent.export_decisions(tmp_path / "trail.csv").read_text().splitlines()
    assert len(lines) == 1 + agent.get()["counts"]["decisions"]


def test_labels_stay_text_in_a_notebook():
    label = '<img src=x onerror="alert(1)">'
    problem = ctpsrl.Problem(
        observations=[label, "b"], actions=[label, "b"], reward={"values": [0, 1]}
    )
    problem.upload([{"observation": label, "action": label, "reward": 1}], dataset="d")
    page = problem.report()._repr_html_()
    assert "<img" not in page
    assert page.count("&lt;img") >= 3


def test_a_float32_is_the_number_that_its_digits_say():
    problem = ctpsrl.Problem(actions=2, reward={"values": [0, np.float32(0.1)]})
    assert problem.get()["reward"] == {"values": [0, 0.1]}
    agent = problem.agent()
    episode = agent.episode()
    episode.act()
    assert episode.record(np.float32(0.1)) == "recorded"
    assert agent.decisions()[0]["reward"] == 0.1
