"""An erasure removes a customer for good, and touches nobody else."""

import json
import uuid
import warnings
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl.ingest.stored.text_index import index_of
from ctpsrl_client import RefusedError
from tests.ingest.reading import parquet
from tests.launch.serving import agent_of, fitted, status

FEATURES = {"observations": ["all"], "features": {"town": "category", "age": "number"}}


def visits(generator, size):
    """Customer 0 has ids and a town that say `secret`, and many rows."""
    customers = generator.integers(15, size=size) * (generator.random(size) < 0.8)
    names = [f"c{each}" if each else "secret" for each in customers]
    return pd.DataFrame(
        {
            "episode": [f"{name}-visit-{row}" for row, name in enumerate(names)],
            "unit": names,
            "town": [("Bath", "York")[each % 2] if each else "secret-town" for each in customers],
            "age": 20.0 + customers,
            "action": generator.choice(["none", "coupon"], size),
            "reward": generator.integers(2, size=size),
        }
    )


def exported(problem, folder):
    return pd.read_parquet(problem.export_logs(folder / "logs.parquet"))


def contents(file):
    with zipfile.ZipFile(file) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_nothing_brings_the_customer_back_and_nobody_else_changes(declare, tmp_path, seed):
    generator, problem = np.random.default_rng(seed), declare(**FEATURES)
    log = visits(generator, 600).drop(columns=["episode"] * (seed == 2))
    requests = [
        {"episode": f"{row.unit}-live-{k}", "unit": row.unit, "baseline": "none"}
        | {"features": {"town": row.town, "age": row.age}}
        for k, row in enumerate(log[:80].itertuples())
    ]
    problem.upload(log[:200], dataset="d")
    problem.upload(log[100:300], dataset="d")
    agent, uploaded, decided = agent_of(problem, traffic=0.5), 300, requests[:40]
    agent.decide_batch(decided)
    agent.record([{"episode": each["episode"], "reward": 1} for each in decided[:20]])
    assert b"secret-town" in contents(fitted(agent).save(tmp_path / "before"))
    others = [each for each in agent.decisions() if each["unit"] != "secret"]

    found = problem.erase(units=["secret"])
    assert found == {"decisions": 40 - len(others), "lines": (log[:300].unit == "secret").sum()}
    assert [each for each in agent.decisions() if each["unit"]] == others
    assert agent.get()["counts"]["pending"] == sum(each["reward"] is None for each in others)

    for event in generator.permutation(["grow", "grow", "retry", "fall back", "refit", "repeat"]):
        if event == "grow":
            start, uploaded = generator.choice([0, uploaded - 100]), uploaded + 150
            problem.upload(log[start:uploaded], dataset="d")
        elif event == "retry":
            assert len(agent.decide_batch(decided)) == len(decided)
        elif event == "fall back":
            late = agent.decide_batch([each | {"fallback": True} for each in requests[40:]])
            assert {each["action"] for each in late} == {"none"}
        elif event == "refit":
            problem.put_dataset("d", confounded=False)
        else:
            assert problem.erase(units=["secret"]) == {"decisions": 0, "lines": 0}
        assert b"secret" not in contents(fitted(agent).save(tmp_path / "after"))

    stored, columns = exported(problem, tmp_path), list(log.columns)
    assert "secret" not in stored.to_csv() + json.dumps([agent.decisions(), problem.uploads()])
    assert len(stored) == len(log)
    assert Counter(stored[columns].dropna().itertuples(index=False)) == Counter(
        log[log.unit != "secret"].itertuples(index=False)
    )
    assert b"Bath" in contents(tmp_path / "after")
    episodes = {each["episode"] for each in agent.decisions() if each["unit"]}
    assert episodes == {each["episode"] for each in requests if each["unit"] != "secret"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("has_column", [False, True])
def test_a_copy_that_was_uploaded_without_units_is_erased_too(declare, has_column, tmp_path):
    problem, generator = declare(**FEATURES), np.random.default_rng(0)
    log, unrelated = (visits(generator, 200).assign(episode=range(200)) for _ in range(2))
    early = log[:100].assign(unit=log.unit.where(log.unit != "secret"))
    problem.upload(
        early if has_column else early.drop(columns="unit"),
        dataset="d",
        columns={"unit": "unit"} if has_column else {},
    )
    problem.upload(unrelated.drop(columns="unit").assign(town="Hull"), dataset="e")
    latest = problem.upload(log, dataset="d")["upload"]
    assert problem.erase(units="secret")["lines"] == (log.unit == "secret").sum()
    problem.withdraw(latest)
    towns = exported(problem, tmp_path).town
    assert towns.isna().tolist() == [*(log.unit[:100] == "secret"), *[False] * 200]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_that_come_again_without_their_unit_stay_erased(declare, tmp_path):
    problem = declare(**FEATURES)
    log = visits(np.random.default_rng(0), 300).assign(episode=range(300))
    is_erased = (log.unit == "secret") & (log.index < 200)
    problem.upload(log[:200], dataset="d")
    problem.erase(units="secret")
    later = log.assign(unit=log.unit.where(log.unit != "secret"))
    assert problem.upload(later, dataset="d")["already_held"] == 200
    assert exported(problem, tmp_path).town.isna().tolist() == is_erased.tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_erased_decisions_count_once_when_they_are_exported_again(problem, agent, tmp_path):
    for first in (0, 100):
        asked = [
            {"observation": "new", "episode": k, "unit": f"c{k % 20}"}
            for k in range(first, first + 100)
        ]
        agent.decide_batch(asked)
        agent.record([{"episode": k, "reward": k % 2} for k in range(first, first + 7)])
        problem.upload(agent.export_decisions(tmp_path / "decisions.csv"), dataset="own")
        problem.erase(units="c7")
    assert problem.datasets()[0]["rows"] == len(agent.decisions()) == 195


def test_an_episode_id_that_was_reused_is_erased_again(problem, agent):
    for unit in ("ann", "bob"):
        agent.decide(observation="new", episode=1, unit=unit)
        assert problem.erase(units=unit)["decisions"] == 1
    assert len({each["episode"] for each in agent.decisions()}) == 2


def test_an_anonymous_visit_with_the_customers_number_is_left_alone(problem, tmp_path):
    row = {"observation": "new", "action": "none", "reward": 1}
    problem.upload(
        [row | {"episode": 1, "unit": 2}, row | {"episode": 2, "unit": None}], dataset="d"
    )
    assert problem.erase(units=2)["lines"] == 1
    assert exported(problem, tmp_path).episode[1] == "2"


def test_an_id_that_means_something_else_is_left_alone(problem, agent, tmp_path):
    rows = [{"observation": "new", "action": "none", "reward": 1, "episode": k} for k in (1, 2)]
    problem.upload([*rows, rows[0] | {"episode": 17, "unit": 5}], dataset="d")
    agent.decide_batch([{"observation": "new", "episode": k, "unit": 17} for k in (1, 2)])
    agent.decide(observation="new", episode=17, unit=5)
    (other := problem.agent("other")).put()
    assert problem.erase(units=[17.0]) == {"decisions": 2, "lines": 0}
    problem.upload([rows[0] | {"action": "coupon"}], dataset="e")
    assert exported(problem, tmp_path).episode.tolist() == ["1", "2", "17", "1"]
    other.decide(observation="new", episode=1)
    assert status(agent, episode=17, reward=1) == status(other, episode=1, reward=1) == "recorded"


def test_a_customer_is_found_by_episode_and_after_the_agent_is_gone(problem, agent, tmp_path):
    row, customer = {"observation": "new", "action": "none", "reward": 1}, uuid.UUID(int=0xABC)
    visit = agent.decide(observation="new", unit="ann")["episode"]
    agent.decide(observation="new", episode="ann")
    problem.upload([row | {"episode": visit}, row | {"unit": customer}], dataset="d")
    assert problem.erase(units=["ann"]) == {"decisions": 2, "lines": 1}
    agent.delete()
    assert problem.erase(units=[str(customer).upper()]) == {"decisions": 0, "lines": 1}
    with pytest.raises(RefusedError, match="any visitor"):
        problem.erase(units=["anonymous"])


def test_no_step_of_an_erased_customers_episode_is_recorded(declare):
    agent = agent_of(problem := declare(horizon=3))
    agent.decide(episode="open", step=0, observation="new", unit="ann")
    problem.erase(units=["ann"])
    agent.decide(episode="open", step=1, observation="new")
    agent.decide(episode="later", step=0, observation="new", unit="ann")
    agent.decide(episode="later", step=1, observation="new")
    [only] = agent.decisions()
    assert (only["episode"][:7], only["learned_reward"]) == ("erased-", None)
    assert agent.get()["counts"]["pending"] == 0


def test_a_loaded_agent_remembers_what_was_erased(problem, agent, tmp_path):
    agent.decide(observation="new", unit="ann")
    problem.erase(units=["ann"])
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    loaded.decide_batch([{"observation": "new", "unit": each} for each in ("ann", "bob")])
    assert {each["unit"] for each in loaded.decisions()} - {None} == {"bob"}


def test_a_category_that_forgotten_decisions_shared_is_kept(tmp_path):
    problem = ctpsrl.Problem(actions=2, reward={"values": [0, 1]}, **FEATURES)
    agent, likes = problem.agent(seed=1), {"Bath": 0, "York": 1, "secret-town": 0}

    def serve(towns, **fields):
        served = agent.decide_batch([{"features": {"town": town}, **fields} for town in towns])
        paid = (d["action_index"] == likes[town] for d, town in zip(served, towns, strict=True))
        agent.record(
            [{"episode": d["episode"], "reward": r} for d, r in zip(served, paid, strict=True)]
        )

    serve(["Bath", "York"] * 100)
    agent.forget_decisions()
    serve(["York", *["secret-town"] * 10], unit="ann")
    serve(["Bath"] * 150)
    assert b"secret" in contents(agent.save(tmp_path / "before"))
    assert problem.erase(units=["ann"])["decisions"] == 11
    assert b"secret" not in contents(agent.save(tmp_path / "after"))
    values = [each["value"] for each in agent.odds(features={"town": "York"})["actions"]]
    assert values == pytest.approx([0, 1], abs=0.1)


def test_a_customers_own_category_goes_from_the_segments_of_episodes(declare, tmp_path):
    problem, generator = declare(horizon=2, **FEATURES), np.random.default_rng(0)
    log = visits(generator, 4000).assign(step=0, terminated=True)
    log["reward"] = (log.unit == "secret") == (log.action == "coupon")
    with warnings.catch_warnings(action="ignore"):
        problem.upload(log.drop(columns="age"), dataset="d")
    problem.put_dataset("d", confounded=False)
    agent = agent_of(problem)
    agent.decide(step=0, features={"town": "Bath"})
    assert b"secret-town" in contents(agent.save(tmp_path / "before"))
    problem.erase(units=["secret"])
    assert b"secret" not in contents(agent.save(tmp_path / "after"))
    assert "secret" not in json.dumps([problem.bounds(), agent.decisions()])


def test_the_stored_index_keeps_its_hash():
    assert index_of(parquet({"unit": ["1001.0"]})) == {26161298: b"\xf1\x920\x8f"}
