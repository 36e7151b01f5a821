import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ctpsrl
from ctpsrl.inference.counts import CELL
from ctpsrl_client import Client
from tests.library.traffic import declaration, live, log, timeless
from tests.support.results import assert_same_figures


def started(problem, horizon, **settings):
    problem.upload(log(1), dataset="staff")
    problem.upload(log(2, 30), dataset="trial")
    problem.put_dataset("trial", confounded=False)
    agent = problem.agent("web")
    agent.put(seed=3, **settings)
    live(agent, horizon, 0, 80)
    agent.decide("new", episode="open", step=0)
    return agent


def rest_of(agent, horizon):
    episode = agent.episode("open")
    answers = [episode.decide("new"), episode.record(1, "gone")]
    answers += [episode.decide("gone") for _ in range(horizon > 1)]
    return timeless([*answers, live(agent, horizon, 80, 40), agent.get()["released"]])


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_saved_agent_goes_on_as_it_would_have(tmp_path, horizon):
    agent = started(ctpsrl.Problem(**declaration(horizon, "range")), horizon)
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent.ctpsrl"))
    assert loaded.get() == agent.get()
    assert loaded.problem.report() == agent.problem.report()
    assert rest_of(loaded, horizon) == rest_of(agent, horizon)
    assert timeless(loaded.decisions()) == timeless(agent.decisions())

    for each in (agent, loaded):
        each.problem.upload(log(3), dataset="staff")
    assert live(loaded, horizon, 200, 20) == live(agent, horizon, 200, 20)


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_services_snapshot_goes_on_as_the_service_does(server, name, tmp_path, horizon):
    with Client(server.url) as client:
        client.problem(name).put(**declaration(horizon))
        agent = started(client.problem(name), horizon)
        loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent.ctpsrl"))
        assert timeless(loaded.get()) == timeless(agent.get())
        assert len(loaded.decisions()) < len(agent.decisions()) / 2
        assert rest_of(loaded, horizon) == rest_of(agent, horizon)


def test_a_window_stays_with_the_service(remote, tmp_path):
    remote.put(**declaration())
    agent = started(remote, 1, reward_window=3600, default_reward=0)
    with pytest.warns(UserWarning, match="reward_window.*zeros included"):
        loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent.ctpsrl"))
    assert (loaded.get()["reward_window"], loaded.get()["counts"]["pending"]) == (None, 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    agent = started(ctpsrl.Problem(**declaration(3)), 3)
    return agent.save(tmp_path_factory.mktemp("saved") / "agent.ctpsrl")


def refusal_of(file):
    with pytest.raises(ctpsrl.RefusedError) as caught:
        ctpsrl.Agent.load(file)
    return caught.value.code


def changed(saved, file, member, change):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(file, "w") as target:
        for each in source.namelist():
            target.writestr(each, (change if each == member else bytes)(source.read(each)))
    return file


def in_json(change):
    def changing(data):
        change(document := json.loads(data))
        return json.dumps(document)

    return changing


def in_cells(field, value):
    def changing(data):
        cells = np.frombuffer(data, CELL).copy()
        cells[field][0] = value
        return cells.tobytes()

    return changing


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("live.cells", in_cells("observation", 3)),
        ("live.cells", in_cells("outcome", 2)),
        ("live.cells", in_cells("outcome", -1)),
        ("live.cells", in_cells("table", 99)),
        ("dataset-0.cells", in_cells("action", -1)),
        ("dataset-0.cells", in_cells("weight", np.nan)),
        ("dataset-0.cells", lambda data: data[:-1]),
        ("policy-0.u2", lambda data: bytes(len(data))),
        ("decisions.json", in_json(lambda rows: rows[0].__setitem__(5, 3))),
        ("agent.json", in_json(lambda document: document["released"].append([0, 7, 0]))),
        ("agent.json", in_json(lambda document: document["masks"][0].update(allowed="5"))),
        ("agent.json", in_json(lambda document: document.pop("counters"))),
        ("agent.json", in_json(lambda document: document.pop("gamma"))),
        ("agent.json", in_json(lambda document: document["arms"].pop("open"))),
        ("agent.json", in_json(lambda document: document["counters"].pop("halted"))),
        ("decisions.json", in_json(lambda rows: rows[0].pop())),
        ("agent.json", lambda data: b"[]"),
    ],
)
def test_what_a_file_holds_is_checked(saved, tmp_path, member, change):
    assert refusal_of(changed(saved, tmp_path / "agent", member, change)) == "damaged_snapshot"


def test_a_cut_or_changed_file_is_refused_or_unharmed(saved, tmp_path):
    data, file, whole = saved.read_bytes(), tmp_path / "agent", ctpsrl.Agent.load(saved).get()
    for content in (b"", data[:100], data[:-30], pickle.dumps({})):
        file.write_bytes(content)
        assert refusal_of(file) == "damaged_snapshot"
    outcomes = []
    for place in np.random.default_rng(0).integers(len(data), size=150):
        file.write_bytes(data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :])
        try:
            outcomes.append(ctpsrl.Agent.load(file).get())
        except ctpsrl.RefusedError as refusal:
            outcomes.append(refusal.code)
    assert all(each in (whole, "damaged_snapshot") for each in outcomes)


def test_a_later_format_asks_for_an_upgrade(saved, tmp_path):
    later = in_json(lambda document: document.update(version=99, counters="anything"))
    assert refusal_of(changed(saved, tmp_path / "agent", "agent.json", later)) == "newer_snapshot"


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("saved").glob("*.ctpsrl")))
def test_a_file_of_each_format_opens_whole_and_goes_on(file):
    """Each holds `started` at horizon 3. Never replace one that a release wrote."""
    agent = ctpsrl.Agent.load(file)
    recorded = json.loads(file.with_suffix(".json").read_bytes())
    for call, answer in recorded.items():
        assert_same_figures(getattr(agent, call)(), answer)
    rest_of(agent, 3)
    assert agent.get()["counts"]["learned"] > recorded["get"]["counts"]["learned"]
