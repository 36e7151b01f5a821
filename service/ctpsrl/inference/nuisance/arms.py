"""The models of each arm, which is one action in one log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.nuisance.design import Design
from ctpsrl.inference.nuisance.linear import Target
from ctpsrl.inference.nuisance.model import Model, Splits
from ctpsrl.inference.nuisance.surfaces import select_surfaces
from ctpsrl.inference.nuisance.terms import Term, select_terms
from ctpsrl.jit import Floats, Integers

# The chance of selecting a useless term. In an experiment it is lower, since most have no true one.
_LEVEL, _RANDOMISED_LEVEL = 0.2, 0.01
_MIN_SPREAD = 0.2
# A class or an arm with a smaller share of the rows is minor.
_MINOR_SHARE = 0.05


@dataclass(frozen=True)
class Training:
    """The sample as the models see it."""

    design: Design
    splits: Splits
    clusters: Integers
    group_sizes: Sequence[int]

    def __getitem__(self, rows: Integers) -> "Training":
        return Training(self.design[rows], self.splits[rows], self.clusters[rows], self.group_sizes)

    def select(self, target: Target, level: float, controls: Floats | None = None) -> list[Term]:
        given = np.ones((len(self.design), 1))
        given = given if controls is None else np.hstack([given, controls])
        terms = select_terms(self.design, target, given, level)
        return terms + select_surfaces(self.design, target, given, terms)

    def fit(
        self,
        target: Target,
        selected: Sequence[Term],
        shrunk: Sequence[Term] = (),
        offset: Floats | float = 0.0,
        controls: Floats | None = None,
        is_minor: bool = False,
    ) -> Model:
        parts = self.design, target, self.splits, self.group_sizes
        return Model.fit(*parts, selected, shrunk, offset, controls, is_minor)


class Classifier:
    """The probability of each class, from one model for each class against the rest."""

    def __init__(
        self, training: Training, classes: Integers, is_randomised: bool, also: Sequence[Term] = ()
    ) -> None:
        """`also` are the terms that predict the reward."""
        self.classes, rows = np.unique(classes, return_counts=True)
        self._shares = dict(zip(self.classes.tolist(), rows / len(classes), strict=True))
        self._models: dict[int, Model] = {}
        self.terms: list[Term] = []
        modelled = self.classes[len(self.classes) <= 2 :].tolist()
        for each in modelled:
            target = Target((classes == each) * 1.0, True, training.clusters)
            level = (_RANDOMISED_LEVEL if is_randomised else _LEVEL) / len(modelled)
            self.terms += (own := training.select(target, level))
            selected = own if is_randomised else list(dict.fromkeys([*own, *also]))
            model = training.fit(target, selected, is_minor=self._shares[each] < _MINOR_SHARE)
            if not model.is_constant:
                self._models[each] = model

    def __call__(self, design: Design, which: int) -> Floats:
        """Return the probability of one class, with shape (splits, rows) or (1, rows)."""
        if len(self.classes) == 2 and which == self.classes[0]:
            return 1 - self(design, int(self.classes[1]))
        if which in self._models:
            return np.asarray(expit(self._models[which](design)))
        return np.full((1, len(design)), self._shares[which])


class RewardModel:
    """The mean reward in each arm: a shared model, and each arm's deviation from it."""

    def __init__(self, training: Training, arms: Integers, rewards: Floats, reward: Reward) -> None:
        self._known = np.flatnonzero(~np.isnan(rewards))
        self._training, self._arms = training[self._known], arms[self._known]
        rewards = rewards[self._known]
        self._reward, self._is_binary = reward, len(np.unique(rewards)) == 2
        self._origin, self._unit = (reward.low + reward.high) / 2, 1.0
        if self._is_binary:
            self._origin, self._unit = rewards.min(), np.ptp(rewards)
        elif len(rewards):
            self._origin, self._unit = rewards.mean(), rewards.std() or 1.0
        values = (rewards - self._origin) / self._unit
        self._target = Target(values, self._is_binary, self._training.clusters)
        self._controls = (self._arms[:, None] == np.unique(self._arms)[1:]) * 1.0
        self.terms = self._training.select(self._target, _LEVEL, self._controls)
        self._shared: Model | None = None
        self._own: dict[int, Model] = {}

    def fit(self, also: Sequence[Term]) -> None:
        """Fit the models. `also` are the terms that predict the action."""
        if not len(self._known):
            return
        training, terms = self._training, list(dict.fromkeys([*self.terms, *also]))
        self._shared = training.fit(self._target, terms, controls=self._controls)
        offset = self._shared(training.design)
        for arm in np.unique(self._arms).tolist():
            own = np.flatnonzero(self._arms == arm)
            is_minor = len(own) < _MINOR_SHARE * len(self._arms)
            self._own[arm] = training[own].fit(
                self._target[own], (), terms, offset[:, own], is_minor=is_minor
            )

    def shared(self, design: Design) -> Floats:
        return self._shared(design) if self._shared else np.zeros((1, len(design)))

    def __call__(self, design: Design, arm: int, shared: Floats) -> Floats:
        link = self._own[arm](design, shared) if arm in self._own else shared
        means = self._origin + self._unit * self._target.mean(link)
        return np.clip(means, self._reward.low, self._reward.high)

    def spreads(self, design: Design, splits: Splits, residuals: Floats) -> Floats:
        """Predict the size of each row's residual, relative to the mean size."""
        sizes = np.abs(residuals[self._known])
        if self._is_binary or not len(sizes) or not sizes.std():
            return np.ones(len(design))
        target = Target((sizes - sizes.mean()) / sizes.std(), False, self._training.clusters)
        model = self._training.fit(target, self._training.select(target, _RANDOMISED_LEVEL))
        predicted = 1 + splits.out_of_fold(model(design)) * sizes.std() / sizes.mean()
        return np.ones(len(design)) if model.is_constant else np.maximum(predicted, _MIN_SPREAD)
