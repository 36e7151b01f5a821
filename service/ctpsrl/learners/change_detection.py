"""Detect changes in a pair's rewards, and retry actions that have been neglected.

Let x be a reward's position within the range of its pair's rewards so far, and m their mean
position. For each of a few ratios R by which the odds of m might have changed, a Shiryaev-Roberts
statistic sums the likelihood ratios over all possible times of the change:

    odds_R <- (odds_R + q) (1 - x + R x) / (1 - m + R m),    q = log((t + t0) / (t_before + t0))

t is the agent's number of outcomes per observation, and t_before is its value at the pair's
previous outcome. If nothing changes, each factor has mean 1, whatever the rewards' distribution. So
the sum seldom exceeds a threshold that grows with the number of pairs.

With features, the model expects a different mean m_i in each context. The factor is then multiplied
by exp(-(R - 1) (m_i - m) / (1 - m + R m)), so the model need only be right on average.

The test assumes that the order of the rewards does not depend on their values. That fails if sales
are reported at once and zeros nightly, so alarms are ignored where rewards correlate with delays.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ctpsrl.domain.problem import ProblemSpec, Shape

NO_PICK = -1
# A key with this in place of the baseline action holds the record of a pair's last change.
_CHANGE_SLOT = -2
_EARLIER_CHANGES_KEPT = 100
# An observation, an action, and the baseline action or `NO_PICK`.
DetectorKey = tuple[int, int, int]


class ChangeTuning(NamedTuple):
    """Tuned constants. `benchmarks/changes.py` measures them; how they were set is not recorded."""

    # The ratios R. A smaller change of the odds, as between seasons, does not justify a restart.
    ratios: tuple[float, ...] = (1 / 8, 1 / 3, 1 / 1.6, 1.6, 3.0, 8.0)
    threshold_per_pair: float = 1500.0
    early_visits: float = 5000.0  # t0
    max_correlation: float = 0.25  # between rewards and their delays
    # Near 1, a model's small errors would look like large changes of the odds.
    max_modelled_mean: float = 0.8
    # a and b in `ChangeDetectors.recheck`.
    neglect_weight: float = 40.0
    rise_weight: float = 40.0


TUNING = ChangeTuning()
_EXCESSES = tuple(enumerate(ratio - 1 for ratio in TUNING.ratios))


@dataclass(slots=True)
class Change:
    """A detected change: its time, the number of outcomes `learned` by then, and the old mean.

    `earlier` has the action, the time and the old mean of the changes before it, latest first.
    """

    action: int
    at: float
    learned: int
    before: float
    earlier: list[tuple[int, float, float]] = field(default_factory=list)


@dataclass(slots=True)
class ChangeDetector:
    """The statistics of one pair's rewards since its last change. Field names are stored keys.

    `lines` counts the rewards, and `excess` is their sum minus what a model expected. `rise` is the
    greatest likelihood ratio of a large improvement, over all times at which it might have begun.
    """

    lines: int = 0
    total: float = 0.0
    excess: float = 0.0
    least: float = 0.0
    most: float = 0.0
    seen_at: int = 0
    rise: float = 1.0
    # The sums of reward^2, and of the delay, its square and its product with the reward.
    squares: float = 0.0
    delay: float = 0.0
    delay_squares: float = 0.0
    products: float = 0.0
    odds: list[float] = field(default_factory=lambda: [0.0] * len(TUNING.ratios))
    change: Change | None = None

    def correlates_with_delay(self) -> bool:
        of_rewards = self.squares - self.total**2 / self.lines
        of_delays = self.delay_squares - self.delay**2 / self.lines
        together = self.products - self.total * self.delay / self.lines
        return of_delays > 0 and together**2 > TUNING.max_correlation**2 * of_rewards * of_delays

    def is_sound(self) -> bool:
        """Return whether a detector that was read from a file is valid."""
        is_used = self.lines > 0 or self.change is not None
        return (
            is_used and len(self.odds) == len(TUNING.ratios) and min(self.seen_at, *self.odds) >= 0
        )


class ChangeDetectors:
    """All of an agent's detectors.

    A change in one action's reward suggests that the others changed too, so all outcomes at the
    observation are forgotten. With features, that would discard everything. Each action then has a
    single detector, and only its own outcomes are forgotten.
    """

    def __init__(self, shape: Shape) -> None:
        self.by_key: dict[DetectorKey, ChangeDetector] = {}
        self._resize(shape, has_features=False)

    def configure(self, problem: ProblemSpec) -> Self:
        """Adapt to the problem, and return self. Call this again after the problem has changed."""
        self._resize(problem.shape, problem.fits_features)
        return self

    def _resize(self, shape: Shape, has_features: bool) -> None:
        self._shape, self.has_features = shape, has_features
        observations = 1 if has_features else shape.observations
        self._observations, self._early = observations, TUNING.early_visits * observations
        self._threshold = TUNING.threshold_per_pair * observations * shape.actions
        self._gaining = len(TUNING.ratios) - 1 if shape.goal == "max" else 0

    def key(self, observation: int, action: int, baseline: int = NO_PICK) -> DetectorKey:
        return 0 if self.has_features else observation, action, baseline

    def note_key(self, observation: int, action: int) -> DetectorKey:
        """Return the key that records the change which last restarted this pair."""
        return (0, action, _CHANGE_SLOT) if self.has_features else (observation, 0, _CHANGE_SLOT)

    def last_change(self, observation: int, action: int) -> Change | None:
        record = self.by_key.get(self.note_key(observation, action))
        return record.change if record else None

    def current(self, key: DetectorKey) -> ChangeDetector | None:
        """Return the detector, or None if the pair has had no reward since its last change."""
        detector, record = self.by_key.get(key), self.by_key.get(self.note_key(key[0], key[1]))
        is_outdated = (
            detector and record and record.change and detector.seen_at <= record.change.learned
        )
        return None if is_outdated else detector

    def see(
        self, key: DetectorKey, reward: float, expected: float | None, learned: int, delay: int = 0
    ) -> bool:
        """Add a reward that came `delay` decisions late, and return whether it shows a change."""
        if (detector := self.current(key)) is None:
            detector = self.by_key[key] = ChangeDetector(least=reward, most=reward)
        else:
            low, span, rows = detector.least, detector.most - detector.least, detector.lines
            if not span:
                low = self._shape.reward.low
                span = (self._shape.reward.high - low) or 1.0
            x = 0.0 if reward <= low else 1.0 if reward >= low + span else (reward - low) / span
            mean = ((detector.total - rows * low) / span + 0.5) / (rows + 1)
            odds, hazard, modelled = detector.odds, self._hazard(detector, learned), None
            if expected is not None:
                means = (expected - low) / span, (expected + detector.excess / rows - low) / span
                modelled = _modelled_factors(x, min(mean, TUNING.max_modelled_mean), means)
            for k, excess in _EXCESSES:
                factor = modelled[k] if modelled else (1.0 + excess * x) / (1.0 + excess * mean)
                odds[k] = (odds[k] + hazard) * factor
                if k == self._gaining:
                    rise = detector.rise * factor
                    detector.rise = rise if rise > 1.0 else 1.0
            if reward < detector.least:
                detector.least = reward
            elif reward > detector.most:
                detector.most = reward
        detector.lines += 1
        detector.total, detector.seen_at = detector.total + reward, learned
        if expected is not None:
            detector.excess += reward - expected
        detector.squares += reward * reward
        if delay:
            detector.delay += delay
            detector.delay_squares += delay * delay
            detector.products += delay * reward
        if sum(detector.odds) <= self._threshold:
            return False
        detector.odds, detector.rise = [0.0] * len(TUNING.ratios), 1.0
        return not detector.correlates_with_delay()

    def _hazard(self, detector: ChangeDetector, learned: int) -> float:
        since = learned - detector.seen_at
        return math.log1p(since / (detector.seen_at + self._early)) if since > 0 else 0.0

    def begin_anew(self, key: DetectorKey, now: float, learned: int) -> set[tuple[int, int]]:
        """Record a change, and return the pairs whose outcomes must be forgotten."""
        (observation, action, _), detector, shape = key, self.by_key[key], self._shape
        change = Change(action, now, learned, detector.total / detector.lines)
        if last := self.last_change(observation, action):
            earlier = [(last.action, last.at, last.before), *last.earlier]
            change.earlier = earlier[:_EARLIER_CHANGES_KEPT]
        self.by_key[self.note_key(observation, action)] = ChangeDetector(change=change)
        if self.has_features:
            return {(each, action) for each in range(shape.observations)}
        return {(observation, each) for each in range(shape.actions)}

    def changes(self) -> dict[tuple[int, int], Change]:
        return changes_among(self.by_key)

    def recheck(self, observation: int, baseline: int, learned: int, uniform: float) -> int | None:
        """Occasionally return an action that was served here before and may have improved.

        Each action is returned with probability (a q + b (rise - 1)) t / (t + t0)^2, in the
        notation of the module's docstring. `uniform` is a random number in [0, 1).
        """
        actions = self._shape.actions
        action = int(uniform := uniform * actions)
        if (detector := self.by_key.get(self.key(observation, action, baseline))) is None:
            return None
        need = TUNING.neglect_weight * self._hazard(detector, learned) + TUNING.rise_weight * (
            detector.rise - 1
        )
        probability = need * learned * self._observations / (learned + self._early) ** 2
        return action if uniform - action < probability * actions else None


def changes_among(detectors: Mapping[DetectorKey, ChangeDetector]) -> dict[tuple[int, int], Change]:
    return {
        (key[0], each.change.action): each.change for key, each in detectors.items() if each.change
    }


def _modelled_factors(x: float, mean: float, expected: tuple[float, float]) -> list[float]:
    """Return the likelihood ratios when a model gives the expected reward.

    `expected` holds the model's mean, and that plus its average error. A model that is still
    learning lies between the two, so each bet is made against the one that is harder to beat.
    """
    factors = []
    for ratio in TUNING.ratios:
        usual, own = 1 + (ratio - 1) * mean, max(expected) if ratio > 1 else min(expected)
        surplus = min(max(own, -1.0), 2.0) - mean
        factors.append((1 + (ratio - 1) * x) / usual * math.exp(-(ratio - 1) * surplus / usual))
    return factors
