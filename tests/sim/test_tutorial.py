"""Runs the tutorial on episodes, and looks for the output that it shows."""

import re
from pathlib import Path

import numpy as np
import pytest

from ctpsrl_sim.episodic import Dunning
from ctpsrl_sim.episodic.dunning import CALL, RETRY
from ctpsrl_sim.episodic.waves import Wave
from tests.commands.test_tutorial import squeezed

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorials/episodes.md").read_text("utf-8")


def mean_return(action):
    wave = Wave(Dunning(), np.random.default_rng(0), 50_000)
    return wave.finish(lambda _: np.full(len(wave.ids), action)).mean()


def test_the_tutorial_runs_as_written(service_url, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    names, output = {}, ""
    for language, code in re.findall(r"```(python|text)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(code.replace("http://127.0.0.1:8000", service_url), names)
            output = capsys.readouterr().out
        else:
            for piece in code.split("...\n"):
                assert squeezed(piece) in squeezed(output), output
    with names["client"]:
        found = names["problem"].compare("retry", "call")
        names["problem"].delete()
    retry, call = mean_return(RETRY), mean_return(CALL)
    assert found["lower"] < retry - call < found["upper"]
    earned, lost = re.search(r"earns about (\d+) .*? loses about (\d+)", squeezed(PAGE)).groups()
    assert (int(earned), -int(lost)) == pytest.approx((retry, call), abs=1)
