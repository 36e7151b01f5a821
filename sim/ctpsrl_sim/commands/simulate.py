"""The command `ctpsrl simulate`."""

import re
from functools import partial
from typing import Annotated

import typer

from ctpsrl_sim import desk, offers
from ctpsrl_sim.agents import DEFAULT_AGENTS, PAPER_AGENTS, choose_agents, select_by_name
from ctpsrl_sim.commands import options
from ctpsrl_sim.commands.terminal import (
    exit_on_signals,
    progress_bar,
    run_with_progress,
    table,
    terminal,
)
from ctpsrl_sim.connection import connect
from ctpsrl_sim.domains import DOMAINS, load_domain
from ctpsrl_sim.plots import plot_regret
from ctpsrl_sim.results import Estimate, cumulative_regret, write_runs

# These domains have their own loops, because their requests carry features or a baseline.
_DOMAIN_MODULES = {module.NAME: module for module in (offers, desk)}

DomainName = Annotated[
    str,
    typer.Argument(
        metavar="DOMAIN",
        help=f"{', '.join(DOMAINS)}, {', '.join(_DOMAIN_MODULES)}, or a Gymnasium id with a "
        "transition table, such as FrozenLake-v1.",
    ),
]
Agents = Annotated[
    list[str] | None,
    typer.Option(
        "--agent",
        metavar="NAME",
        help=f"An agent to run, which can be repeated: {', '.join(PAPER_AGENTS + DEFAULT_AGENTS)}. "
        "Default: the paper's, where the domain has their datasets, and `default`.",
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
    if module := _DOMAIN_MODULES.get(domain.strip().lower()):
        title, optimum, episodes = (
            module.NAME,
            module.optimum(seed_range),
            episodes or module.EPISODES,
        )
        settings = select_by_name(title, module.AGENTS, names or module.AGENTS)
    else:
        chosen = load_domain(domain, first_seed)
        title, optimum, episodes = chosen.name, chosen.solution.optimum, episodes or chosen.episodes
        settings = choose_agents(chosen, names)
    stem = re.sub(r"[^\w.-]+", "-", title)
    csv, picture = options.result_files(out, f"{stem}.csv", f"{stem}.png")
    with exit_on_signals(), connect(url) as client:
        if module:
            with progress_bar(title, len(settings) * episodes * seeds) as advance:
                play = partial(module.play, client, settings, episodes, on_episode=advance)
                runs = [run for seed in seed_range for run in play(seed)]
        else:
            runs = run_with_progress(client, chosen, settings, episodes, seed_range)
    curves = cumulative_regret(runs)
    summary = table("Agent", "Datasets", f"Regret after {episodes:,} episodes")
    for name, regret in curves.items():
        datasets = ", ".join(settings[name]["datasets"] or ["none"])
        summary.add_row(name, datasets, str(Estimate.of(regret[:, -1])))
    console = terminal()
    console.print(summary)
    caption = f"Mean ± standard error over {seeds} seeds." if seeds > 1 else "One seed."
    console.print(f"\n{caption} The best policy earns {optimum:.4g} an episode.")
    with options.writing_to(out):
        write_runs(csv, {title: runs})
        plot_regret(picture, {title: curves})
    console.print(f"Saved {csv} and {picture}", soft_wrap=True)
