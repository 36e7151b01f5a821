"""Time `make demo` in a fresh copy of the source, including the installation."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.cold_start import SOURCE
from benchmarks.measuring import Sample, seconds

GENERATED = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")


def time_make(target: str) -> float:
    unwanted = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR"
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    with tempfile.TemporaryDirectory() as folder:
        clone = shutil.copytree(SOURCE, Path(folder, "clone"), ignore=GENERATED)
        run = partial(subprocess.run, cwd=clone, env=environment, stdout=subprocess.DEVNULL)
        return seconds(lambda: run(["make", target], check=True))


def samples(rounds: int, scale: float) -> Iterator[Sample]:
    # This fills the installers' caches, so that neither version is timed while it downloads.
    time_make(".venv/.installed")
    for _ in range(rounds):
        yield {"`make demo`, s": time_make("demo")}
