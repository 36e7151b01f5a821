"""What a page shows of a learner: which features matter, and what it makes of each log."""

from typing import Literal, NamedTuple

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.cases import Cases
from ctpsrl.learners.linear.design import Regressors
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.posterior import project
from ctpsrl.learners.linear.signals import SIGNALS, Signal

MOST_EVALUATIONS = 200_000
"""Of cases x actions x features, to find the importances."""
MOST_CASES, FEWEST_CASES = 256, 8
CLEAR = 2.0
"""Posterior deviations by which a gain must pass a mark."""
USEFUL = 0.5
"""The part of the learner's own gain that following a log must give, or the log is dropped."""
AS_GOOD = 0.9
"""The part of believing's gain at which imitating, the plainer account, is given instead."""

Use = Literal["untested", "imitated", "believed", "dropped"]


class Gain(NamedTuple):
    """The posterior of a policy's mean reward, as a position, less that of acting at random."""

    mean: float
    deviation: float


class LogUse(NamedTuple):
    """`imitating` takes the action that the log took most, and `believing` the one that paid most.

    A dropped log's advice is not followed, though how it tells cases apart may still be of use.
    """

    names: tuple[str, ...]
    use: Use
    imitating: Gain
    believing: Gain


def log_uses(learner: LinearLearner, cases: Cases) -> list[LogUse]:
    """For each confounded log, what following it would gain on these cases.

    The weights on its signals would not tell: the actions' own weights can stand in for them.
    """
    design, cases = learner.model.design, _sample(cases, MOST_CASES)
    if len(cases) == 0:
        return [LogUse(log.names, "untested", Gain(0, 0), Gain(0, 0)) for log in design.logs]
    regressors = design.regressors(cases, learner.actions)
    mark = USEFUL * _gain(learner, regressors, learner.estimate(cases).means).mean
    uses = []
    for index, log in enumerate(design.logs):
        signals = regressors.signals[:, :, SIGNALS * index :]
        imitating = _gain(learner, regressors, signals[:, :, Signal.SHARE])
        paid = signals[:, :, Signal.MEAN] + signals[:, :, Signal.SMOOTH_MEAN]
        believing = _gain(learner, regressors, paid)
        best = max(imitating, believing)
        use: Use = "untested"
        if best.mean > max(mark, CLEAR * best.deviation):
            use = "imitated" if imitating.mean >= AS_GOOD * believing.mean else "believed"
        elif best.mean + CLEAR * best.deviation < mark:
            use = "dropped"
        uses.append(LogUse(log.names, use, imitating, believing))
    return uses


def _gain(learner: LinearLearner, regressors: Regressors, scores: Floats) -> Gain:
    """Of taking the action with the highest score. It is linear in the weights, so each action
    adds the projection of its regressors, averaged with the policy's excess over an even share."""
    is_best = scores == scores.max(axis=1, keepdims=True)
    excess = (is_best / is_best.sum(axis=1, keepdims=True) - 1 / learner.actions) / len(scores)
    factor, mean, own_variance, loadings = learner.factor, 0.0, 0.0, np.zeros(1)
    for action, shares in enumerate(excess.T):
        own, signals = shares @ regressors.own, shares @ regressors.signals[:, action]
        part = project(
            factor.own[action : action + 1], factor.shared, own[None], signals[None, None]
        )
        mean, own_variance = mean + part[0].item(), own_variance + part[1].item() ** 2
        loadings = loadings + part[2].ravel()
    return Gain(mean, learner.noises()[0] * float(np.sqrt(own_variance + loadings @ loadings)))


def _sample(cases: Cases, most: int) -> Cases:
    return cases[np.random.default_rng(0).permutation(len(cases))[:most]]


def importances(learner: LinearLearner, cases: Cases) -> Floats:
    """For each feature of `cases`, numbers first: the reward, as a position, that the learner
    expects to lose on these cases if it chose with that feature shuffled among them."""
    encoder, losses = learner.model.design.encoder, np.zeros(cases.features)
    used = np.unique(encoder.sources).tolist()
    affordable = MOST_EVALUATIONS // (learner.actions * max(len(used), 1))
    cases = _sample(cases, min(max(affordable, FEWEST_CASES), MOST_CASES))
    if len(cases) == 0:
        return losses
    means, p = learner.estimate(cases).means, cases.numbers.shape[1]
    for feature in used:
        shuffled = Cases(cases.numbers.copy(), cases.categories.copy())
        is_number = feature < encoder.numbers
        table = shuffled.numbers if is_number else shuffled.categories
        column = feature if is_number else feature - encoder.numbers
        if column < table.shape[1]:
            table[:, column] = np.roll(table[:, column], 1)
            chosen = learner.estimate(shuffled).means.argmax(axis=1)
            lost = means.max(axis=1) - means[np.arange(len(cases)), chosen]
            losses[column if is_number else p + column] = lost.mean()
    return losses
