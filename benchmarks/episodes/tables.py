"""Print the results as Markdown tables."""

from collections import defaultdict

import numpy as np
from scipy.stats import gmean, sem

from benchmarks.episodes.held_out import HELD_OUT
from benchmarks.episodes.runs import NO_LOG, OURS, WORLDS
from benchmarks.measuring import print_header, print_row

# A regret can be 0, or below it by luck. In a ratio it counts as at least this share of the best
# return, so that one such row cannot decide a geometric mean.
_SMALLEST_REGRET = 0.005


def _by_row(results, figure):
    """Return `{(world, log): {player: values by seed}}`."""
    rows = defaultdict(lambda: defaultdict(list))
    for run, result in results.items():
        rows[run.world, run.log][run.player].append(result[figure])
    return rows


def _estimate(values):
    if not values:
        return ""
    mean = np.mean(values)
    decimals = 1 if abs(mean) >= 10 else 2 if abs(mean) >= 1 else 3
    return f"{mean:.{decimals}f}" + (f" ± {sem(values):.{decimals}f}" if len(values) > 1 else "")


def _losses(regrets):
    """Name the rivals with less regret than ours. A star means by two paired standard errors."""
    for rival, theirs in regrets.items():
        if OURS in regrets and (gaps := np.subtract(regrets[OURS], theirs)).mean() > 0:
            yield rival + "*" * bool(len(gaps) > 1 and gaps.mean() > 2 * sem(gaps))


def _floored_regrets(regrets, returns):
    """Return `{(world, log): {player: mean regret}}`, for use in ratios."""
    floored = defaultdict(dict)
    for (world, log), row in regrets.items():
        for player, values in row.items():
            best = np.mean(returns[world, log][player]) + WORLDS[world].sign * np.mean(values)
            floored[world, log][player] = max(np.mean(values), _SMALLEST_REGRET * abs(best))
    return floored


def _print_ratios(regrets, rivals):
    print_header("Our regret over theirs, geometric mean", *rivals)
    for title, is_held_out in ("Tuned worlds", False), ("Held-out worlds", True):
        rows = [row for (world, _), row in regrets.items() if (world in HELD_OUT) == is_held_out]
        ratios = [[row[OURS] / row[rival] for row in rows if rival in row] for rival in rivals]
        if rows:
            print_row(title, *(f"{gmean(each):.2f}" if each else "" for each in ratios))


def _print_costs_of_logs(regrets, players):
    print_header("Regret with the worst log over regret with none", *players)
    for world in (world for world, log in regrets if log == NO_LOG):
        logs, cells = [log for name, log in regrets if name == world and log != NO_LOG], []
        for player in players if logs else ():
            worst, log = max((regrets[world, log][player], log) for log in logs)
            cells.append(f"{worst / regrets[world, NO_LOG][player]:.2f} ({log})")
        print_row(world, *cells)


def _print_honesty(results):
    print_header("World", "90% intervals that hold Q*", "Runs with a false alarm of change")
    for world in dict.fromkeys(run.world for run in results):
        ours = [each for run, each in results.items() if (run.world, run.player) == (world, OURS)]
        shares = [each["coverage"] for each in ours if each["coverage"] is not None]
        alarms = f"{sum(each['alarms'] > 0 for each in ours)} of {len(ours)}"
        print_row(world, f"{np.mean(shares):.0%}" if shares else "", alarms)


def print_tables(results, players):
    regrets, returns = _by_row(results, "regret"), _by_row(results, "return")
    print_header("Mean return", "Log", *players, labels=2)
    for key, row in returns.items():
        print_row(*key, *(_estimate(row.get(player)) for player in players))
    print_header("Regret per episode", "Log", *players, "We lose to", labels=2)
    for key, row in regrets.items():
        print_row(
            *key, *(_estimate(row.get(player)) for player in players), ", ".join(_losses(row))
        )
    print("\nMean ± standard error over seeds. * marks a loss by more than two standard errors.")
    floored = _floored_regrets(regrets, returns)
    if OURS in players and (rivals := [player for player in players if player != OURS]):
        _print_ratios(floored, rivals)
    if learners := [p for p in players if any(p in floored[k] for k in floored if k[1] == NO_LOG)]:
        _print_costs_of_logs(floored, learners)
    if OURS in players:
        _print_honesty(results)
