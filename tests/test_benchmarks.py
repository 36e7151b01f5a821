"""The benchmarks are run by hand, so these tests notice when a change has broken one."""

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from benchmarks.against_release import summarise, take_turns
from benchmarks.measuring import megabytes

ROOT = Path(__file__).parents[1]
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in (ROOT / "benchmarks").rglob("*.py")
)
# Only `make benchmarks` installs the libraries that ctpsrl is compared with.
RIVALS = {"mabwiser": ["mabwiser", "mabwiser.mab"], "vowpalwabbit": ["vowpalwabbit"]}
RIVALS |= {"doubleml": ["doubleml"], "causaldata": ["causaldata"]}
RIVALS |= {"econml": ["econml", "econml.dml", "econml.dr", "econml.policy"]}
ABSENT = [name for package, names in RIVALS.items() if not find_spec(package) for name in names]


@pytest.mark.parametrize("module", MODULES)
def test_every_script_imports(module, monkeypatch):
    for name in ABSENT:
        monkeypatch.setitem(sys.modules, name, MagicMock())
    import_module(module)


def test_memory_includes_child_processes():
    child = "data = b'x' * 200_000_000; print(flush=True); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent], **pipes) as process:
        process.stdout.readline()
        assert 200 < megabytes(process.pid) < 260
        process.communicate(b"\n")


def test_the_versions_take_turns_at_going_first():
    order = []

    def samples(value):
        for _ in range(3):
            order.append(value)
            yield {"Time, s": value}

    assert take_turns(samples(1), samples(2)) == {"Time, s": [(1, 2)] * 3}
    assert order == [1, 2, 2, 1, 1, 2]


@pytest.mark.parametrize(
    ("title", "today", "verdict"),
    [
        ("Time, s", [12, 12.1, 11.9], "worse"),
        ("Requests/s", [12, 12.1, 11.9], "better"),
        ("Time, s", [8, 16, 13], ""),
        ("Time, s", [10.1, 10.1, 10.1], ""),
        ("Time, s", [20], ""),
    ],
)
def test_a_verdict_needs_a_difference_beyond_the_noise(title, today, verdict):
    assert summarise(title, [(10, each) for each in today])[-1] == verdict
