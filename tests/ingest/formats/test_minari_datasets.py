"""A Minari dataset may come from anyone, so it must load nothing but its own episodes."""

import json

import gymnasium
import h5py
import minari
import pytest
from minari.data_collector import EpisodeBuffer

from tests.ingest.formats.packing import read, refusal, zipped
from tests.ingest.reading import problem_of

PROBLEM = problem_of("0 1", "0 1", horizon=2)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"actions": [1], "rewards": [1.0], "terminations": [True], "truncations": [False]}
    space = gymnasium.spaces.Discrete(2)
    episodes = [EpisodeBuffer(observations=[0, 1], **steps)]
    minari.create_dataset_from_buffers(
        "walk-v0", episodes, observation_space=space, action_space=space
    )
    return tmp_path / "walk-v0" / "data"


def test_a_dataset_is_read_from_an_archive(data):
    archive = zipped({f"walk-v0/data/{file.name}": file.read_bytes() for file in data.iterdir()})
    assert read(archive, PROBLEM).rewards == {("0", "1", 1): 1}


def test_the_environment_that_it_names_is_not_imported(data, tmp_path, monkeypatch):
    (tmp_path / "walking.py").write_text("open(__file__ + '.ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    facts = json.loads((data / "metadata.json").read_text())
    del facts["observation_space"]
    facts["env_spec"] = gymnasium.envs.registration.EnvSpec("Walk-v0", "walking:Walk").to_json()
    (data / "metadata.json").write_text(json.dumps(facts))
    assert "Minari cannot read" in refusal(data, PROBLEM).detail
    assert not (tmp_path / "walking.py.ran").exists()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ({"shape": (1,), "external": [("elsewhere", 0, 1)]}, "is a link"),
        ({"shape": (2**28,), "chunks": True}, "over the limit"),
    ],
)
def test_arrays_that_lie_elsewhere_or_are_huge_are_refused(data, array, cause):
    with h5py.File(data / "main_data.hdf5", "r+") as file:
        del file["episode_0/actions"]
        file.create_dataset("episode_0/actions", dtype="u1", **array)
    assert cause in refusal(data, PROBLEM).detail
