"""Random sparse MDPs whose hidden cause affects both the outcomes and the logged actions."""

import numpy as np
from scipy.special import softmax

from ctpsrl_sim.domains.domain import FIRST, UNIFORM_COVERAGE, Behaviour, Domain, by_cause
from ctpsrl_sim.solver import solve
from ctpsrl_sim.world import Outcome, World

_OBSERVATIONS, _ACTIONS, _SUCCESSORS, _HORIZON = 10, 4, 3, 10


def random_mdp(seed: int = 0) -> Domain:
    generator = np.random.default_rng([seed, _OBSERVATIONS])
    rows = (_OBSERVATIONS, _ACTIONS)
    successors = generator.random((*rows, _OBSERVATIONS)).argsort()[..., :_SUCCESSORS]
    probabilities = generator.dirichlet(np.ones(_SUCCESSORS), (2, *rows))
    rates = generator.random((2, *rows))
    share = generator.uniform(0.3, 0.7)

    def outcomes(cause: int, observation: int, action: int) -> list[Outcome]:
        index = cause, observation, action
        return [
            Outcome(probability * (rates[index] if reward else 1 - rates[index]), following, reward)
            for following, probability in zip(
                successors[index[1:]], probabilities[index], strict=True
            )
            for reward in (0.0, 1.0)
        ]

    world = World.tabulate((share, 1 - share), np.eye(_OBSERVATIONS)[0], _ACTIONS, outcomes)
    next_values = solve(world, _HORIZON).values[1].max(axis=1)
    values_given_cause = rates + (probabilities * next_values[successors]).sum(axis=-1)
    datasets = {
        name: Behaviour(
            by_cause(softmax(values_given_cause * inverse_temperature, axis=-1)), 50_000
        )
        for name, inverse_temperature in ((FIRST, 4.0), (UNIFORM_COVERAGE, -4.0))
    }
    observations = [f"o{index}" for index in range(_OBSERVATIONS)]
    actions = [f"a{index}" for index in range(_ACTIONS)]
    return Domain("random", observations, actions, _HORIZON, world, datasets, 200)
