"""`ctpsrl simulate`"""

import re
from functools import partial
from typing import Annotated

import typer

from ctpsrl_sim import desk, offers
from ctpsrl_sim.commands import options
from ctpsrl_sim.commands.running import (
    progress_bar,
    run_with_progress,
    stopping_tidily,
    table,
    terminal,
)
from ctpsrl_sim.connection import connect
from ctpsrl_sim.contenders import DEFAULT_AGENTS, PAPER_AGENTS, choose, named
from ctpsrl_sim.domains import DOMAINS, load_domain
from ctpsrl_sim.plots import plot_regret
from ctpsrl_sim.results import Estimate, cumulative_regret, write_runs

# Their requests carry more than an observation.
_OWN_LOOPS = {module.NAME: module for module in (offers, desk)}

DomainName = Annotated[
    str,
    typer.Argument(
        metavar="DOMAIN",
        help=f"{', '.join(DOMAINS)}, {', '.join(_OWN_LOOPS)}, or a Gymnasium id with a "
        "transition table: FrozenLake-v1.",
    ),
]
Agents = Annotated[
    list[str] | None,
    typer.Option(
        "--agent",
        metavar="NAME",
        help=f"Repeatable: {', '.join(PAPER_AGENTS + DEFAULT_AGENTS)}. "
        "Default: the paper's, where the domain has their datasets, and `default`.",
    ),
]
Episodes = Annotated[
    int | None,
    typer.Option(min=1, max=options.MOST_EPISODES, help="In each run. Default: the domain's own."),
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
    each_seed = range(first_seed, first_seed + seeds)
    if own := _OWN_LOOPS.get(domain.strip().lower()):
        title, optimum, episodes = own.NAME, own.optimum(each_seed), episodes or own.EPISODES
        settings = named(title, own.AGENTS, names or own.AGENTS)
    else:
        chosen = load_domain(domain, first_seed)
        title, optimum, episodes = chosen.name, chosen.solution.optimum, episodes or chosen.episodes
        settings = choose(chosen, names)
    stem = re.sub(r"[^\w.-]+", "-", title)
    csv, picture = options.result_files(out, f"{stem}.csv", f"{stem}.png")
    with stopping_tidily(), connect(url) as client:
        if own:
            with progress_bar(title, len(settings) * episodes * seeds) as advance:
                play = partial(own.play, client, settings, episodes, on_episode=advance)
                runs = [run for seed in each_seed for run in play(seed)]
        else:
            runs = run_with_progress(client, chosen, settings, episodes, each_seed)
    curves = cumulative_regret(runs)
    summary = table("Agent", "Datasets", f"Regret after {episodes:,} episodes")
    for name, regret in curves.items():
        datasets = ", ".join(settings[name]["datasets"] or ["none"])
        summary.add_row(name, datasets, str(Estimate.of(regret[:, -1])))
    console = terminal()
    console.print(summary)
    basis = f"Mean ± standard error over {seeds} seeds." if seeds > 1 else "One seed."
    console.print(f"\n{basis} The best policy earns {optimum:.4g} an episode.")
    with options.writing_to(out):
        write_runs(csv, {title: runs})
        plot_regret(picture, {title: curves})
    console.print(f"Saved {csv} and {picture}", soft_wrap=True)
