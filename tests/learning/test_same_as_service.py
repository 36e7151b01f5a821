"""The regret benchmark calls the learner in process. Its actions must be the service's."""

import pytest

from benchmarks.regret.runs import Trial
from ctpsrl.learning import Method
from ctpsrl_client import Client
from ctpsrl_sim.contenders import choose
from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.experiment import play
from ctpsrl_sim.staging import staged

SEED = 5


@pytest.mark.parametrize(
    ("domain_name", "episodes"),
    [("gridworld", 12), ("random", 12), ("stale-fell", 60), ("revenue", 60)],
)
def test_the_service_serves_the_benchmarks_actions(service_url, domain_name, episodes):
    domain = load_domain(domain_name, SEED)
    trial, agents = Trial(domain, SEED), choose(domain, ["default-first", "CT-PSRL-1"])
    players = trial.sampler(Method()), trial.sampler(Method("uniform", guard=False), confidence=0)
    with (
        Client(service_url) as client,
        staged(client, domain, domain.first_datasets, SEED) as problem,
    ):
        play(problem, domain, agents, episodes, SEED)
        for name, player in zip(agents, players, strict=True):
            served = [entry["action"] for entry in problem.agent(name).decisions()]
            played = [step for steps, _ in trial.episodes(player, episodes) for step in steps]
            assert served == [domain.actions[step.action] for step in played]
            assert len(set(served)) > 1 or name == "CT-PSRL-1"
