"""Time the README's example from the start of Python, with an empty cache of compiled code."""

import compileall
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cold_start import SOURCE
from benchmarks.measuring import Sample

ROWS = 2_000
# Each program prints a title when it gets that far.
README = """
import ctpsrl

problem = ctpsrl.Problem(
    observations=["new", "returning"], actions=["none", "coupon"], reward={"values": [0, 1]}
)
problem.upload("offers.csv", dataset="staff")
problem.report()["answer"]
print("First report")
agent = problem.agent()
episode = agent.episode()
episode.act("returning")
print("First decision")
episode.record(reward=1)
print("First reward recorded")
agent.episode().act("returning")
print("Next decision, which learns from it")
"""
FEATURES = """
import ctpsrl

problem = ctpsrl.Problem(
    features={"age": "number"}, actions=["none", "coupon"], reward={"values": [0, 1]}
)
problem.upload("ages.csv", dataset="staff")
problem.agent().decide(features={"age": 30})
print("First decision with features")
"""


def write_logs(folder: Path) -> None:
    generator = random.Random(0)
    logs = ("offers", "observation", ["new", "returning"]), ("ages", "age", range(18, 80))
    for name, column, values in logs:
        choices = values, ["none", "coupon"], [0, 1]
        rows = (",".join(str(generator.choice(each)) for each in choices) for _ in range(ROWS))
        (folder / f"{name}.csv").write_text("\n".join([f"{column},action,reward", *rows]))


def time_program(program: str) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        write_logs(Path(folder))
        command, start = [sys.executable, "-u", "-c", program], time.perf_counter()
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:
            sample = {f"{line.strip()}, s": time.perf_counter() - start for line in process.stdout}
    if process.returncode:
        raise RuntimeError("The example failed.")
    return sample


def samples(rounds: int, scale: float) -> Iterator[Sample]:
    # An installation has its bytecode, but a release that was just unpacked does not.
    for package in ("service", "client"):
        compileall.compile_dir(SOURCE / package, quiet=1)
    for _ in range(rounds):
        yield time_program(README)
        yield time_program(FEATURES)
