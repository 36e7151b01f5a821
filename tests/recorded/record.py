"""Record the bounds, reports and seeded actions that `test_recorded.py` expects.

    python -m tests.recorded.record 0.2.0

The argument is the release or the commit whose service computes them. Record again only after a
change that is meant to alter bounds, reports or the random stream. The lift and the pending count
of `launch` are those of 0.3.0, which allows for unfinished episodes and closes erased decisions.
The seeded actions are those of 0.3.0 too, as is all of `segments`, whose segments are not frozen.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ctpsrl_client import Client
from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.problems import random_stream, temporary_problem
from tests.promises.programs.scenarios import SCENARIOS
from tests.promises.releases import check_out
from tests.support import Server
from tests.support.results import TIMES, figures_of

FOLDER = Path(__file__).with_name("results")
SEED = 11
EPISODES = {"riverswim": 20, "modelwin": 4, "gridworld": 3, "simpson": 60, "revenue": 60}
AGENTS = {"default": {}, "paper": {"prior": "uniform", "guard": False, "confidence": 0}}
# How many versions of the bounds were stored on the way is not part of a result.
IGNORED = TIMES | {"version", "bounds_version"}


def run_domain(client, name):
    """Return the bounds, the report and two agents' actions on a simulated domain."""
    domain = load_domain(name, SEED)
    with temporary_problem(client, domain, domain.first_datasets, SEED) as problem:
        shown = domain.observations[:3]
        report = problem.report(observations=shown)
        return {
            "bounds": problem.bounds(observations=shown[:1])["items"],
            "report": {"items": report["items"], "summary": report["summary"]},
            "actions": {
                agent: _actions(problem.agent(agent), settings, domain, EPISODES[name])
                for agent, settings in AGENTS.items()
            },
        }


def _actions(agent, settings, domain, episodes):
    agent.put(seed=SEED, **settings)
    environment, taken = DomainEnv(domain), ""
    environment.np_random = random_stream(SEED, "episodes")
    for _ in range(episodes):
        episode, (observation, _), is_over = agent.episode(), environment.reset(), False
        while not is_over:
            action = episode.decide(domain.observations[observation])["action_index"]
            observation, reward, terminated, truncated, _ = environment.step(action)
            episode.record(reward, domain.observations[observation], terminated, truncated)
            taken, is_over = f"{taken}{action}", terminated or truncated
    return taken


def problem_name(scenario_name):
    """Return the name to declare a scenario under. The arms of a launch depend on it."""
    return f"recorded-{scenario_name}"


def run_scenario(problem, name):
    """Return the actions and the figures of a scenario, on a problem that is declared."""
    scenario = SCENARIOS[name]
    agent = scenario.begin(problem)
    fields = "action", "source", "segment"
    served = [" ".join(each[field] or "" for field in fields) for each in agent.decisions()]
    return {
        **scenario.analyse(problem, agent),
        "served": served[-100:],
        "resumed": scenario.resume(agent),
    }


def _save(name, result):
    text = json.dumps(figures_of(result, IGNORED))
    rounded = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.9g}"))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rounded.items())
    (FOLDER / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")


def main(version):
    with (
        TemporaryDirectory() as folder,
        Server(f"{folder}/ctpsrl.db", **check_out(version).environment) as server,
        Client(server.url, timeout=600) as client,
    ):
        for name in EPISODES:
            _save(name, run_domain(client, name))
        for name, scenario in SCENARIOS.items():
            problem = client.problem(problem_name(name))
            problem.put(**scenario.declaration())
            _save(name, run_scenario(problem, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
