"""Learn in episodes with features: `python -m benchmarks.episodes`."""

import argparse
import time

from benchmarks.episodes.ours import default_agent
from benchmarks.episodes.worlds import TUNED
from ctpsrl_sim.episodic import LOGS
from ctpsrl_sim.episodic.play import play_episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world", nargs="+", choices=TUNED, default=[*TUNED])
    parser.add_argument("--log", nargs="+", choices=["none", *LOGS], default=["none", *LOGS])
    parser.add_argument("--players", nargs="+", choices=["ours"], default=["ours"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int)
    options = parser.parse_args()
    for world in options.world:
        domain = TUNED[world]
        for log in options.log:
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                began, episodes = time.process_time(), options.episodes or domain.episodes
                player = default_agent(domain, log, seed)
                regret, returns = play_episodes(domain, player, episodes, seed)
                print(
                    f"{world} {log} seed {seed}: return {returns.mean():.4g}, "
                    f"regret {regret.mean():.4g} an episode, {time.process_time() - began:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
