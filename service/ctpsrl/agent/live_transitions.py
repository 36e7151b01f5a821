"""Read a bounded sample of an agent's outcomes above horizon 1, and link them into transitions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctpsrl.agent.corrections import learned_as_of
from ctpsrl.agent.feature_model import Outcomes
from ctpsrl.agent.features import live_contexts, without_removed
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Decision, allowed_actions
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import END
from ctpsrl.jit import Flags, Integers
from ctpsrl.learners.base import Case
from ctpsrl.learners.linear.transitions import Returns, Transitions
from ctpsrl.learners.linear.tuning import TUNING

# Outcomes are read in runs of this many, so that most of them come with their next step.
_PAGE = 1_024
_LATEST_PAGES = TUNING.last_fit // _PAGE
SAMPLE_SIZE = 2 * _LATEST_PAGES * _PAGE


class Sample(NamedTuple):
    """Some outcomes in order, and an estimate of how many are `stored` in all."""

    outcomes: list[Decision]
    stored: int


def sample_outcomes(outcomes: Outcomes, learned: int) -> Sample:
    """Read the latest outcomes, and as many again from evenly spaced runs of the older ones.

    The latest ones alone could all be of one step, as when many episodes began on the same day.
    """
    first = outcomes.first() or learned + 1
    ends = range(learned + 1, first, -_PAGE)
    latest, older = ends[:_LATEST_PAGES], ends[_LATEST_PAGES:]
    places = np.unique(np.linspace(0, len(older) - 1, min(len(older), _LATEST_PAGES)).round())
    found, stored = list[Decision](), 0.0
    for chosen, among in (([older[int(k)] for k in places], older), (latest, latest)):
        pages = [range(max(end - _PAGE, first), end) for end in reversed(chosen)]
        read = [each for page in pages for each in outcomes.among(page)]
        if pages:
            stored += len(read) * (among[0] - max(among[-1] - _PAGE, first)) / sum(map(len, pages))
        found += read
    return Sample(found, round(stored))


def live_transitions(
    problem: ProblemSpec,
    learned: Sequence[Decision],
    memory: OutcomeWeights,
    retired: frozenset[int],
) -> Transitions:
    """Convert outcomes to transitions. An episode that is cut short keeps its last features."""
    kept, shape = memory.kept(learned, 0), problem.shape
    labelled = len(problem.observations) > 1
    rewards = [learned_as_of(each, memory.corrected) for each in kept]
    places = {(each.episode, each.step): place for place, each in enumerate(kept)}
    successors, cut, following = np.full(len(kept), END), [], []
    for row, (each, reward) in enumerate(zip(kept, rewards, strict=True)):
        if each.learned_following == END or each.step == problem.horizon - 1:
            continue
        if (place := places.get((each.episode, each.step + 1))) is not None:
            successors[row] = place
            continue
        label = each.observation if each.learned_following is None else each.learned_following
        case = Case(label, each.next_features or each.features, step=each.step + 1)
        following.append(replace(case, previous_action=each.action, previous_reward=reward))
        cut.append(row)
    labels = np.array([each.observation for each in kept], np.int64)
    weights = memory.weights(kept, memory.aged_at)
    transitions = Transitions(
        live_contexts(problem, kept, labelled),
        _usable(_allowed(problem, kept), shape.available[labels], retired),
        np.array([each.action for each in kept], np.int64),
        np.array(rewards, np.float64) / Returns.of(shape).unit,
        np.ones(len(kept)) if weights is None else np.array(weights),
        successors,
    )
    rows = np.array(cut, np.int64)
    next_labels = np.array([case.observation for case in following], np.int64)
    donors = _donors(transitions.steps, labels, transitions.steps[rows] + 1, next_labels, rows)
    allowed = _usable(transitions.allowed[donors], shape.available[next_labels], retired)
    whole = transitions.leading_to(rows, live_contexts(problem, following, labelled), allowed)
    return replace(whole, states=without_removed(problem, whole.states, labelled))


def _allowed(problem: ProblemSpec, decisions: Sequence[Decision]) -> Flags:
    texts = {text: k for k, text in enumerate({each.allowed: None for each in decisions})}
    masks = np.zeros((len(texts), len(problem.actions)), bool)
    for mask, text in zip(masks, texts, strict=True):
        mask[list(allowed_actions(text) or range(len(mask)))] = True
    return masks[[texts[each.allowed] for each in decisions]]


def _usable(allowed: Flags, available: Flags, retired: frozenset[int]) -> Flags:
    """Narrow the available actions to the allowed and then the unretired, if that leaves any."""
    for wanted in (allowed, ~np.isin(np.arange(allowed.shape[1]), list(retired))):
        left = available & wanted
        available = np.where(left.any(axis=1, keepdims=True), left, available)
    return available


def _donors(
    steps: Integers, labels: Integers, next_steps: Integers, next_labels: Integers, own: Integers
) -> Integers:
    """Choose the rows whose allowed actions stand in for those of states that were not decided.

    Each is a random row of the same step and observation or, without any, the `own` row before.
    """
    width = 1 + max(steps.max(initial=0), next_steps.max(initial=0))
    keys, wanted = labels * width + steps, next_labels * width + next_steps
    order = keys.argsort(kind="stable")
    starts, ends = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
    drawn = starts + (np.random.default_rng(0).random(len(own)) * (ends - starts)).astype(np.int64)
    return np.where(starts < ends, order[drawn.clip(max=len(order) - 1)], own)
