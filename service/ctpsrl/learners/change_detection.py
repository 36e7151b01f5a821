"""Change detection: whether a pair still pays what it did, and when to try a neglected one again.

A reward has the position x among those that its pair has paid, whose mean so far is m. For each of
a few ratios R by which the odds of m might have moved, a Shiryaev-Roberts statistic sums the
likelihood ratios of all the moments at which that might have happened:

    odds_R <- (odds_R + q) (1 - x + R x) / (1 - m + R m),    q = log((t + t0) / (t_before + t0))

t is the agent's outcomes for each observation, and t_before was t at the pair's last one. While
nothing changes each factor has a mean of 1, whatever the rewards' distribution. So the odds seldom
pass a threshold that grows with the number of pairs.

With features, the mean m_i that the model expects differs by case. The factor is then multiplied by
exp(-(R - 1) (m_i - m) / (1 - m + R m)), which needs the model to be right only on average.

All that takes rewards to come in an order that does not depend on them. If sales come at once and
zeros in a nightly batch, it does. So a change is not believed where rewards go with their delays.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ctpsrl.domain.problem import Shape

NO_PICK = -1
# In place of a pick, for a watch that only holds a change.
_NOTE = -2
DetectorKey = tuple[int, int, int]
"""An observation, an action, and the baseline's pick or `NO_PICK`."""

# A change of the odds by less than about a quarter, as between seasons, is not worth starting anew.
_RATIOS = (1 / 8, 1 / 3, 1 / 1.6, 1.6, 3.0, 8.0)
_EXCESSES = tuple(enumerate(ratio - 1 for ratio in _RATIOS))
_THRESHOLD_A_PAIR = 1500.0
_EARLY_VISITS = 5000.0
_MOST_CORRELATION = 0.25
# Near 1, a model's small errors would be large changes of the odds.
_MOST_MODELLED_MEAN = 0.8
# Over t + t0: the chance of a recheck for each unit of q, and for each unit of `rise` above 1.
_FIRST_LOOKS, _FOLLOWING_UP = 40.0, 40.0


@dataclass(slots=True)
class Change:
    """It was noticed `at` a time, when the agent had `learned` so many. `before` is a mean."""

    action: int
    at: float
    learned: int
    before: float


@dataclass(slots=True)
class ChangeDetector:
    """Of one pair's rewards since the last change. `excess` is their sum less that expected, and
    `rise` the greatest likelihood ratio of a large gain at any moment."""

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
    odds: list[float] = field(default_factory=lambda: [0.0] * len(_RATIOS))
    change: Change | None = None

    def goes_with_delay(self) -> bool:
        of_rewards = self.squares - self.total**2 / self.lines
        of_delays = self.delay_squares - self.delay**2 / self.lines
        together = self.products - self.total * self.delay / self.lines
        return of_delays > 0 and together**2 > _MOST_CORRELATION**2 * of_rewards * of_delays

    def is_sound(self) -> bool:
        is_used = self.lines > 0 or self.change is not None
        return is_used and len(self.odds) == len(_RATIOS) and min(self.seen_at, *self.odds) >= 0


