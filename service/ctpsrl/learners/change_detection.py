"""Detect changes in a pair's rewards.

Let x be a reward's position within the range of its pair's rewards so far, and m their mean
position. For each of a few ratios R by which the odds of m might have changed, a Shiryaev-Roberts
statistic sums the likelihood ratios over all possible times of the change:

    odds_R <- (odds_R + q) (1 - x + R x) / (1 - m + R m),    q = log((t + t0) / (t_before + t0))

t is the agent's number of outcomes per observation, and t_before is its value at the pair's
previous outcome. If nothing changes, each factor has mean 1, whatever the rewards' distribution. So
the sum seldom exceeds a threshold that grows with the number of pairs.

With features, the model expects a different mean m_i in each context. The factor is then multiplied
by exp(-(R - 1) (m_i - m) / (1 - m + R m)), so the model need only be right on average. The test
sees a reward as it was first learned, whereas the model also learns what is added to it later. So
the mean of those additions is taken off m_i.

A repeat customer's reward may only echo the last one. So its factor is raised to the power
min(gap / memory, 1), where the gap is the distance to that customer's nearest outcome, and the
memory is about as far back as the statistics reach. One visit of a session then counts in full.

The test assumes that the order of the rewards does not depend on their values. That fails if sales
are reported at once and zeros nightly, so alarms are ignored where rewards correlate with delays.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ctpsrl.domain.problem import ProblemSpec, Shape
from ctpsrl.learners.repeat_customers import COUNTERS, Visit, add_to_sketch, design_effect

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
    # The memory is the number of outcomes n at which n m (1 - m) reaches this.
    memory: float = 200.0
    # The R of the statistic that `doubt` follows up.
    promising_ratio: float = 3.0
    # Beyond this, `doubt` already tests as often as it may, and would only be slower to stop.
    max_promise: float = 100.0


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

    `lines` counts the rewards. Repeats are discounted by weights, which fall short of 1 by a sum of
    `skipped`. `excess` is the weighted sum of the rewards minus what a model expected. `promise` is
    the statistic for an improvement, which `doubt` follows up. It was last updated at
    `tested_at`. `sketch` summarises the customers of the `with_unit` rewards that had one.
    `revised` is the sum of what events and corrections added to the rewards after they were seen.
    """

    lines: int = 0
    total: float = 0.0
    excess: float = 0.0
    least: float = 0.0
    most: float = 0.0
    seen_at: int = 0
    skipped: float = 0.0
    skipped_total: float = 0.0
    promise: float = 0.0
    tested_at: int = 0
    with_unit: int = 0
    sketch: list[int] = field(default_factory=list)
    # The sums of reward^2, and of the delay, its square and its product with the reward.
    squares: float = 0.0
    delay: float = 0.0
    delay_squares: float = 0.0
    products: float = 0.0
    odds: list[float] = field(default_factory=lambda: [0.0] * len(TUNING.ratios))
    change: Change | None = None
    revised: float = 0.0

    def correlates_with_delay(self) -> bool:
        of_rewards = self.squares - self.total**2 / self.lines
        of_delays = self.delay_squares - self.delay**2 / self.lines
        together = self.products - self.total * self.delay / self.lines
        return of_delays > 0 and together**2 > TUNING.max_correlation**2 * of_rewards * of_delays

    def is_sound(self) -> bool:
        """Return whether a detector that was read from a file is valid."""
        is_used = self.lines > 0 or self.change is not None
        is_sized = len(self.odds) == len(TUNING.ratios) and len(self.sketch) in (0, COUNTERS)
        is_weighted = 0 <= self.skipped <= max(self.lines - 1, 0)
        numbers = self.seen_at, self.tested_at, self.promise, *self.odds
        return is_used and is_sized and is_weighted and min(numbers) >= 0


