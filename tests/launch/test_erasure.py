"""Forgetting a customer."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

import ctpsrl
from ctpsrl.app.agents import model_fits
from ctpsrl.storage.memory.agents import MemoryModels
from ctpsrl.storage.memory.erasures import MemoryErasures
from ctpsrl.storage.sql import tables
from ctpsrl_client import Client
from tests.behaviour.test_erasure import FEATURES, visits
from tests.launch.serving import COIN, agent_of, code_of, fitted, status, teach
from tests.support import Server
from tests.support.calls import select

DECLARED = {"actions": ["a", "b"], "reward": COIN, "features": {"town": "category"}}


def fill(problem):
    logged = [("secret-logged", "secret-town"), ("secret-unit", "secret-town"), ("kept", "Bath")]
    problem.upload(
        [{"episode": e, "town": t, "action": "a", "reward": 1} for e, t in logged], dataset="d"
    )
    agent = agent_of(problem, traffic=0.5, default_action="a")
    for episode, unit, town in (("secret-visit", "secret-unit", "secret-town"), ("e", "u", "Bath")):
        agent.decide(episode=episode, unit=unit, features={"town": town})
    agent.record({"unit": "secret-unit", "event": f"secret-order-{n}", "reward": 1} for n in (1, 2))
    return agent


def test_ids_and_features_go_from_trails_and_logs_and_totals_stay(declare, tmp_path):
    agent = fill(problem := declare(**DECLARED))
    before = problem.bounds()["items"], agent.get()["counts"], agent.lift()["arms"]
    asked = {"units": "secret-unit", "episodes": ["secret-logged"]}
    assert problem.erase(**asked) == {"decisions": 1, "lines": 2}
    assert problem.erase(**asked) == {"decisions": 0, "lines": 0}
    assert (problem.bounds()["items"], agent.get()["counts"], agent.lift()["arms"]) == before
    for file in (
        problem.export_logs(tmp_path / "l.csv"),
        agent.export_decisions(tmp_path / "t.csv"),
    ):
        assert "Bath" in file.read_text()
        assert "secret" not in file.read_text()
    assert code_of(status, agent, episode="secret-visit", reward=1) == "decision_not_found"
    assert status(fitted(agent), unit="u", reward=1) == "recorded"
    assert code_of(problem.erase) == "invalid_request"


def test_an_open_episode_is_closed_and_logged_steps_stay_together(declare, tmp_path):
    problem = declare(actions=2, horizon=2, reward=COIN)
    problem.upload(
        [{"episode": "x", "unit": "u", "step": k, "action": 0, "reward": 1} for k in range(2)],
        dataset="d",
    )
    agent = agent_of(problem)
    agent.decide(episode="x", step=0, unit="u")
    assert problem.erase(units=["u"]) == {"decisions": 1, "lines": 2}
    [name] = set(pq.read_table(problem.export_logs(tmp_path / "l.parquet"))["episode"].to_pylist())
    assert name.startswith("erased-")
    assert not agent.decide(episode="x", step=0, unit="other")["replayed"]


def test_nothing_is_left_in_any_table_or_in_sqlites_files(database_url):
    with Server(database_url) as server, Client(server.url) as client:
        (problem := client.problem("p")).put(**DECLARED)
        agent = fill(problem)
        assert len(select(database_url, sa.select(tables.unit_totals))) == 2
        problem.erase(units=["secret-unit"], episodes=["secret-logged"])
        fitted(agent)
        assert len(select(database_url, sa.select(tables.unit_totals))) == 1
        stored = [select(database_url, sa.select(table)) for table in tables.metadata.sorted_tables]
        chunks = select(database_url, sa.select(tables.log_chunks.c.parquet))
        held = repr([stored, [pq.read_table(io.BytesIO(data)).to_pylist() for (data,) in chunks]])
        assert "Bath" in held
        assert "secret" not in held
        if database_url.startswith("sqlite"):
            file = Path(database_url.removeprefix("sqlite:///"))
            assert b"secret" not in b"".join(each.read_bytes() for each in file.parent.iterdir())


def test_a_process_that_had_learned_the_outcome_agrees_with_one_that_starts_later(database_url):
    with Server(database_url) as server, Client(server.url) as client:
        (problem := client.problem("p")).put(**DECLARED)
        towns = ["Bath", "York"] * 20
        problem.upload([{"town": t, "action": "a", "reward": 1} for t in towns], dataset="d")
        agent, case = agent_of(problem), {"features": {"town": "Bath"}}

        def means():
            return [action["value"] for action in agent.odds(**case)["actions"]]

        untaught, episodes = means(), teach(agent, "b", [1, 1, 1], **case)
        assert means() != untaught
        problem.erase(episodes=episodes[:1])
        fitted(agent)
        before = means()
        server.restart()
        assert means() == pytest.approx(before)


def test_a_fit_outlasts_an_erasure_and_keeps_no_erased_category(monkeypatch, tmp_path):
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward=COIN, **FEATURES)
    problem.upload(visits(np.random.default_rng(0), 300), dataset="d")
    fit, finished = model_fits.fit, []

    def erase_meanwhile(*arguments):
        problem.erase(units=["c1"])
        finished.append(fit(*arguments))
        problem.erase(units=["secret"])
        return finished[-1]

    monkeypatch.setattr(model_fits, "fit", erase_meanwhile)
    saved = []
    save = MemoryModels.save
    monkeypatch.setattr(
        MemoryModels, "save", lambda *given: (saved.append(given[-1]), save(*given))
    )
    problem.agent(seed=1).get()
    assert "secret-town" in finished[0].learner.model.design.encoder.levels
    assert b"Bath" in saved[0]["model"]
    assert not any(b"secret" in content for parts in saved for content in parts.values())


def test_an_erasure_reads_only_the_chunks_that_have_the_customer(monkeypatch):
    problem = ctpsrl.Problem(actions=["a"], reward=COIN)
    for index, size in enumerate((3, 500, 5_000, 40_000)):
        units = [f"{index}-{row}" for row in range(size)]
        problem.upload(
            pd.DataFrame({"unit": units, "action": "a", "reward": 1}), dataset=f"d{index}"
        )
    read, chunk = set(), MemoryErasures.chunk
    monkeypatch.setattr(
        MemoryErasures, "chunk", lambda *given: (read.add(given[1:]), chunk(*given))[1]
    )
    for index in range(4):
        assert problem.erase(units=[f"{index}-2"])["lines"] == 1
        assert len(read) == index + 1
