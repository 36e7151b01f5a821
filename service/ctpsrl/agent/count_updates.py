"""What a batch of outcomes does to an agent's live counts, wherever those are kept."""

from dataclasses import dataclass, field

import numpy as np

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcome_weights import weight_at
from ctpsrl.agent.outcomes import Step, counts_of, step_of
from ctpsrl.agent.records import Counters, Decision
from ctpsrl.inference.counts import BY_PICK, OUTCOMES_A_PICK, Counts, Table, total
from ctpsrl.learners.change_detection import NO_PICK, ChangeDetectors, DetectorKey

# All counts are scaled down so many times in a half-life. New ones weigh more meanwhile.
_AGEINGS_A_HALF_LIFE = 16


@dataclass(slots=True)
class CountDelta:
    """In order: multiply all counts by `ageing`, clear the `forgotten` pairs, and add the `steps`
    and the other `counts`, which may be negative. The watches that changed are `watched`."""

    ageing: float = 1.0
    forgotten: set[tuple[int, int]] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)
    counts: Counts | None = None
    watched: set[DetectorKey] = field(default_factory=set)


def teaching(journal: Journal, changes: JournalChanges) -> list[Decision]:
    """Given its pick, the baseline's arm is an experiment too."""
    if not journal.settings.uses_baseline:
        return changes.learned
    return [each for each in changes.settled if _teaches(journal, each)]


def _teaches(journal: Journal, decision: Decision) -> bool:
    return decision.arm == "agent" or _pick_of(journal, decision) != NO_PICK


def _pick_of(journal: Journal, decision: Decision) -> int:
    is_known = journal.settings.uses_baseline and decision.source != "fallback"
    return decision.baseline if is_known and decision.baseline is not None else NO_PICK


def detectors_needed(
    journal: Journal, changes: JournalChanges, watches: ChangeDetectors
) -> set[DetectorKey]:
    """Those that `lesson_of` must find in `watches`, if they exist."""
    every = [*teaching(journal, changes), *(each for each, _ in changes.corrected.values())]
    own = {watches.key(each.observation, each.action, _pick_of(journal, each)) for each in every}
    return own | {watches.note_key(observation, action) for observation, action, _ in own}


def count_delta_of(
    journal: Journal, changes: JournalChanges, watches: ChangeDetectors
) -> CountDelta:
    settings, counters, taught = journal.settings, journal.counters, teaching(journal, changes)
    lesson = CountDelta(_age(counters, settings.half_life, journal.now))
    corrected = [
        (each, earlier)
        for each, earlier in changes.corrected.values()
        if _teaches(journal, each) and not _is_forgotten(each, watches)
    ]
    if settings.guard and _watch(journal, taught, watches, lesson):
        taught = [
            each for each in taught if (each.observation, each.action) not in lesson.forgotten
        ]
        corrected = [
            c for c in corrected if (c[0].observation, c[0].action) not in lesson.forgotten
        ]
    if not (settings.half_life or settings.uses_baseline or corrected):
        lesson.steps = [step_of(each) for each in taught if each.source != "pick"]
        return lesson
    signed = [(each, step_of(each), 1) for each in [*taught, *(each for each, _ in corrected)]]
    for each, earlier in corrected:
        observation, action, _, following = step_of(each)
        signed.append((each, (observation, action, earlier, following), -1))
    lesson.counts = _counts(journal, signed)
    return lesson


def _age(counters: Counters, half_life: float | None, now: float) -> float:
    if not (half_life and counters.aged_at):
        counters.aged_at = now if half_life else 0.0
    elif now - counters.aged_at >= half_life / _AGEINGS_A_HALF_LIFE:
        ageing, counters.aged_at = weight_at(counters.aged_at, now, half_life), now
        return ageing
    return 1.0


def _is_forgotten(decision: Decision, watches: ChangeDetectors) -> bool:
    change = watches.last_change(decision.observation, decision.action)
    return change is not None and (decision.learned_at or 0) <= change.at


def _watch(
    journal: Journal, taught: list[Decision], watches: ChangeDetectors, lesson: CountDelta
) -> bool:
    """Whether a pair has changed. What is then forgotten includes this batch."""
    learned, is_modelled = (
        journal.counters.seen(journal.settings.uses_baseline),
        journal.problem.fits_features,
    )
    uses_picks, changed = journal.settings.uses_baseline, set()
    in_order = sorted(taught, key=lambda each: each.number) if len(taught) > 1 else taught
    for number, each in enumerate(in_order, learned - len(taught) + 1):
        pick = _pick_of(journal, each) if uses_picks else NO_PICK
        key, reward = watches.key(each.observation, each.action, pick), each.learned_reward or 0.0
        if key in changed or (is_modelled and each.expected is None):
            continue
        lesson.watched.add(key)
        # Under a window, all are learned equally late.
        delay = journal.counters.decisions - each.number if each.deadline is None else 0
        if watches.see(key, reward, each.expected, number, delay):
            changed.add(key)
    for key in sorted(changed):
        lesson.forgotten |= watches.begin_anew(key, journal.now, learned)
        lesson.watched.add(watches.note_key(key[0], key[1]))
    return bool(changed)


def _counts(journal: Journal, signed: list[tuple[Decision, Step, int]]) -> Counts:
    """An action that went by the pick is confounded without it."""
    ageing, parts = (journal.counters.aged_at, journal.settings.half_life), []
    by_pick: dict[int, list[tuple[Step, float]]] = {}
    for decision, step, sign in signed:
        weighted = step, sign * weight_at(decision.learned_at or 0, *ageing)
        went_by_pick = decision.source == "pick" or decision.arm == "baseline"
        if (pick := _pick_of(journal, decision)) != NO_PICK:
            by_pick.setdefault(pick, []).append(weighted)
            went_by_pick |= decision.source == "recheck"
        if not went_by_pick:
            by_pick.setdefault(NO_PICK, []).append(weighted)
    for pick, own in by_pick.items():
        steps, weights = zip(*own, strict=True)
        parts.append(counts := counts_of(journal.problem, steps, weights))
        if pick != NO_PICK:
            counts["outcome"] += pick * OUTCOMES_A_PICK
            is_reward = counts["table"] == Table.REWARDS
            counts["table"] = np.where(is_reward, BY_PICK[Table.REWARDS], BY_PICK[Table.SQUARES])
    return total(parts)