class ChangeDetectors:
    """A change at one action casts doubt on the others, so an observation begins anew as a whole.

    With features that would cost all that was learned. There, each action is watched over all
    observations, and begins anew alone.
    """

    def __init__(self, shape: Shape, has_features: bool = False) -> None:
        self.by_key: dict[DetectorKey, ChangeDetector] = {}
        self.fit(shape, has_features)

    def fit(self, shape: Shape, has_features: bool) -> None:
        """Again when the problem has been extended."""
        self._shape, self._has_features = shape, has_features
        observations = 1 if has_features else shape.observations
        self._observations, self._early = observations, _EARLY_VISITS * observations
        self._threshold = _THRESHOLD_A_PAIR * observations * shape.actions
        self._gaining = len(_RATIOS) - 1 if shape.goal == "max" else 0

    def key(self, observation: int, action: int, pick: int = NO_PICK) -> DetectorKey:
        return 0 if self._has_features else observation, action, pick

    def note_key(self, observation: int, action: int) -> DetectorKey:
        """Where the change is kept that last made this pair begin anew."""
        return (0, action, _NOTE) if self._has_features else (observation, 0, _NOTE)

    def last_change(self, observation: int, action: int) -> Change | None:
        note = self.by_key.get(self.note_key(observation, action))
        return note.change if note else None

    def current(self, key: DetectorKey) -> ChangeDetector | None:
        """None if the pair has had no reward since its last change."""
        watch, note = self.by_key.get(key), self.by_key.get(self.note_key(key[0], key[1]))
        is_outdated = watch and note and note.change and watch.seen_at <= note.change.learned
        return None if is_outdated else watch

    def see(
        self, key: DetectorKey, reward: float, expected: float | None, learned: int, delay: int = 0
    ) -> bool:
        """Takes a reward that came `delay` decisions late. True if the pair has surely changed."""
        if (watch := self.current(key)) is None:
            watch = self.by_key[key] = ChangeDetector(least=reward, most=reward)
        else:
            low, span, lines = watch.least, watch.most - watch.least, watch.lines
            if not span:
                low = self._shape.reward.low
                span = (self._shape.reward.high - low) or 1.0
            x = 0.0 if reward <= low else 1.0 if reward >= low + span else (reward - low) / span
            mean = ((watch.total - lines * low) / span + 0.5) / (lines + 1)
            odds, hazard, modelled = watch.odds, self._hazard(watch, learned), None
            if expected is not None:
                means = (expected - low) / span, (expected + watch.excess / lines - low) / span
                modelled = _modelled_factors(x, min(mean, _MOST_MODELLED_MEAN), means)
            for k, excess in _EXCESSES:
                factor = modelled[k] if modelled else (1.0 + excess * x) / (1.0 + excess * mean)
                odds[k] = (odds[k] + hazard) * factor
                if k == self._gaining:
                    rise = watch.rise * factor
                    watch.rise = rise if rise > 1.0 else 1.0
            if reward < watch.least:
                watch.least = reward
            elif reward > watch.most:
                watch.most = reward
        watch.lines, watch.total, watch.seen_at = watch.lines + 1, watch.total + reward, learned
        if expected is not None:
            watch.excess += reward - expected
        watch.squares += reward * reward
        if delay:
            watch.delay += delay
            watch.delay_squares += delay * delay
            watch.products += delay * reward
        if sum(watch.odds) <= self._threshold:
            return False
        watch.odds, watch.rise = [0.0] * len(_RATIOS), 1.0
        return not watch.goes_with_delay()

    def _hazard(self, watch: ChangeDetector, learned: int) -> float:
        since = learned - watch.seen_at
        return math.log1p(since / (watch.seen_at + self._early)) if since > 0 else 0.0

    def begin_anew(self, key: DetectorKey, now: float, learned: int) -> set[tuple[int, int]]:
        """Returns the pairs whose outcomes are to be forgotten."""
        (observation, action, _), watch, shape = key, self.by_key[key], self._shape
        change = Change(action, now, learned, watch.total / watch.lines)
        self.by_key[self.note_key(observation, action)] = ChangeDetector(change=change)
        if self._has_features:
            return {(each, action) for each in range(shape.observations)}
        return {(observation, each) for each in range(shape.actions)}

    def changes(self) -> dict[tuple[int, int], Change]:
        return changes_among(self.by_key)

    def recheck(self, observation: int, pick: int, learned: int, luck: float) -> int | None:
        """Now and then, an action that was served here before and may have become better.

        `luck` is uniform on [0, 1). Its chance is (a q + b (rise - 1)) t / (t + t0)^2.
        """
        actions = self._shape.actions
        action = int(luck := luck * actions)
        if (watch := self.by_key.get(self.key(observation, action, pick))) is None:
            return None
        need = _FIRST_LOOKS * self._hazard(watch, learned) + _FOLLOWING_UP * (watch.rise - 1)
        chance = need * learned * self._observations / (learned + self._early) ** 2
        return action if luck - action < chance * actions else None


def changes_among(watches: Mapping[DetectorKey, ChangeDetector]) -> dict[tuple[int, int], Change]:
    return {
        (key[0], each.change.action): each.change for key, each in watches.items() if each.change
    }


def _modelled_factors(x: float, mean: float, expected: tuple[float, float]) -> list[float]:
    """`expected` is the model's mean, and that plus its error so far. A model that is still
    learning lies between the two, so each bet is made against the one that is harder to beat."""
    factors = []
    for ratio in _RATIOS:
        usual, own = 1 + (ratio - 1) * mean, max(expected) if ratio > 1 else min(expected)
        surplus = min(max(own, -1.0), 2.0) - mean
        factors.append((1 + (ratio - 1) * x) / usual * math.exp(-(ratio - 1) * surplus / usual))
    return factors
