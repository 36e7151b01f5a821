"""How fast `assign` is beside a tree library's own prediction, and whether its memory is flat.

    python -m benchmarks.targeting.speed

A model is fitted to a simulated world. scikit-learn's `HistGradientBoostingRegressor` gets the
same numbers and depths of trees, and everything runs on one thread. The allowance for `assign` is
twice the library's prediction plus the time to read the cases, and to write them if `assign` does.
Files are read and written for the library by Arrow. Times are processor seconds, and the least of
a few runs.
"""

import argparse
import multiprocessing
import resource
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks.targeting.worlds import FIFTH, TUNED
from ctpsrl.app.targeting.policies import load_policy
from ctpsrl.inference.targeting.formulas import Tree
from ctpsrl.ingest import Format, ReadOptions
from ctpsrl.ingest.cases.assignment import assign_file
from ctpsrl.ingest.cases.columns import WantedCases

FORMATS = {
    "csv": (pyarrow.csv.read_csv, pyarrow.csv.write_csv),
    "parquet": (pq.read_table, pq.write_table),
}


def seconds(runs, function, *arguments, **options):
    def once():
        start = time.process_time()
        function(*arguments, **options)
        return time.process_time() - start

    return min(once() for _ in range(runs))


def trees_by_depth(stored):
    formulas = stored.baseline, *stored.effects.values()
    trees = (term for each in formulas for term in each.terms if isinstance(term, Tree))
    return Counter(max(map(len, tree.paths())) for tree in trees)


def as_matrix(frame):
    """The library is given numbers, with a code for each category."""
    columns = (c if c.dtype.kind in "fi" else c.factorize()[0] for _, c in frame.items())
    return np.column_stack([np.asarray(each, float) for each in columns])


def library_models(log, columns, depths):
    for depth, count in depths.items():
        model = HistGradientBoostingRegressor(max_iter=count, max_depth=depth, early_stopping=False)
        yield model.fit(as_matrix(log[columns]), log["reward"])


def row(title, own, allowed):
    print(f"| {title} | {own:.2f} | {allowed:.2f} | {own / allowed:.2f} |", flush=True)


def compare(policy, stored, log, cases, folder, runs):
    depths, columns = trees_by_depth(stored), stored.columns
    models, matrix = [*library_models(log, columns, depths)], as_matrix(cases[columns])
    predicting = seconds(runs, lambda: [model.predict(matrix) for model in models])
    print(f"Trees by depth: {dict(depths)}. The library predicts in {predicting:.2f} s.\n")
    print("| Cases | assign, s | Allowance, s | Ratio |\n|---|---|---|---|")
    reading = seconds(runs, as_matrix, cases[columns])
    row("DataFrame", seconds(runs, policy.assign, cases), 2 * predicting + reading)
    table = pa.table(cases)
    whole = pa.table(cases.join(policy.assign(cases).to_frame()))
    for name, (read, write) in FORMATS.items():
        write(table, file := folder / f"cases.{name}")
        allowed = 2 * predicting + reading + seconds(runs, read, file)
        row(name, seconds(runs, policy.assign, file), allowed)
        output = folder / f"out.{name}"
        allowed += seconds(runs, write, whole, output)
        row(f"{name} to {name}", seconds(runs, policy.assign, file, to=output), allowed)


def peak_megabytes(stored, file):
    """Assign a file to one of the same format, and return this process's peak memory."""
    pa.set_cpu_count(1)
    wanted, format = WantedCases.of_policy(stored, {}, {}), Format[file.suffix[1:].upper()]
    assign_file(stored, wanted, file, ReadOptions(), format, file.with_stem("out"), True)
    status = Path("/proc/self/status")
    if status.exists():
        # Linux carries `ru_maxrss` over from the parent.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def memory(stored, cases, folder, times):
    print("\n| File | Rows | Peak memory, MB | Ratio |\n|---|---|---|---|")
    for name, (_, write) in FORMATS.items():
        peaks = []
        for copies in (1, times):
            write(pa.concat_tables([pa.table(cases)] * copies), file := folder / f"cases.{name}")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peaks.append(pool.apply(peak_megabytes, (stored, file)))
            rows = copies * len(cases)
            print(
                f"| {name} | {rows:,} | {peaks[-1]:.0f} | {peaks[-1] / peaks[0]:.2f} |", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=TUNED, default=["steps", "shop"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--times", type=int, default=4, help="how much longer the long file is")
    options = parser.parse_args()
    pa.set_cpu_count(1)
    for name in options.worlds:
        world = TUNED[name]
        problem = world.problem(log := world.log(seed=0))
        (policy := problem.policy("model")).put(form="model", limit=FIFTH)
        stored = load_policy(problem._local.context, "problem", "model").policy
        cases = world.population(options.rows)
        print(f"\n## {name}\n")
        with threadpool_limits(1), TemporaryDirectory() as folder:
            compare(policy, stored, log, cases, Path(folder), options.runs)
            if options.times > 1 and name == options.worlds[-1]:
                memory(stored, cases, Path(folder), options.times)


if __name__ == "__main__":
    main()
