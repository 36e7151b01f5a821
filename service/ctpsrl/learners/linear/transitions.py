"""The linear learner's input above horizon 1: steps that lead to one another.

A state is a context with the episode's recent history in front of its features. Its first two
numbers are the step and the previous reward. Its first category, after any observation label, is
the previous action. Those reveal something of traits that last but were never recorded.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ctpsrl.domain.problem import ProblemSpec, Shape
from ctpsrl.inference.counts import END, NO_TRANSITION
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners.linear.cases import Contexts, TrainingRows

HISTORY_NUMBERS, HISTORY_CATEGORIES = 2, 1
NO_ACTION = -1


class Returns(NamedTuple):
    """The `least` and the `most` that can still be gained at each step, from 0 to the horizon.

    A gain is a reward divided by `unit`, which is the width of the rewards' range, and is negative
    if lower rewards are better. So an episode that has ended gains 0. The limits are net of the
    actions' `costs`, which are in the same unit.
    """

    unit: float
    least: Floats
    most: Floats
    costs: Floats

    @classmethod
    def of(cls, shape: Shape) -> Self:
        low, high, steps = shape.reward.low, shape.reward.high, np.arange(shape.horizon + 1)
        left, unit = shape.horizon - steps, shape.sign * ((high - low) or 1.0)
        floors, ceilings = np.transpose([shape.return_limits(step) for step in steps.tolist()])
        lows = np.maximum(np.minimum(left * low, np.sign(left) * low), floors)
        highs = np.minimum(np.maximum(left * high, np.sign(left) * high), ceilings)
        least, most = np.sort(np.array([lows, highs]) * (left > 0) / unit, axis=0)
        costs = shape.action_costs / abs(unit)
        return cls(unit, least - left * costs.max(), most - (left > 0) * costs.min(), costs)


def with_history(
    contexts: Contexts, labelled: bool, steps: ArrayLike, actions: Integers, rewards: ArrayLike
) -> Contexts:
    """Turn contexts into states. An unknown previous action is `NO_ACTION`, and a reward NaN."""
    numbers = np.empty((len(contexts), HISTORY_NUMBERS + contexts.numbers.shape[1]))
    numbers[:, 0], numbers[:, 1], numbers[:, HISTORY_NUMBERS:] = steps, rewards, contexts.numbers
    is_first = numbers[:, 0] == 0
    numbers[is_first, 1] = 0
    label, texts = int(labelled), contexts.categories
    categories = np.empty((len(contexts), HISTORY_CATEGORIES + texts.shape[1]), object)
    categories[:, :label], categories[:, label + 1 :] = texts[:, :label], texts[:, label:]
    categories[:, label] = [
        "after nothing" if first else None if action == NO_ACTION else f"after action {action}"
        for first, action in zip(is_first.tolist(), actions.tolist(), strict=True)
    ]
    return Contexts(numbers, categories)


@dataclass(frozen=True)
class Transitions:
    """States with the action taken, its gain, a weight, and the index of the next state or `END`.

    `allowed` is (n, actions). A row of weight 0 is only a state that another row leads to.
    """

    states: Contexts
    allowed: Flags
    actions: Integers
    gains: Floats
    weights: Floats
    successors: Integers

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def steps(self) -> Integers:
        return self.states.numbers[:, 0].astype(np.int64)

    def __getitem__(self, kept: Flags) -> "Transitions":
        """Select rows, which must include the successors of each."""
        places = np.append(kept.cumsum() - 1, END)
        columns = self.states, self.allowed, self.actions, self.gains, self.weights
        return Transitions(*(each[kept] for each in columns), places[self.successors[kept]])  # type: ignore[arg-type, call-arg]

    @classmethod
    def join(cls, parts: Sequence["Transitions"]) -> Self:
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        moved = [
            np.where(part.successors == END, END, part.successors + start)
            for part, start in zip(parts, starts, strict=False)
        ]
        columns = zip(*((p.allowed, p.actions, p.gains, p.weights) for p in parts), strict=True)
        states = Contexts.join([part.states for part in parts])
        return cls(states, *map(np.concatenate, columns), np.concatenate(moved))  # type: ignore[call-arg]

    def leading_to(self, rows: Integers, states: Contexts, allowed: Flags) -> "Transitions":
        """Append states in which no action was recorded, as the successors of these `rows`."""
        zeros = np.zeros(len(rows))
        ends = np.full(len(rows), END)
        added = Transitions(states, allowed, np.zeros(len(rows), np.int64), zeros, zeros, ends)
        joined = Transitions.join([self, added])
        joined.successors[rows] = len(self) + np.arange(len(rows))
        return joined

    @classmethod
    def of_batch(cls, batch: RowBatch, problem: ProblemSpec) -> "Transitions":
        """Convert logged rows. Where an episode is cut short, its features are taken to stay."""
        assert batch.following is not None
        labelled, shape = len(problem.observations) > 1, problem.shape
        # A row that does not say where it stood in its episode is evidence about every step.
        steps = np.random.default_rng(0).integers(problem.horizon, size=len(batch)).astype(float)
        if batch.steps is not None:
            steps = np.where(np.isnan(batch.steps), steps, batch.steps)
        steps, rewards = np.minimum(steps, problem.horizon - 1), batch.rewards
        if batch.reward_sums is not None:
            means = batch.reward_sums / np.maximum(batch.weights, np.finfo(float).tiny)
            rewards = np.where(np.isnan(means), rewards, means)
        follows = np.roll(batch.continues, 1)
        previous = (
            np.where(follows, np.roll(batch.actions, 1), NO_ACTION),
            np.where(follows, np.roll(rewards, 1), np.nan),
        )
        logged = cls(
            with_history(Contexts.of_batch(batch, problem), labelled, steps, *previous),
            shape.available[batch.observations],
            batch.actions,
            np.nan_to_num(rewards) / Returns.of(shape).unit,
            batch.weights * ~np.isnan(rewards),
            np.where(batch.continues, np.arange(len(batch)) + 1, END),
        )
        goes_on = ~np.isin(batch.following, [END, NO_TRANSITION]) & (steps < problem.horizon - 1)
        [cut] = np.nonzero(goes_on & ~batch.continues)
        last = batch[cut]
        labels = np.where(batch.following[cut] < 0, last.observations, batch.following[cut])
        contexts = Contexts.of_batch(replace(last, observations=labels), problem)
        states = with_history(contexts, labelled, steps[cut] + 1, last.actions, rewards[cut])
        return logged.leading_to(cut, states, shape.available[labels])

    def episodes(self) -> Integers:
        """Return, for each row, the index of the last row of its chain of successors."""
        last = np.where(self.successors == END, np.arange(len(self)), self.successors)
        while ((further := last[last]) != last).any():
            last = further
        return last

    def as_rows(self, targets: Floats) -> TrainingRows:
        """Return rows for the parts of a fit that ignore scale, with the targets as rewards."""
        known = targets[self.weights > 0]
        least, span = (known.min(), np.ptp(known) or 1.0) if len(known) else (0.0, 1.0)
        rewards = np.where(self.weights > 0, (targets - least) / span, np.nan)
        return TrainingRows.of(self.states, self.actions, rewards, self.weights)


def sample_episodes(
    batches: Iterable[Transitions], most: int, generator: np.random.Generator
) -> Transitions | None:
    """Keep the whole episodes with the smallest random keys, up to about `most` rows."""
    sample, keys, ceiling = None, np.empty(0), 1.0
    for batch in batches:
        drawn = generator.random(len(batch))[batch.episodes()]
        entering = batch[drawn <= ceiling]
        sample = entering if sample is None else Transitions.join([sample, entering])
        keys = np.concatenate([keys, drawn[drawn <= ceiling]])
        if len(keys) > most:
            ceiling = float(np.partition(keys, most)[most])
            sample, keys = sample[keys <= ceiling], keys[keys <= ceiling]
    return sample
