"""Play one run, or read its result from a folder. A release plays in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.episodes.held_out import HELD_OUT
from benchmarks.episodes.ours import default_agent
from benchmarks.episodes.rivals import FittedQ
from benchmarks.episodes.worlds import TUNED
from ctpsrl_sim.episodic.logs import logger_actions, simulate_log
from ctpsrl_sim.episodic.play import play_episodes, waves
from ctpsrl_sim.episodic.waves import Wave, best_returns, feature_rows
from ctpsrl_sim.problems import random_stream

WORLDS = TUNED | HELD_OUT
OURS, LOGGER, RELEASE, FITTED_Q = PLAYERS = "ours", "logger", "0.2.0", "fitted-q"
NO_LOG = "none"
_STATES_ASKED, _INTERVAL = 20, ("value_lower", "value_upper")


class Run(NamedTuple):
    """One player's episodes in one world, with one log and one seed."""

    world: str
    log: str
    player: str
    seed: int
    episodes: int

    def file(self, folder):
        return Path(folder, f"{'_'.join(map(str, self))}.json")


def _play_logger(domain, run):
    """Return the mean regret and return of a log's policy in today's world.

    Q* cannot measure a policy that sees the hidden cause, so this regret uses observed returns.
    """
    best = earned = 0.0
    for wave in waves(domain, run.episodes, run.seed):
        earned += wave.finish(lambda each: logger_actions(run.log, each)).sum()
        best += best_returns(wave).sum()
    return domain.sign * (best - earned) / run.episodes, earned / run.episodes


def _coverage(domain, agent, seed):
    """Return the share of the 90% intervals from `odds` that hold Q*, in some new first states."""
    state = Wave(domain, random_stream(seed, "odds"), _STATES_ASKED).state
    if (true := domain.action_values(state, 0)) is None:
        return None
    odds = [agent.odds(features=features)["actions"] for features in feature_rows(domain, state)]
    lower, upper = (np.array([[a[k] for a in each] for each in odds]) for k in _INTERVAL)
    return float(((lower <= true) & (true <= upper))[np.isfinite(true)].mean())


def _play(run):
    """Return the mean regret and return of an episode, and how honest our agent was."""
    domain = WORLDS[run.world]
    if run.player == LOGGER:
        return dict(zip(("regret", "return"), _play_logger(domain, run), strict=True))
    if run.player == FITTED_Q:
        log = None if run.log == NO_LOG else simulate_log(domain, run.log, run.seed)
        player = FittedQ(domain, log, run.seed)
    else:
        player = default_agent(domain, None if run.log == NO_LOG else run.log, run.seed)
    regret, returns = play_episodes(domain, player, run.episodes, run.seed)
    result = {"regret": regret.mean(), "return": returns.mean()}
    if run.player == OURS:
        result["coverage"] = _coverage(domain, player.agent, run.seed)
        result["alarms"] = len(player.agent.get()["changes"])
    return result


def _play_here(runs, folder):
    for run in runs:
        began = time.process_time()
        result = _play(run)
        regret, earned = result["regret"], result["return"]
        seconds = time.process_time() - began
        partial = run.file(folder).with_suffix(".partial")
        partial.write_text(json.dumps(result | {"seconds": seconds}))
        partial.replace(run.file(folder))
        title = f"{run.world} {run.log} {run.player} seed {run.seed}"
        figures = f"return {earned:.4g}, regret {regret:.4g} an episode, {seconds:.0f} s"
        print(f"{title}: {figures}", file=sys.stderr, flush=True)


def _play_in_release(runs, folder):
    # These import today's service, which the release's process must not do.
    from tests.promises.releases import TODAY, check_out
    from tests.support import clean_environment

    environment = check_out(RELEASE).environment
    # The worlds are today's, and only the agent is the release's.
    paths = [str(TODAY.folder / "sim"), environment["PYTHONPATH"]]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.episodes.runs", str(folder)],
        env=clean_environment(**environment | {"PYTHONPATH": os.pathsep.join(paths)}),
        input=json.dumps(runs),
        text=True,
        check=True,
    )


def results_of(runs, folder):
    """Return each run's result. Those that are not in `folder` yet are played and saved there."""
    missing = [run for run in runs if not run.file(folder).exists()]
    _play_here([run for run in missing if run.player != RELEASE], folder)
    if released := [run for run in missing if run.player == RELEASE]:
        _play_in_release(released, folder)
    return {run: json.loads(run.file(folder).read_text()) for run in runs}


if __name__ == "__main__":
    _play_here([Run(*each) for each in json.load(sys.stdin)], sys.argv[1])
