"""The regret benchmark calls the learner in process. Its actions must be the service's."""

import pytest

from benchmarks.regret.runs import Trial
from ctpsrl.learners.tabular import LearnerOptions
from ctpsrl_client import Client
from ctpsrl_sim.domains import load_domain
from ctpsrl_sim.problems import temporary_problem
from ctpsrl_sim.world import END

SEED = 5


@pytest.mark.parametrize(
    ("prior", "guard", "confidence"), [("adaptive", True, 0.95), ("uniform", False, 0)]
)
@pytest.mark.parametrize(
    ("name", "episodes"), [("gridworld", 10), ("random", 10), ("stale-fell", 60), ("revenue", 60)]
)
def test_the_service_serves_the_same_actions(service_url, name, episodes, prior, guard, confidence):
    domain = load_domain(name, SEED)
    trial, labels = Trial(domain, SEED), domain.observations
    player = trial.sampler(LearnerOptions(prior, guard), confidence)
    with (
        Client(service_url) as client,
        temporary_problem(client, domain, domain.first_datasets, SEED) as problem,
    ):
        agent = problem.agent("a")
        agent.put(prior=prior, guard=guard, confidence=confidence, seed=SEED)
        for steps, _ in trial.episodes(player, episodes):
            episode = agent.episode()
            for observation, action, reward, following in steps:
                assert episode.act(labels[observation]) == domain.actions[action]
                episode.record(reward, labels[following], terminated=following == END)
