"""The command `ctpsrl simulate`."""

import re
from functools import partial
from typing import Annotated

import numpy as np
import typer

from ctpsrl_sim.agents import (
    DEFAULT_AGENTS,
    LOG_AGENTS,
    PAPER_AGENTS,
    select_by_name,
)
from ctpsrl_sim.commands import options
from ctpsrl_sim.commands.terminal import (
    exit_on_signals,
    progress_bar,
    table,
    terminal,
)
from ctpsrl_sim.connection import connect
from ctpsrl_sim.experiment import run_seeds
from ctpsrl_sim.plots import plot_regret
from ctpsrl_sim.results import Estimate, cumulative_regret, write_runs
from ctpsrl_sim.simulations import CHOICES, load_simulation

DomainName = Annotated[str, typer.Argument(metavar="DOMAIN", help=f"{CHOICES}.")]
Agents = Annotated[
    list[str] | None,
    typer.Option(
        "--agent",
        metavar="NAME",
        help=f"An agent to run, which can be repeated: {', '.join(PAPER_AGENTS + DEFAULT_AGENTS)}. "
        "Default: the paper's, where the domain has their datasets, and `default`. "
        f"dunning and cartpole have {', '.join(LOG_AGENTS)}, and run all of them by default.",
    ),
]
Episodes = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=options.MAX_EPISODES,
        help="The episodes in each run. Default: depends on the domain.",
    ),
]


def simulate(
    domain: DomainName,
    agents: Agents = None,
    episodes: Episodes = None,
    seeds: options.Seeds = 5,
    first_seed: options.FirstSeed = 0,
    out: options.Out = options.RESULTS,
    url: options.Url = None,
) -> None:
    """Run agents on one simulated domain, over HTTP, and save their regret."""
    names = [name for listed in agents for name in listed.split(",")] if agents else None
    seed_range = range(first_seed, first_seed + seeds)
    simulation = load_simulation(domain, first_seed)
    title, episodes = simulation.name, episodes or simulation.episodes
    settings = select_by_name(title, simulation.agents, names or simulation.default_agents)
    stem = re.sub(r"[^\w.-]+", "-", title)
    csv, picture = options.result_files(out, f"{stem}.csv", f"{stem}.png")
    with (
        exit_on_signals(),
        connect(url) as client,
        progress_bar(title, len(settings) * episodes * seeds) as advance,
    ):
        runs = run_seeds(partial(simulation.play, client, settings, episodes), seed_range, advance)
    optimum = simulation.optimum(episodes, seed_range)
    curves = cumulative_regret(runs)
    summary = table("Agent", "Datasets", f"Regret after {episodes:,} episodes", "Mean return")
    for name, regret in curves.items():
        datasets = ", ".join(settings[name]["datasets"] or ["none"])
        returns = np.array([run.reward.mean() for run in runs if run.agent == name])
        summary.add_row(name, datasets, str(Estimate.of(regret[:, -1])), str(Estimate.of(returns)))
    console = terminal()
    console.print(summary)
    caption = f"Mean ± standard error over {seeds} seeds." if seeds > 1 else "One seed."
    console.print(f"\n{caption} The best policy earns {optimum:.4g} an episode.")
    with options.writing_to(out):
        write_runs(csv, {title: runs})
        plot_regret(picture, {title: curves})
    console.print(f"Saved {csv} and {picture}", soft_wrap=True)
