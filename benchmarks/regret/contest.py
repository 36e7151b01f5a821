"""Who plays where, and for how many seeds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.regret.players import (
    GaussianOracle,
    NeverChanging,
    Player,
    Sharing,
    naive_pooling,
)
from benchmarks.regret.rivals import Mabwiser, VowpalWabbit
from benchmarks.regret.runs import Trial
from benchmarks.regret.worlds import load
from ctpsrl.domain.problem import Shape
from ctpsrl.learners.tabular import LearnerOptions, PriorOptions

Entrant = Callable[[Trial], Player]
Curves = dict[str, np.ndarray]
"""By agent, (seeds, episodes) of cumulative regret. Agents with fewer seeds have the first ones."""

OURS, PAPERS, NAIVE = "ctpsrl", "The paper's", "Naive pooling"
NO_LOGS, NO_LOGS_UNIFORM = "No logs, adaptive", "No logs, uniform"
ORACLE, NEVER_CHANGING = "Gaussian oracle", "Never changing"
_FLAT = LearnerOptions("uniform", guard=False)

MAIN: dict[str, Entrant] = {
    OURS: lambda trial: trial.sampler(LearnerOptions()),
    PAPERS: lambda trial: trial.sampler(_FLAT, confidence=0),
    NO_LOGS: lambda trial: trial.sampler(LearnerOptions(), logs=False),
    NO_LOGS_UNIFORM: lambda trial: trial.sampler(_FLAT, logs=False),
    NAIVE: lambda trial: naive_pooling(trial.shape, trial.counts, trial.seed),
}
RIVALS: dict[str, Entrant] = {
    "Vowpal Wabbit, cold": lambda trial: VowpalWabbit(trial.shape, [], trial.seed),
    "Vowpal Wabbit, warm": lambda trial: VowpalWabbit(trial.shape, trial.logs, trial.seed),
    "MABWiser, cold": lambda trial: Mabwiser(trial.shape, [], trial.seed),
    "MABWiser, warm": lambda trial: Mabwiser(trial.shape, trial.logs, trial.seed),
}
YARDSTICKS: dict[str, Entrant] = {
    ORACLE: lambda trial: GaussianOracle(trial.domain, trial.seed),
    NEVER_CHANGING: lambda trial: NeverChanging(trial.logs),
}
ABLATIONS = {
    "The guard": LearnerOptions(guard=False),
    "Doubt": LearnerOptions(doubt=0),
    "Adapting doubt": LearnerOptions(adaptive_doubt=False),
    "Keeping doubt local": LearnerOptions(recipe=PriorOptions(doubts_locally=False)),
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
class Entry:
    """Ours and the yardstick play `duel_seeds`, if that is more than `seeds`. For every agent,
    one draw serves `share` episodes."""

    seeds: int
    ablation_seeds: int
    rival_seeds: int = 0
    yardstick: str | None = None
    duel_seeds: int = 0
    share: int = 1
    parts: tuple[str, ...] = tuple(ABLATIONS)


CONTEST = {
    "riverswim": Entry(100, 20),
    "modelwin": Entry(150, 30),
    "gridworld": Entry(20, 8),
    "FrozenLake-v1": Entry(15, 0),
    "random": Entry(40, 8),
    "simpson": Entry(200, 40, 10),
    "stale-fell": Entry(30, 0, 10, NEVER_CHANGING),
    "stale-rose": Entry(60, 20, 10, NEVER_CHANGING),
    "stale-step": Entry(5, 0),
    "revenue": Entry(15, 6, 4, ORACLE, duel_seeds=200, parts=("Dispersion", "Optimism")),
    "icu-sepsis": Entry(6, 0, share=100),
    # Added after the defaults were fixed. Keep them out of any tuning.
    "FrozenLake8x8-v1": Entry(10, 0),
    "CliffWalkingSlippery-v1": Entry(10, 0),
}


def play(domain: str, index: int, first_seed: int) -> Curves:
    """Every agent that has an `index`-th seed on this domain, each as one curve."""
    entry, seed = CONTEST[domain], first_seed + index
    trial = Trial(load(domain, seed), seed)
    entrants = dict(MAIN) if index < entry.seeds else {OURS: MAIN[OURS]}
    if index < entry.rival_seeds:
        entrants |= RIVALS
    if entry.yardstick:
        entrants[entry.yardstick] = YARDSTICKS[entry.yardstick]
    curves = {
        name: trial.regret(Sharing(entrant(trial), entry.share))
        for name, entrant in entrants.items()
    }
    if index < entry.ablation_seeds:
        for part in entry.parts:
            if _applies(part, trial.shape):
                curves[part] = trial.regret(Sharing(trial.sampler(ABLATIONS[part]), entry.share))
    return curves


def _applies(part: str, shape: Shape) -> bool:
    if part in ("Keeping doubt local", "Coupling"):
        return shape.horizon > 1
    if part == "Optimism":
        return shape.horizon == 1
    return part != "Dispersion" or shape.reward.is_range
