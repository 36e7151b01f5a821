"""Fit a first model above horizon 1 to counts whose rows are gone, by simulating such rows.

An agent has only counts from before its problem had features. So has one that 0.2.0 stored, where
they are by segment. The model then treats the simulated outcomes as ones that retention removed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random

import numpy as np
import orjson

from ctpsrl.agent.episode_fit import NewDesign, fit_episodes
from ctpsrl.agent.feature_model import FittedModel, Logs
from ctpsrl.agent.live_transitions import live_transitions
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Counters, Decision
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import Values, columns_of
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import END, Counts, Table, known_outcomes
from ctpsrl.learners.linear.episode_design import EpisodeLog

# More rows than this would add little to a model of a few segments.
_MOST_ROWS = 8_000
_CONTEXTS, _MISSING_SHARE = 4_096, 0.05


@dataclass(frozen=True)
class _Simulated:
    """Outcomes that are numbered up to `last`."""

    outcomes: list[Decision]
    last: int

    def __post_init__(self) -> None:
        for number, each in enumerate(self.outcomes, self.first()):
            each.learned_number = number

    def first(self) -> int:
        return self.last - len(self.outcomes) + 1

    def among(self, numbers: range) -> Sequence[Decision]:
        return self.outcomes[numbers.start - self.first() : numbers.stop - self.first()]


def model_from_counts(
    problem: SegmentedProblem,
    live: Counts,
    datasets: Sequence[Dataset],
    counters: Counters,
    first_stored: int | None,
    settings: AgentSettings,
) -> FittedModel:
    """Fit a model to the `datasets`, and to the `live` outcomes before the number `first_stored`.

    All counts are by the problem's segments. The model has no safe policy yet.
    """
    random, declared = Random(0), problem.declared
    contexts, memory = _contexts(problem, random), OutcomeWeights(aged_at=counters.aged_at)
    logs = []
    for dataset in datasets:
        steps = [*_simulate(problem, dataset.counts, dataset.size, contexts, random)]
        logged = live_transitions(declared, steps, memory, frozenset())
        logs += [EpisodeLog(dataset.name, [logged], dataset.confounded, len(steps))] * bool(steps)
    gone = first_stored - 1 if first_stored else counters.learned
    # A change or a half-life has already taken some of the removed outcomes from the counts.
    counted = live["weight"][live["table"] == Table.REWARDS].sum() - (counters.learned - gone)
    steps = [*_simulate(problem, live, min(max(counted, 0), gone), contexts, random)][:gone]
    new, starting = NewDesign(logs, Logs("", [], False), None), FittedModel.starting(declared)
    then = Counters(episodes=counters.episodes, learned=gone)
    return fit_episodes(declared, new, _Simulated(steps, gone), then, starting, memory, settings)


def _simulate(
    problem: SegmentedProblem,
    counts: Counts,
    rows: float,
    contexts: dict[int, list[str]],
    random: Random,
) -> Iterator[Decision]:
    """Yield about this many steps, linked into episodes by the counted transitions."""
    left, labels = _actions_and_rewards(problem, counts, rows, random), problem.trees.observations
    transitions = known_outcomes(problem.shape, counts, Table.TRANSITIONS)
    starts = [segment for segment, own in left.items() for _ in own]
    random.shuffle(starts)
    for episode, segment in enumerate(starts):
        features, before = random.choice(contexts.get(segment) or contexts[END]), None
        for step in range(problem.horizon):
            if not left[segment]:
                break
            action, reward = left[segment].pop()
            label, pair = int(labels[segment]), segment * len(problem.actions) + action
            each = Decision(
                str(episode), step, 0, label, None, action, "posterior", 0, 0, None, None
            )
            each.features, each.learned_reward, each.learned_number = features, reward, 1
            if before:
                each.previous_action, each.previous_reward = before.action, before.learned_reward
            own = slice(*transitions.indptr[pair : pair + 2])
            if any(weights := transitions.data[own].tolist()):
                [segment] = random.choices(transitions.indices[own].tolist(), weights)
            # The last column is the end of the episode, at which no rows are left.
            each.learned_following = int(labels[segment]) if segment < len(labels) else END
            each.next_features = features = random.choice(contexts.get(segment) or contexts[END])
            yield (before := each)


def _actions_and_rewards(
    problem: SegmentedProblem, counts: Counts, rows: float, random: Random
) -> defaultdict[int, list[tuple[int, float]]]:
    """Return each segment's rows, with the mean and the spread of each action's counted rewards."""
    reward, found = problem.reward, defaultdict[int, list[tuple[int, float]]](list)
    rewards = known_outcomes(problem.shape, counts, Table.REWARDS)
    positions = reward.position(np.array(reward.values, np.float64))
    sizes, totals, squares = (rewards @ positions**power for power in range(3))
    if reward.is_range:
        squares = known_outcomes(problem.shape, counts, Table.SQUARES).sum(axis=1)
    for pair in np.flatnonzero(sizes).tolist():
        size = int(sizes[pair] * min(min(rows, _MOST_ROWS) / sizes.sum(), 1) + random.random())
        mean, (segment, action) = totals[pair] / sizes[pair], divmod(pair, len(problem.actions))
        deviation = np.sqrt(max(squares[pair] / sizes[pair] - mean**2, 0))
        signs = np.array([-1, 1] * (size // 2) + [0] * (size % 2))
        drawn = reward.low + (mean + deviation * signs) * (reward.high - reward.low)
        found[segment] += [(action, each) for each in drawn.tolist()]
    for own in found.values():
        random.shuffle(own)
    return found


def _contexts(problem: SegmentedProblem, random: Random) -> dict[int, list[str]]:
    """Draw stored features inside each divided label's segments, and under `END` for the others.

    A feature that no rule names is missing, so that the model ignores it.
    """
    trees, tests = problem.trees, defaultdict[int, set[float | tuple[str, ...]]](set)
    for split in (split for tree in trees.trees if tree for split in tree.splits()):
        tests[split.feature].add(split.test)
    cases: list[Values] = [{}] * (_CONTEXTS if tests else 1)
    for feature, own in tests.items():
        name, kind = problem.features[feature]
        values = _numbers(own, random) if kind == "number" else _categories(own, random)
        cases = [
            case if random.random() < _MISSING_SHARE else {**case, name: value}
            for case, value in zip(cases, values, strict=False)
        ]
    texts, columns = [orjson.dumps(case).decode() for case in cases], columns_of(problem, cases)
    contexts = defaultdict(list, {END: texts})
    for label in np.flatnonzero(trees.divided).tolist():
        segments = trees.segment_of(np.full(len(cases), label), columns)
        for segment, text in zip(segments.tolist(), texts, strict=True):
            contexts[segment].append(text)
    return contexts


def _numbers(tests: set[float | tuple[str, ...]], random: Random) -> Iterator[float]:
    """Draw equally from the intervals between thresholds, which are all that shows the scale."""
    cuts = sorted(test for test in tests if not isinstance(test, tuple)) or [0.0]
    margin = max(cuts[-1] - cuts[0], abs(cuts[0] + cuts[-1]) / 4) or 1.0
    edges = [cuts[0] - margin, *cuts, cuts[-1] + margin]
    while True:
        place = random.randrange(len(cuts) + 1)
        yield random.uniform(edges[place], edges[place + 1])


def _categories(tests: set[float | tuple[str, ...]], random: Random) -> Iterator[str]:
    """Draw tested categories and others. Each other is unique, so it counts as an unknown one."""
    named = sorted({name for test in tests if isinstance(test, tuple) for name in test})
    for number in count():
        yield random.choice(named) if named and random.random() < 0.5 else f"other {number}"