class History(NamedTuple):
    """What `doubt` needs to know about an observation, with the `variance` of its rewards.

    For each action, `neglect` has the visits since it was last served, the hazard q of a change
    since then, and its promise. The last two are multiplied by t / (t + t0) for t visits in all.
    """

    neglect: list[tuple[float, float, float]]
    variance: float


class ChangeDetectors:
    """All of an agent's detectors.

    A change in one action's reward suggests that the others changed too, so all outcomes at the
    observation are forgotten. With features, that would discard everything. Each action then has a
    single detector, and only its own outcomes are forgotten.
    """

    def __init__(self, shape: Shape) -> None:
        self.by_key: dict[DetectorKey, ChangeDetector] = {}
        self._squares: dict[int, dict[DetectorKey, float]] = {}
        self._has_units = False
        self._resize(shape, has_features=False)

    def configure(self, problem: ProblemSpec) -> Self:
        """Adapt to the problem, and return self. Call this again after the problem has changed."""
        self._resize(problem.shape, bool(problem.features))
        return self

    def _resize(self, shape: Shape, has_features: bool) -> None:
        self._shape, self.has_features = shape, has_features
        observations = 1 if has_features else shape.observations
        self._observations, self._early = observations, TUNING.early_visits * observations
        self._threshold = TUNING.threshold_per_pair * observations * shape.actions
        self._gain = TUNING.promising_ratio**shape.sign - 1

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
        if record and record.change and detector and detector.seen_at <= record.change.learned:
            return None
        return detector

    def see(
        self,
        key: DetectorKey,
        reward: float,
        expected: float | None,
        learned: int,
        delay: int = 0,
        visit: Visit | None = None,
        is_test: bool = False,
    ) -> bool:
        """Add a reward that came `delay` decisions late, and return whether it shows a change."""
        weight = 1.0
        if (detector := self.current(key)) is None:
            detector = self.by_key[key] = ChangeDetector(least=reward, most=reward)
            detector.tested_at = learned
        else:
            if detector.revised and expected is not None:
                expected -= detector.revised / detector.lines
            weight = self._update_odds(detector, reward, expected, learned, visit, is_test)
            if reward < detector.least:
                detector.least = reward
            elif reward > detector.most:
                detector.most = reward
        detector.lines += 1
        detector.total, detector.seen_at = detector.total + reward, learned
        detector.squares += reward * reward
        if expected is not None:
            detector.excess += weight * (reward - expected)
        if visit is not None:
            detector.skipped += 1 - weight
            detector.skipped_total += (1 - weight) * reward
            detector.with_unit += 1
            add_to_sketch(detector.sketch, visit.hash)
        if delay:
            detector.delay += delay
            detector.delay_squares += delay * delay
            detector.products += delay * reward
        if sum(detector.odds) <= self._threshold:
            return False
        detector.odds, detector.promise = [0.0] * len(TUNING.ratios), 0.0
        return not detector.correlates_with_delay()

    def _update_odds(
        self,
        detector: ChangeDetector,
        reward: float,
        expected: float | None,
        learned: int,
        visit: Visit | None,
        is_test: bool,
    ) -> float:
        """Update the statistics before the reward enters the sums, and return its weight."""
        low, span, lines = detector.least, detector.most - detector.least, detector.lines
        if not span:
            low = self._shape.reward.low
            span = (self._shape.reward.high - low) or 1.0
        x = 0.0 if reward <= low else 1.0 if reward >= low + span else (reward - low) / span
        rows, total = lines - detector.skipped, detector.total - detector.skipped_total
        mean, weight = ((total - rows * low) / span + 0.5) / (rows + 1.0), 1.0
        if visit is not None and visit.gap is not None:
            weight = min(visit.gap * lines * abs(mean * (1 - mean)) / TUNING.memory, 1.0)
        odds, hazard = detector.odds, self._hazard(detector.seen_at, learned)
        if expected is not None:
            means = (expected - low) / span, (expected + detector.excess / rows - low) / span
            modelled = _modelled_factors(x, min(mean, TUNING.max_modelled_mean), means)
            for k, factor in enumerate(modelled):
                odds[k] = (odds[k] + hazard) * factor**weight
        else:
            for k, excess in _EXCESSES:
                odds[k] = (odds[k] + hazard) * (
                    (1.0 + excess * x) / (1.0 + excess * mean)
                ) ** weight
        # With features, an action is served where it is best, which says nothing about elsewhere.
        if is_test or not self.has_features:
            usual = ((detector.total - lines * low) / span + 0.5) / (lines + 1)
            if expected is not None:
                usual = min(max((expected - low) / span, usual / 4), (3 + usual) / 4)
                hazard = self._hazard(detector.tested_at, learned)
            factor = (1.0 + self._gain * x) / (1.0 + self._gain * usual)
            detector.promise, detector.tested_at = (detector.promise + hazard) * factor, learned
            if detector.promise > TUNING.max_promise:
                detector.promise = TUNING.max_promise
        return weight

    def _hazard(self, before: int, learned: int) -> float:
        return math.log1p((learned - before) / (before + self._early)) if learned > before else 0.0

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

    def merge(self, changed: Mapping[DetectorKey, ChangeDetector]) -> dict[DetectorKey, float]:
        """Adopt stored detectors, and return the design effects that may have changed with them."""
        self.by_key |= changed
        effects = {}
        for key, detector in changed.items():
            observation, action, baseline = key
            self._squares.setdefault(observation, {})[key] = detector.promise**2
            if baseline == _CHANGE_SLOT or self.has_features:
                continue
            # A detector without a sketch may have replaced one with a sketch, after a change.
            if detector.sketch or self._has_units:
                self._has_units = True
                effects[key] = self._design_effect([key])
                if baseline != NO_PICK:
                    every = [(observation, action, b) for b in range(NO_PICK, self._shape.actions)]
                    effects[observation, action, NO_PICK] = self._design_effect(every)
        return effects

    def _design_effect(self, keys: Sequence[DetectorKey]) -> float:
        own = [*filter(None, map(self.current, keys))]
        sketches = [each.sketch for each in own if each.sketch]
        return design_effect(sketches, sum(d.with_unit for d in own), sum(d.lines for d in own))

    def squared_promises(self, observation: int) -> float:
        """Sum the squared promises of the pairs that an episode from this observation can meet."""
        if self._shape.horizon > 1:
            return sum(sum(each.values()) for each in self._squares.values())
        own = self._squares.get(0 if self.has_features else observation)
        return sum(own.values()) if own else 0.0

    def history(
        self, observation: int, baselines: Sequence[int], actions: int, learned: int
    ) -> History:
        """Summarise an observation's outcomes with any of these baseline actions."""
        lines, total, squares, served, start, since = 0, 0.0, 0.0, [], 0, 0
        place, by_key = 0 if self.has_features else observation, self.by_key
        for action in range(actions):
            if self.has_features or not action:
                change = self.last_change(observation, action)
                since = change.learned if change else -1
                start = 0 if self.has_features else max(since, 0)
            at, promise = max(since, 0), 0.0
            for baseline in baselines:
                if (each := by_key.get((place, action, baseline))) and each.seen_at > since:
                    lines, total = lines + each.lines, total + each.total
                    squares += each.squares
                    at = max(at, each.tested_at if self.has_features else each.seen_at)
                    promise += 0.0 if each.correlates_with_delay() else each.promise
            served.append((at, promise))
        share = lines / max(learned - start, 1)
        repays = share * learned / (share * learned + TUNING.early_visits)
        neglect = [
            (share * max(learned - at, 0), repays * self._hazard(at, learned), repays * promise)
            for at, promise in served
        ]
        return History(neglect, max(squares / lines - (total / lines) ** 2, 0.0) if lines else 0.0)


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
