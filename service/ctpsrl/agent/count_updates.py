"""Compute how a batch of outcomes changes an agent's live counts and change detectors."""

from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcome_weights import weight_at
from ctpsrl.agent.outcomes import counts_of, step_of
from ctpsrl.agent.records import Counters, Decision
from ctpsrl.agent.visits import OfUnits, visits_of
from ctpsrl.inference.counts import BY_PICK, OUTCOMES_A_PICK, Counts, Table, total
from ctpsrl.learners.base import Step
from ctpsrl.learners.change_detection import NO_PICK, ChangeDetectors, DetectorKey

# All counts are scaled down this many times per half-life. Between two such scalings, new outcomes
# get a weight above 1 instead.
_AGEINGS_PER_HALF_LIFE = 16
_NUMBER = attrgetter("number")


@dataclass(slots=True)
class CountDelta:
    """A change to the live counts, and the keys of the detectors that changed (`watched`).

    Apply it in this order: multiply all counts by `ageing`, clear the `forgotten` pairs, and add
    the `steps` and the `counts`, which may be negative.
    """

    ageing: float = 1.0
    forgotten: set[tuple[int, int]] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)
    counts: Counts | None = None
    watched: set[DetectorKey] = field(default_factory=set)


def _informative(journal: Journal, changes: JournalChanges) -> list[Decision]:
    """Return the outcomes to learn from. With `uses_baseline`, that includes the baseline arm's."""
    if not journal.settings.uses_baseline:
        return changes.learned
    return [each for each in changes.settled if _is_informative(journal, each)]


def _is_informative(journal: Journal, decision: Decision) -> bool:
    return (decision.arm == "agent" and decision.source != "baseline") or _baseline_of(
        journal, decision
    ) != NO_PICK


def _baseline_of(journal: Journal, decision: Decision) -> int:
    is_known = journal.settings.uses_baseline and decision.source != "fallback"
    return decision.baseline if is_known and decision.baseline is not None else NO_PICK


def detectors_needed(
    journal: Journal, changes: JournalChanges, detectors: ChangeDetectors
) -> set[DetectorKey]:
    """Return the keys that must be loaded into `detectors` before calling `count_delta_of`."""
    every = [*_informative(journal, changes), *(each for each, _ in changes.corrected.values())]
    own = {
        detectors.key(each.observation, each.action, _baseline_of(journal, each)) for each in every
    }
    return own | {detectors.note_key(observation, action) for observation, action, _ in own}


def count_delta_of(
    journal: Journal, changes: JournalChanges, detectors: ChangeDetectors, of_units: OfUnits
) -> CountDelta:
    """Compute the change to the counts, and feed the outcomes to the detectors."""
    settings, counters, informative = (
        journal.settings,
        journal.counters,
        _informative(journal, changes),
    )
    delta = CountDelta(_age(counters, settings.half_life, journal.now))
    corrected = [
        (each, earlier)
        for each, earlier in changes.corrected.values()
        if _is_informative(journal, each) and not _is_forgotten(each, detectors)
    ]
    if settings.guard and _detect_changes(journal, informative, detectors, delta, of_units):
        informative = [
            each for each in informative if (each.observation, each.action) not in delta.forgotten
        ]
        corrected = [c for c in corrected if (c[0].observation, c[0].action) not in delta.forgotten]
    if settings.guard and detectors.has_features:
        for each, earlier in corrected:
            key = detectors.key(each.observation, each.action, _baseline_of(journal, each))
            if detector := detectors.current(key):
                detector.revised += (each.learned_reward or 0.0) - earlier
                delta.watched.add(key)
    if not (settings.half_life or settings.uses_baseline or corrected):
        delta.steps = [step_of(each) for each in informative if each.source != "pick"]
        return delta
    signed = [(each, step_of(each), 1) for each in [*informative, *(each for each, _ in corrected)]]
    for each, earlier in corrected:
        observation, action, _, following = step_of(each)
        signed.append((each, (observation, action, earlier, following), -1))
    delta.counts = _counts(journal, signed)
    return delta


def _age(counters: Counters, half_life: float | None, now: float) -> float:
    """Return the factor by which to scale the counts now, and advance `counters.aged_at`."""
    if not (half_life and counters.aged_at):
        counters.aged_at = now if half_life else 0.0
    elif now - counters.aged_at >= half_life / _AGEINGS_PER_HALF_LIFE:
        ageing, counters.aged_at = weight_at(counters.aged_at, now, half_life), now
        return ageing
    return 1.0


def _is_forgotten(decision: Decision, detectors: ChangeDetectors) -> bool:
    change = detectors.last_change(decision.observation, decision.action)
    return change is not None and (decision.learned_at or 0) <= change.at


def _detect_changes(
    journal: Journal,
    informative: list[Decision],
    detectors: ChangeDetectors,
    delta: CountDelta,
    of_units: OfUnits,
) -> bool:
    """Feed the outcomes to the change detectors, and return whether any of them fired.

    A pair that has changed is added to `delta.forgotten`, which also discards its outcomes in this
    batch.
    """
    uses_baseline, changed = journal.settings.uses_baseline, set[DetectorKey]()
    learned, decisions = journal.counters.seen(uses_baseline), journal.counters.decisions
    in_order = sorted(informative, key=_NUMBER)
    visits = visits_of(journal, in_order, detectors, of_units)
    for number, each in enumerate(in_order, learned - len(informative) + 1):
        baseline = _baseline_of(journal, each) if uses_baseline else NO_PICK
        key = detectors.key(each.observation, each.action, baseline)
        if (changed and key in changed) or (detectors.has_features and each.expected is None):
            continue
        delta.watched.add(key)
        # With a reward window, all outcomes are learned equally late.
        delay = decisions - each.number if each.deadline is None else 0
        visit, is_test = visits.get(each.number) if visits else None, each.source == "recheck"
        reward = each.learned_reward or 0.0
        if detectors.see(key, reward, each.expected, number, delay, visit, is_test):
            changed.add(key)
    for key in sorted(changed):
        delta.forgotten |= detectors.begin_anew(key, journal.now, learned)
        delta.watched.add(detectors.note_key(key[0], key[1]))
    return bool(changed)


def _counts(journal: Journal, signed: list[tuple[Decision, Step, int]]) -> Counts:
    """Count each step under its baseline action and, unless it used that action, overall too.

    A decision that depended on the baseline action would confound the overall counts.
    """
    ageing, parts = (journal.counters.aged_at, journal.settings.half_life), []
    by_baseline: dict[int, list[tuple[Step, float]]] = {}
    for decision, step, sign in signed:
        weighted = step, sign * weight_at(decision.learned_at or 0, *ageing)
        used_baseline = decision.source in ("pick", "baseline") or decision.arm == "baseline"
        if (baseline := _baseline_of(journal, decision)) != NO_PICK:
            by_baseline.setdefault(baseline, []).append(weighted)
            used_baseline |= decision.source == "recheck"
        if not used_baseline:
            by_baseline.setdefault(NO_PICK, []).append(weighted)
    for baseline, own in by_baseline.items():
        steps, weights = zip(*own, strict=True)
        parts.append(counts := counts_of(journal.problem, steps, weights))
        if baseline != NO_PICK:
            counts["outcome"] += baseline * OUTCOMES_A_PICK
            is_reward = counts["table"] == Table.REWARDS
            counts["table"] = np.where(is_reward, BY_PICK[Table.REWARDS], BY_PICK[Table.SQUARES])
    return total(parts)
