"""Which agents run on which domains, and with how many seeds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.regret.players import (
    GaussianOracle,
    NeverChanging,
    Player,
    SharedDraws,
    naive_pooling,
)
from benchmarks.regret.rivals import Mabwiser, VowpalWabbit
from benchmarks.regret.runs import Trial
from benchmarks.regret.worlds import load
from ctpsrl.domain.problem import Shape
from ctpsrl.learners.tabular import LearnerOptions, PriorOptions

PlayerFactory = Callable[[Trial], Player]
Curves = dict[str, np.ndarray]
"""Each agent's cumulative regret, as (seeds, episodes). An agent may have only the first seeds."""

OURS, PAPERS, NAIVE = "ctpsrl", "The paper's", "Naive pooling"
NO_LOGS, NO_LOGS_UNIFORM = "No logs, adaptive", "No logs, uniform"
ORACLE, NEVER_CHANGING = "Gaussian oracle", "Never changing"
_FLAT = LearnerOptions("uniform", guard=False)

MAIN: dict[str, PlayerFactory] = {
    OURS: lambda trial: trial.sampler(LearnerOptions()),
    PAPERS: lambda trial: trial.sampler(_FLAT, confidence=0),
    NO_LOGS: lambda trial: trial.sampler(LearnerOptions(), logs=False),
    NO_LOGS_UNIFORM: lambda trial: trial.sampler(_FLAT, logs=False),
    NAIVE: lambda trial: naive_pooling(trial.shape, trial.counts, trial.seed),
}
RIVALS: dict[str, PlayerFactory] = {
    "Vowpal Wabbit, cold": lambda trial: VowpalWabbit(trial.shape, [], trial.seed),
    "Vowpal Wabbit, warm": lambda trial: VowpalWabbit(trial.shape, trial.logs, trial.seed),
    "MABWiser, cold": lambda trial: Mabwiser(trial.shape, [], trial.seed),
    "MABWiser, warm": lambda trial: Mabwiser(trial.shape, trial.logs, trial.seed),
}
REFERENCES: dict[str, PlayerFactory] = {
    ORACLE: lambda trial: GaussianOracle(trial.domain, trial.seed),
    NEVER_CHANGING: lambda trial: NeverChanging(trial.logs),
}
# Each part is switched off by an option of the learner, or by a setting of the agent.
ABLATIONS: dict[str, LearnerOptions | dict[str, object]] = {
    "The guard": LearnerOptions(guard=False),
    "Doubt": {"doubt": 0},
    "Adapting doubt": {"adaptive_doubt": False},
    "The adaptive prior": LearnerOptions("uniform"),
    "Prior strength": LearnerOptions(recipe=PriorOptions(strengths=(0,))),
    "The hyperprior": LearnerOptions(recipe=PriorOptions(outlier_shares=(1,))),
    "Borrowing": LearnerOptions(recipe=PriorOptions(borrows_from_other_actions=False)),
    "Coupling": LearnerOptions(recipe=PriorOptions(couples_rewards=False)),
    "Dispersion": LearnerOptions(recipe=PriorOptions(learns_dispersion=False)),
    "Optimism": LearnerOptions(recipe=PriorOptions(is_optimistic=False)),
    "Sharpening": LearnerOptions(recipe=PriorOptions(sharpness=1)),
}


@dataclass(frozen=True)
class Experiment:
    """The agents and the numbers of seeds for one domain.

    The default agent and the `reference` agent run `reference_seeds` seeds, if that is more than
    `seeds`. Every agent uses one posterior draw for `share` episodes. `parts` names the ablations.
    """

    seeds: int
    ablation_seeds: int
    rival_seeds: int = 0
    reference: str | None = None
    reference_seeds: int = 0
    share: int = 1
    parts: tuple[str, ...] = tuple(ABLATIONS)


EXPERIMENTS = {
    "riverswim": Experiment(100, 20),
    "modelwin": Experiment(150, 30),
    "gridworld": Experiment(20, 8),
    "FrozenLake-v1": Experiment(15, 0),
    "random": Experiment(40, 8),
    "simpson": Experiment(200, 40, 10),
    "stale-fell": Experiment(30, 0, 10, NEVER_CHANGING),
    "stale-rose": Experiment(60, 20, 10, NEVER_CHANGING),
    "stale-step": Experiment(6, 0),
    "revenue": Experiment(15, 6, 4, ORACLE, reference_seeds=200, parts=("Dispersion", "Optimism")),
    "icu-sepsis": Experiment(6, 0, share=100),
    # These domains are held out: the defaults must not be tuned on them.
    "FrozenLake8x8-v1": Experiment(10, 0),
    "CliffWalkingSlippery-v1": Experiment(10, 0),
    "stale-offers": Experiment(10, 0),
    "stale-route": Experiment(6, 0),
    "stale-branch": Experiment(6, 0),
}


def play(domain: str, index: int, first_seed: int) -> Curves:
    """Return the regret curve of every agent that runs the `index`-th seed of this domain."""
    experiment, seed = EXPERIMENTS[domain], first_seed + index
    trial = Trial(load(domain, seed), seed)
    factories = dict(MAIN) if index < experiment.seeds else {OURS: MAIN[OURS]}
    if index < experiment.rival_seeds:
        factories |= RIVALS
    if experiment.reference:
        factories[experiment.reference] = REFERENCES[experiment.reference]
    curves = {
        name: trial.regret(SharedDraws(factory(trial), experiment.share))
        for name, factory in factories.items()
    }
    if index < experiment.ablation_seeds:
        for part in experiment.parts:
            if _applies(part, trial.shape):
                curves[part] = trial.regret(SharedDraws(_without(part, trial), experiment.share))
    return curves


def _without(part: str, trial: Trial) -> Player:
    if isinstance(switch := ABLATIONS[part], LearnerOptions):
        return trial.sampler(switch)
    return trial.sampler(LearnerOptions(), **switch)


def _applies(part: str, shape: Shape) -> bool:
    if part == "Coupling":
        return shape.horizon > 1
    if part == "Optimism":
        return shape.horizon == 1
    return part != "Dispersion" or shape.reward.is_range
