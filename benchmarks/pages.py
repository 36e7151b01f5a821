"""Time the dashboard's pages for ICU-Sepsis in Chromium: `python -m benchmarks.pages`.

Each time runs from the start of navigation until the page has loaded and a frame has been drawn.
"First" is the first view after the logs were stored, when nothing is cached.
"""

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page

from ctpsrl_client import Client
from ctpsrl_sim.domains import FIRST, load_domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.experiment import play_episode
from ctpsrl_sim.logging_runs import collect
from ctpsrl_sim.problems import write_counts
from tests.support import Server
from tests.support.browser import chromium

PAGES = {
    "Problems": "/",
    "Logs": "/problems/sepsis/logs",
    "Bounds": "/problems/sepsis/bounds",
    "Bounds, search": "/problems/sepsis/bounds?q=12",
    "Bounds, all 25 actions": "/problems/sepsis/bounds?observation=12",
    "Bounds, another confidence": "/problems/sepsis/bounds?confidence=0.9",
    "Agent": "/problems/sepsis/agents/live",
    "Agent, many decisions": "/problems/busy/agents/live",
}
_DRAWN = "new Promise((done) => requestAnimationFrame(() => done(performance.now())))"
_BATCH = 10_000


def store_sepsis(client: Client, folder: Path, episodes: int) -> None:
    domain, problem = load_domain("icu-sepsis"), client.problem("sepsis")
    problem.put(**domain.declaration)
    for seed, dataset in enumerate(("north", "south")):
        write_counts(
            domain, collect(domain, FIRST, np.random.default_rng(seed)), folder / "log.csv"
        )
        problem.upload(folder / "log.csv", dataset=dataset)
    # The agent uses another confidence, so that serving caches nothing for the Bounds page.
    problem.agent("live").put(confidence=0.99, max_staleness=3600)
    environment = DomainEnv(domain)
    environment.reset(seed=0)
    for episode in range(episodes):
        play_episode(problem.agent("live"), environment, episode)


def store_decisions(client: Client, decisions: int) -> None:
    client.problem("busy").put(actions=10, reward={"values": [0, 1]})
    agent = client.problem("busy").agent("live")
    agent.put(max_staleness=3600)
    for first in range(0, decisions, _BATCH):
        episodes = range(first, min(first + _BATCH, decisions))
        agent.decide_batch({"episode": episode} for episode in episodes)
        agent.record({"episode": episode, "reward": episode % 2} for episode in episodes)


def seconds_to_appear(page: Page, url: str) -> float:
    page.goto("about:blank")
    response = page.goto(url)
    if response is None or not response.ok:
        raise SystemExit(f"{url} failed.")
    return float(page.evaluate(_DRAWN)) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200, help="live episodes of ICU-Sepsis")
    parser.add_argument("--decisions", type=int, default=2_000_000, help="for the last row")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        Server(f"sqlite:///{folder}/pages.db") as server,
        Client(server.url) as client,
    ):
        store_decisions(client, options.decisions)
        store_sepsis(client, Path(folder), options.episodes)
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            print("| Page | First, s | Again, s |\n|---|---:|---:|")
            for title, path in PAGES.items():
                views = range(1 + options.repeats)
                first, *later = (seconds_to_appear(page, server.url + path) for _ in views)
                print(f"| {title} | {first:.2f} | {statistics.median(later):.2f} |", flush=True)


if __name__ == "__main__":
    main()
