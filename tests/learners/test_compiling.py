"""Compiled code runs where Numba can write to none of its folders."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

MODULE = """
import os, sys

def read_only(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_RDWR | os.O_WRONLY))
    if writes and not str(arguments[0]).startswith(sys.argv[1]):
        raise OSError(30, "Read-only file system")

sys.addaudithook(read_only)
from ctpsrl.jit import compiled

@compiled
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits))
"""


def test_a_read_only_cache_is_used_and_none_is_needed(tmp_path):
    def run(writable):
        folders = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(temporary)}
        command = [sys.executable, "-B", tmp_path / "module.py", writable]
        done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    (tmp_path / "module.py").write_text(MODULE)
    (temporary := tmp_path / "temporary").mkdir()
    assert run(tmp_path) == ["42", "0"]
    assert run(temporary) == ["42", "1"]
    assert not list(temporary.iterdir())
    assert run(tmp_path / "nowhere") == ["42", "0"]
