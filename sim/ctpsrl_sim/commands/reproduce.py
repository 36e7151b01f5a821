"""The command `ctpsrl reproduce`."""

from collections.abc import Mapping
from typing import Annotated

import typer
from rich.table import Table

from ctpsrl_sim.admissible import measure_sets, write_sets
from ctpsrl_sim.agents import PAPER_AGENTS, choose_agents
from ctpsrl_sim.commands import options
from ctpsrl_sim.commands.terminal import (
    exit_on_signals,
    progress_bar,
    run_with_progress,
    table,
    terminal,
)
from ctpsrl_sim.connection import connect
from ctpsrl_sim.domains import PAPER_DOMAINS, load_domain
from ctpsrl_sim.plots import plot_regret, plot_sets
from ctpsrl_sim.results import (
    CONFIDENCE,
    Estimate,
    cumulative_regret,
    regret_reduction,
    verdict,
    write_runs,
)
from ctpsrl_sim.world import Floats

Curves = Mapping[str, Mapping[str, Floats]]

_NONE, _ONE, _NEAR_OPTIMAL, _UNIFORM = PAPER_AGENTS
# The paper's section 5 says that the first of each pair has less regret than the second.
_CLAIMS = (
    (_ONE, _NONE),
    (_NEAR_OPTIMAL, _ONE),
    (_UNIFORM, _ONE),
    (_UNIFORM, _NEAR_OPTIMAL),
    (_UNIFORM, _NONE),
)


def _regret_table(curves: Curves) -> Table:
    regrets = table("Agent", *curves)
    for agent in PAPER_AGENTS:
        regrets.add_row(agent, *(str(Estimate.of(each[agent][:, -1])) for each in curves.values()))
    return regrets


def _claims_table(curves: Curves) -> Table:
    gaps = table("Domain", "The paper's claim", "Regret saved", "Verdict")
    for domain, each in curves.items():
        for better, worse in _CLAIMS:
            gap = regret_reduction(each, better, worse)
            gaps.add_row(domain, f"{better} < {worse}", str(gap), verdict(gap, len(each[better])))
    return gaps


def reproduce(
    episodes: Annotated[
        int, typer.Option(min=1, max=options.MAX_EPISODES, help="The episodes in each run.")
    ] = 20,
    seeds: options.Seeds = 50,
    first_seed: options.FirstSeed = 0,
    out: options.Out = options.RESULTS,
    url: options.Url = None,
) -> None:
    """Run the paper's four agents on its three domains, and redraw its Figures 5 and 7."""
    files = options.result_files(out, "figure5.csv", "figure5.png", "figure7.csv", "figure7.png")
    seed_range = range(first_seed, first_seed + seeds)
    with exit_on_signals(), connect(url) as client:
        with progress_bar("bounds    ", seeds) as advance:
            sets = measure_sets(client, load_domain("riverswim"), seed_range, advance)
        runs = {
            domain.name: run_with_progress(
                client, domain, choose_agents(domain, PAPER_AGENTS), episodes, seed_range
            )
            for domain in map(load_domain, PAPER_DOMAINS)
        }
    curves = {domain: cumulative_regret(each) for domain, each in runs.items()}
    console = terminal()
    caption = f"mean ± standard error over {seeds} seeds" if seeds > 1 else "one seed"
    console.print(
        f"\nCumulative regret after {episodes} episodes, {caption}\n", _regret_table(curves)
    )
    console.print(
        f"\nGaps, paired by seed, judged at {CONFIDENCE:.1%} confidence\n", _claims_table(curves)
    )
    with options.writing_to(out):
        write_sets(files[0], sets)
        plot_sets(files[1], sets)
        write_runs(files[2], runs)
        plot_regret(files[3], curves)
    console.print(f"\nSaved {', '.join(map(str, files))}", soft_wrap=True)
