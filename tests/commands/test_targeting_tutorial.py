"""Runs the tutorial on targeting, and checks what it says against the simulation's truth."""

import csv
import re
import runpy
import shlex
import subprocess
from pathlib import Path
from statistics import mean

import pytest

from tests.commands.test_tutorial import ROOT, squeezed

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/tutorials/targeting.md").read_text("utf-8")


def true_gains(file):
    """Return what the list gains over a random fifth, and over the team's rule."""
    chance = runpy.run_path("shop.py")["chance_of_order"]
    with file.open(encoding="utf-8") as text:
        numbers = "days_since_order", "orders"
        rows = [row | {key: int(row[key]) for key in numbers} for row in csv.DictReader(text)]
    effects = [(row, 30 * (chance(row, "coupon") - chance(row, "none")) - 2) for row in rows]
    own = mean(effect * (row["action"] == "coupon") for row, effect in effects)
    team = mean(effect * (row["orders"] >= 9) for row, effect in effects)
    return own - 0.2 * mean(effect for _, effect in effects), own - team


def test_the_tutorial_runs_as_written(ctpsrl, client, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.syspath_prepend(ROOT / "examples")
    # The tests' own service stands in for `ctpsrl serve`, which saves starting another.
    monkeypatch.setenv("CTPSRL_URL", client.url)

    def run(line):
        program, *arguments = words = shlex.split(line)
        if program == "ctpsrl":
            return "" if arguments == ["serve"] else ctpsrl(*arguments).raw
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
            return capsys.readouterr().out
        if program == "cd":
            monkeypatch.chdir(*arguments)
            return ""
        return subprocess.check_output(words, encoding="utf-8")

    output = ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            output = "".join(map(run, re.split(r"\n| && ", code.replace("\\\n", "").strip())))
        elif language == "python":
            Path("live.py").write_text(code.replace("http://127.0.0.1:8000", client.url))
        else:
            for piece in code.split("...\n"):
                assert squeezed(piece) in squeezed(output), output
    problem = client.problem("shop")
    assert problem.agent("weekly").get()["limit_status"]["used"] == pytest.approx(0.2, abs=0.03)
    problem.delete()
    stated = [float(each) for each in re.findall(r"earns about (\S+) more", squeezed(PAGE))]
    assert stated == pytest.approx(true_gains(Path("campaign.csv")), abs=0.2)
