"""What a service answers on several domains: `python -m tests.recorded.record URL` records it.

Record again only for a change that is meant to alter bounds, reports or the random stream.
"""

import json
import sys
from pathlib import Path

from ctpsrl_client import Client
from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.staging import staged, stream

FILE = Path(__file__).with_name("answers.json")
SEED = 11
EPISODES = {"riverswim": 20, "modelwin": 4, "gridworld": 3, "simpson": 60, "revenue": 60}
AGENTS = {"default": {}, "paper": {"prior": "uniform", "guard": False, "confidence": 0}}


def answers(client, name):
    domain = load_domain(name, SEED)
    with staged(client, domain, domain.first_datasets, SEED) as problem:
        shown = domain.observations[:3]
        report = problem.report(observations=shown)
        return {
            "bounds": problem.bounds(observations=shown[:1])["items"],
            "report": {"items": report["items"], "summary": report["summary"]},
            "actions": {
                agent: actions(problem.agent(agent), settings, domain, EPISODES[name])
                for agent, settings in AGENTS.items()
            },
        }


def actions(agent, settings, domain, episodes):
    agent.put(seed=SEED, **settings)
    environment, taken = DomainEnv(domain), ""
    environment.np_random = stream(SEED, "episodes")
    for _ in range(episodes):
        episode, (observation, _), is_over = agent.episode(), environment.reset(), False
        while not is_over:
            action = episode.decide(domain.observations[observation])["action_index"]
            observation, reward, terminated, truncated, _ = environment.step(action)
            episode.record(reward, domain.observations[observation], terminated, truncated)
            taken, is_over = f"{taken}{action}", terminated or truncated
    return taken


if __name__ == "__main__":
    with Client(sys.argv[1]) as client:
        lines = (f'"{name}": {json.dumps(answers(client, name))}' for name in EPISODES)
        FILE.write_text("{" + ",\n".join(lines) + "}\n")
