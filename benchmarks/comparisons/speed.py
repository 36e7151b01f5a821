"""Time a report and two comparisons, with 716 observations and 25 actions.

Run it with `python -m benchmarks.comparisons.speed`.
"""

import statistics
from functools import partial

import numpy as np
import pyarrow as pa

import ctpsrl
from benchmarks.measuring import print_header, print_row, seconds

OBSERVATIONS, ACTIONS, ROWS, RUNS = 716, 25, 2_000_000, 3


def logs(horizon: int) -> pa.Table:
    """Log two common actions, of which the first pays more, so that there is a breakdown point."""
    generator = np.random.default_rng(0)
    shares = np.append([0.3, 0.3], np.full(ACTIONS - 2, 0.4 / (ACTIONS - 2)))
    action = generator.choice(ACTIONS, ROWS, p=shares)
    moves = generator.integers(-10, 11, (ROWS // horizon, horizon))
    moves[:, 0] = generator.integers(OBSERVATIONS, size=len(moves))
    episode, step = np.divmod(np.arange(ROWS), horizon)
    reward = generator.random(ROWS) < np.where(action == 0, 0.5, 0.2)
    observation = moves.cumsum(axis=1).ravel() % OBSERVATIONS
    columns = {"episode": episode, "step": step, "observation": observation, "action": action}
    return pa.table(columns | {"reward": reward * 1})


def timings(horizon: int, table: pa.Table) -> tuple[float, float, float, float]:
    declared = {"observations": OBSERVATIONS, "actions": ACTIONS, "reward": {"values": [0, 1]}}
    problem = ctpsrl.Problem(horizon=horizon, **declared)
    problem.upload(table, dataset="staff")
    report = seconds(problem.report)
    against_log = partial(problem.compare, 0, {"dataset": "staff"})
    times = seconds(partial(problem.compare, 0, 1)), seconds(against_log)
    if (breakdown := against_log()["breakdown_gamma"]) is None:
        raise RuntimeError("There was no breakdown point to find.")
    return report, *times, breakdown


def main() -> None:
    titles = "First report, s", "Two actions, s", "Ratio", "Against the log, s", "Ratio"
    print_header("Horizon", *titles)
    for horizon in (1, 20):
        table = logs(horizon)
        runs = [timings(horizon, table) for _ in range(RUNS)]
        report, *others, _ = map(statistics.median, zip(*runs, strict=True))
        cells = [text for each in others for text in (f"{each:.2f}", f"{each / report:.2f}")]
        print_row(str(horizon), f"{report:.2f}", *cells)


if __name__ == "__main__":
    main()
