"""Explaining a linear learner: which features matter, and how it uses each log."""

from typing import Literal, NamedTuple

import numpy as np

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.cases import Contexts
from ctpsrl.learners.linear.design import Regressors
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.posterior import project
from ctpsrl.learners.linear.signals import SIGNALS, Signal

# This limits contexts x actions x features when computing the importances.
MAX_EVALUATIONS = 200_000
MOST_CASES, MIN_CONTEXTS = 256, 8
# A gain is clear if it passes a threshold by this many posterior standard deviations.
CLEAR = 2.0
# A log counts as dropped if following it gives less than this share of the learner's own gain.
USEFUL = 0.5
# Imitation is the simpler explanation, so it is reported from this share of believing's gain.
AS_GOOD = 0.9

Use = Literal["untested", "imitated", "believed", "dropped"]


class Gain(NamedTuple):
    """The posterior of a policy's mean reward minus that of acting at random, as a position."""

    mean: float
    deviation: float


class LogUse(NamedTuple):
    """The gains from `imitating` a log's most common action, and `believing` its best-paid one.

    A dropped log's choices are not followed, though it may still help to distinguish contexts.
    """

    names: tuple[str, ...]
    use: Use
    imitating: Gain
    believing: Gain


def log_uses(learner: LinearLearner, contexts: Contexts) -> list[LogUse]:
    """Estimate, for each confounded log, the gain from following it on these contexts.

    The weights on its signals cannot show this, as the actions' own weights can substitute for
    them.
    """
    design, contexts = learner.model.design, _sample(contexts, MOST_CASES)
    if len(contexts) == 0:
        return [LogUse(log.names, "untested", Gain(0, 0), Gain(0, 0)) for log in design.logs]
    regressors = design.regressors(contexts, learner.actions)
    threshold = USEFUL * _gain(learner, regressors, learner.estimate(contexts).means).mean
    uses, credits = [], learner.model.credits or (1.0,) * len(design.logs)
    for index, log in enumerate(design.logs):
        signals = regressors.signals[:, :, SIGNALS * index :]
        imitating = _gain(learner, regressors, signals[:, :, Signal.SHARE])
        paid = signals[:, :, Signal.MEAN] + signals[:, :, Signal.SMOOTH_MEAN]
        believing = _gain(learner, regressors, paid)
        best = max(imitating, believing)
        use: Use = "untested"
        if best.mean > max(threshold, CLEAR * best.deviation):
            use = "imitated" if imitating.mean >= AS_GOOD * believing.mean else "believed"
        elif best.mean + CLEAR * best.deviation < threshold or credits[index] == 0:
            use = "dropped"
        uses.append(LogUse(log.names, use, imitating, believing))
    return uses


def _gain(learner: LinearLearner, regressors: Regressors, scores: Floats) -> Gain:
    """Return the gain from taking the action with the highest score.

    The gain is linear in the weights. So each action contributes the projection of its regressors,
    averaged with the policy's excess over an even share.
    """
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


def _sample(contexts: Contexts, most: int) -> Contexts:
    return contexts[np.random.default_rng(0).permutation(len(contexts))[:most]]


def importances(learner: LinearLearner, contexts: Contexts, costs: Floats | float = 0.0) -> Floats:
    """Return each feature's permutation importance, numbers first.

    That is the expected loss of net reward, as a position, from choosing with the feature shuffled.
    """
    encoder, losses = learner.model.design.encoder, np.zeros(contexts.features)
    used = np.unique(encoder.sources).tolist()
    affordable = MAX_EVALUATIONS // (learner.actions * max(len(used), 1))
    contexts = _sample(contexts, min(max(affordable, MIN_CONTEXTS), MOST_CASES))
    if len(contexts) == 0:
        return losses
    means, p = learner.estimate(contexts).means - costs, contexts.numbers.shape[1]
    for feature in used:
        shuffled = Contexts(contexts.numbers.copy(), contexts.categories.copy())
        is_number = feature < encoder.numbers
        table = shuffled.numbers if is_number else shuffled.categories
        column = feature if is_number else feature - encoder.numbers
        if column < table.shape[1]:
            table[:, column] = np.roll(table[:, column], 1)
            chosen = (learner.estimate(shuffled).means - costs).argmax(axis=1)
            lost = means.max(axis=1) - means[np.arange(len(contexts)), chosen]
            losses[column if is_number else p + column] = lost.mean()
    return losses
