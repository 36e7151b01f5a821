"""Compare today's speed and memory with a release's: `python -m benchmarks.against_release`.

Each benchmark runs in two processes, one with the release's code from git's history and one with
today's. They take turns at every measurement, so that changes in the machine's speed affect both
alike. The sizes are smaller than in the benchmarks' own scripts. `serving` needs wrk.

Figures are geometric means over the rounds. The ratio is today's figure over the release's, and
its noise is the 95% interval of the rounds' paired ratios. About one equal figure in 40 is still
called worse by chance, so confirm one with more `--rounds`.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module

import numpy as np
from scipy import stats

from benchmarks.measuring import Sample, print_header, print_row
from tests.promises.releases import RELEASES, TODAY, Checkout, check_out
from tests.support import clean_environment

# Each benchmark's module, which has a generator `samples(rounds, scale)`, and its usual rounds.
BENCHMARKS = {
    "serving": ("benchmarks.serving.__main__", 3),
    "library": ("benchmarks.library", 30),
    "ingest": ("benchmarks.ingest", 3),
    "neighbours": ("benchmarks.neighbours", 3),
    "cold": ("benchmarks.cold_start.library", 3),
    "demo": ("benchmarks.cold_start.demo", 2),
}
# A smaller difference gets no verdict, even if the noise is smaller still.
NEGLIGIBLE = 0.03


def measure_on_request(name: str, rounds: int, scale: float) -> None:
    """Print the benchmark's next sample whenever a line arrives on standard input."""
    module = import_module(BENCHMARKS[name][0])
    with closing(module.samples(rounds, scale)) as samples:
        for _ in sys.stdin:
            print(json.dumps(next(samples, None)), flush=True)


def samples_of(checkout: Checkout, name: str, rounds: int, scale: float) -> Iterator[Sample]:
    """Yield a benchmark's samples from a process that runs one version, and rests in between."""
    call = f"measure_on_request({name!r}, {rounds}, {scale})"
    with subprocess.Popen(
        [sys.executable, "-c", f"from benchmarks.against_release import *; {call}"],
        env=clean_environment(**checkout.environment),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        while True:
            os.write(process.stdin.fileno(), b"\n")
            if not (line := process.stdout.readline()):
                raise SystemExit(f"The {name} benchmark failed with version {checkout.version}.")
            if (sample := json.loads(line)) is None:
                return
            yield sample


def take_turns(
    released: Iterator[Sample], today: Iterator[Sample]
) -> dict[str, list[tuple[float, float]]]:
    """Collect each figure's pairs of values. The version that goes first alternates."""
    pairs, today_first = defaultdict(list), False
    while True:
        if today_first:
            new, old = next(today, None), next(released, None)
        else:
            old, new = next(released, None), next(today, None)
        if old is None:
            return pairs
        for title in old:
            pairs[title].append((old[title], new[title]))
        today_first = not today_first


def summarise(title: str, pairs: list[tuple[float, float]]) -> list[str]:
    """Return a figure's cells: the two values, their ratio, its noise and a verdict."""
    old, new = np.log(np.maximum(pairs, 1e-9)).T
    change, count = (new - old).mean(), len(pairs)
    noise = stats.t.ppf(0.975, count - 1) * stats.sem(new - old) if count > 1 else np.inf
    verdict = ""
    if abs(change) > max(noise, NEGLIGIBLE):
        verdict = "better" if (change > 0) == title.endswith("/s") else "worse"
    interval = f"{np.exp(change - noise):.2f} to {np.exp(change + noise):.2f}"
    values = (
        f"{value:,.{0 if value >= 100 else 2}f}" for value in np.exp([old.mean(), new.mean()])
    )
    return [*values, f"{np.exp(change):.2f}", interval if count > 1 else "one sample", verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--release", default=[*RELEASES][-1], help="a version or a commit")
    parser.add_argument("--rounds", type=int, help="how often to measure each figure")
    parser.add_argument("--scale", type=float, default=1, help="a factor on sizes and durations")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"There is no benchmark named {', '.join(unknown)}.")
    release = check_out(options.release)
    for name in options.names or BENCHMARKS:
        size = options.rounds or BENCHMARKS[name][1], options.scale
        with (
            closing(samples_of(release, name, *size)) as released,
            closing(samples_of(TODAY, name, *size)) as today,
        ):
            figures = take_turns(released, today)
        print_header(name.capitalize(), release.version, "Today", "Ratio", "Noise", "Verdict")
        for title, pairs in figures.items():
            print_row(title, *summarise(title, pairs))


if __name__ == "__main__":
    main()
