"""The command `ctpsrl demo`."""

import contextlib
import time
from collections.abc import Callable
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from ctpsrl_client import Client, Problem, Sync
from ctpsrl_client.types import Interval, Settings
from ctpsrl_sim.commands.terminal import exit_on_signals, progress_bar, table, terminal
from ctpsrl_sim.connection import temporary_service
from ctpsrl_sim.domains import FIRST, UNIFORM_COVERAGE, Domain, load_domain
from ctpsrl_sim.experiment import Run, play, play_seed, run_seeds
from ctpsrl_sim.problems import store_logs
from ctpsrl_sim.results import Estimate, cumulative_regret
from ctpsrl_sim.solver import mean_rewards

_EPISODES, _SEEDS = 20, 10
_LAST_POSITION = 1
_BAR_CELLS = 25
_BOTH = [FIRST, UNIFORM_COVERAGE]
_AGENTS: dict[str, Settings] = {
    "no-logs": {"datasets": []},
    "first-log": {"datasets": [FIRST]},
    "both-logs": {"datasets": _BOTH},
}

_INTRODUCTION = f"""\
A swimmer must get across a river, and chooses `left` or `right` at each step. \
A hidden current sometimes swaps the two. We have two logs of earlier swimmers who felt the \
current: in `{FIRST}` they mostly chose well, and in `{UNIFORM_COVERAGE}` mostly badly. \
Neither log records the current, so its averages mislead."""


def _bar(console: Console, low: float, high: float, mark: float | None = None) -> str:
    """Draw an interval and an optional marker as text. All positions are between 0 and 1."""
    full, empty, marker = "#.|" if console.options.ascii_only else "█·┃"
    first, last = round(low * _BAR_CELLS), round(high * _BAR_CELLS)
    cells = [full if first <= cell < last else empty for cell in range(_BAR_CELLS)]
    if mark is not None:
        cells[min(int(mark * _BAR_CELLS), _BAR_CELLS - 1)] = marker
    return "".join(cells)


def _bounds(console: Console, problem: Problem[Sync], domain: Domain) -> Table:
    truths = mean_rewards(domain.world)[_LAST_POSITION]
    bounds = table("Action", "Log", "0" + "1".rjust(_BAR_CELLS - 1), "Bounds", "Truth")
    for row in problem.bounds(observations=domain.observations[_LAST_POSITION])["items"]:
        truth = truths[domain.actions.index(row["action"])]
        intervals: dict[str, Interval] = {name: row["by_dataset"][name]["reward"] for name in _BOTH}
        for name, interval in (intervals | {"intersection": row["reward"]}).items():
            low, high = interval["lower"], interval["upper"]
            cells = _bar(console, low, high, truth), f"{low:.2f} to {high:.2f}", f"{truth:.2f}"
            style = None if name in intervals else "bold green"
            bounds.add_row(row["action"], name, *cells, style=style)
        bounds.add_section()
    return bounds


def _finding(problem: Problem[Sync], domain: Domain, datasets: list[str]) -> str:
    position = domain.observations[_LAST_POSITION]
    last_step = domain.horizon - 1
    [item] = problem.report(datasets=datasets, observations=position, step=last_step)["items"]
    return f"`{item['safe_action']}` is proven best" if item["decided"] else "undecided"


def _regrets(console: Console, client: Client, problem: Problem[Sync], domain: Domain) -> Table:
    def play_one(seed: int, on_episode: Callable[[], object]) -> list[Run]:
        # The first seed's agents are kept, so that the dashboard can show them.
        if seed == 0:
            return play(problem, domain, _AGENTS, _EPISODES, seed, on_episode)
        return play_seed(domain, client, _AGENTS, _EPISODES, seed, on_episode)

    with progress_bar("Episodes", len(_AGENTS) * _EPISODES * _SEEDS) as advance:
        # Nobody else uses this service, so all seeds can run at once and share its commits.
        runs = run_seeds(play_one, range(_SEEDS), advance, at_a_time=_SEEDS)
    totals = {name: Estimate.of(curve[:, -1]) for name, curve in cumulative_regret(runs).items()}
    largest = max(total.mean for total in totals.values()) or 1
    regrets = table("Agent", "Regret (less is better)", "Mean ± standard error")
    for name, total in totals.items():
        regrets.add_row(name, _bar(console, 0, total.mean / largest), str(total))
    return regrets


def _show(console: Console, client: Client) -> None:
    domain = load_domain("riverswim")
    problem = client.problem(domain.name)
    problem.put(**domain.declaration)
    store_logs(problem, domain, _BOTH, seed=0)
    rows = sum(dataset["rows"] for dataset in problem.datasets())

    console.print(f"\n1. What {rows:,} logged steps prove", style="bold")
    console.print(
        "The chance that an action reaches the far bank from the last position. Each log bounds "
        "it, whatever the current did. The mark is the truth, which the service never sees.\n"
    )
    console.print(_bounds(console, problem, domain))
    console.print(f"\nWith `{FIRST}` alone: {_finding(problem, domain, [FIRST])}.", end=" ")
    console.print(f"With both logs: {_finding(problem, domain, _BOTH)}.")

    console.print("\n2. What that saves in live traffic", style="bold")
    console.print(
        f"Three agents each try {_EPISODES} crossings over HTTP, with {_SEEDS} seeds. They explore "
        "within their logs' bounds. Regret is the reward lost against the best policy.\n"
    )
    console.print("", _regrets(console, client, problem, domain))


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the service and its dashboard up until Ctrl-C.")
    ] = False,
) -> None:
    """Upload simulated logs, show their bounds, and serve live decisions.

    The demo runs on a temporary service and database, and leaves nothing behind.
    """
    console = terminal()
    console.print(_INTRODUCTION)
    console.print("\nStarting a temporary service.")
    with exit_on_signals(), temporary_service() as client:
        _show(console, client)
        if not keep:
            console.print("\nNext: `ctpsrl demo --keep` for the dashboard, or, for your own logs,")
            console.print("`ctpsrl import FILE --problem NAME` and `ctpsrl report NAME`.")
            return
        with contextlib.suppress(KeyboardInterrupt):
            console.print(f"\nDashboard: {client.url}/", style="bold", soft_wrap=True)
            console.print("Ctrl-C stops the service and deletes its database.")
            while True:
                time.sleep(3600)
