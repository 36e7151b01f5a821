"""Runs the tutorial's own commands, and looks for the output that it shows."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import pytest

from tests.support import Server, clean_environment, require

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(
    r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorials/first-launch.md").read_text(), re.DOTALL
)


def squeezed(text):
    return " ".join(text.split())


def test_the_tutorial_runs_as_written(tmp_path):
    require(shutil.which("curl"), "curl is not installed")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = clean_environment(PATH=path, COLUMNS="80", PYTHONUTF8="1")
    folder, url, output = tmp_path, None, ""
    with ExitStack() as stack:
        for language, code in BLOCKS:
            if language == "text":
                for piece in code.split("...\n"):
                    assert squeezed(piece) in squeezed(output), output
                continue
            if code == "ctpsrl serve\n":
                # On a free port, so that nothing reaches a service of the developer's.
                url = stack.enter_context(Server(str(folder / "ctpsrl.db"))).url
                continue
            code = code.replace("http://127.0.0.1:8000", url or "")
            if language == "python":
                (folder / "live.py").write_text(code)
                continue
            ended = subprocess.run(
                ["bash", "-ec", f"{code}\necho; pwd"],
                cwd=folder,
                env=environment,
                capture_output=True,
                encoding="utf-8",
                timeout=300,
            )
            assert ended.returncode == 0, ended.stderr
            output, folder = ended.stdout, Path(ended.stdout.splitlines()[-1])
    [solo] = json.loads(output.splitlines()[-2])["items"]
    assert max(solo["actions"], key=lambda each: each["probability"])["action"] == "upgrade"
    assert (folder / "report.png").exists()

    with (folder / "agents.csv").open(encoding="utf-8") as file:
        calls = [call[2:] for call in csv.reader(file, delimiter=";") if "family" in call]
    seen = {o: mean(b == "yes" for made, b in calls if made == o) for o in ("none", "discount")}
    assert seen["none"] > seen["discount"], "the log no longer misleads as the tutorial says"
