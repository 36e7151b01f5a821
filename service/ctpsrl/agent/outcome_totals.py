"""Add reported values to a decision's reward and metrics, and note what must be counted again."""

from collections.abc import Mapping

from ctpsrl.agent import corrections, reports
from ctpsrl.agent.attribution import is_late
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.metrics import metric_values, set_metrics
from ctpsrl.agent.outcomes import Status, Transition
from ctpsrl.agent.records import Decision
from ctpsrl.agent.reports import REWARD, Report
from ctpsrl.domain.problem import ProblemSpec


def checked_metrics(problem: ProblemSpec, transition: Transition) -> dict[int, float]:
    """Return the metrics that a transition gives, by index, or refuse one of them by name."""
    values = {}
    for name, value in (transition.metrics or {}).items():
        index = problem.metric_index(name)
        if value is not None:
            metric, values[index] = problem.metrics[index], value
            if not reports.admits(metric.range, value, transition.event):
                metric.require_within_range(value)
    return values


def add(
    journal: Journal,
    decision: Decision,
    transition: Transition,
    metrics: Mapping[int, float],
    changes: JournalChanges,
) -> Status:
    """Add a transition's reward and `metrics`. A refusal leaves the decision unchanged."""
    event, reward, number = transition.event, transition.reward, transition.correction or 0
    values = metrics if reward is None else {REWARD: reward, **metrics}
    known = stored = reports.reports_of(decision)
    if event is not None and not number:
        known = reports.named(stored, event, values)
    late = is_late(decision, transition.time, journal.now)
    new = reports.new_reports(journal.problem, decision, known, event, values, number, late)
    known = known + new

    if new and new[0].quantity == REWARD:
        _update_reward(journal, decision, known, new[0], changes)
    if measured := [index for index in metrics if any(each.quantity == index for each in new)]:
        _update_metrics(journal.problem, decision, known, measured, changes)
    if known != stored:
        # The id of an event is kept even if it adds nothing, or its retry would look new.
        decision.event = decision.event or event
        reports.store(decision, known)
        changes.reported[decision.episode, decision.step] = decision

    if new and new[0].quantity is not None:
        return "late" if new[0].late else "recorded"
    if reward is None or number:
        return "duplicate"
    repeated = reports.first_equal((e for e in known if event in (None, e.event)), REWARD, reward)
    return "late" if repeated and repeated.late else "duplicate"


def _update_reward(
    journal: Journal, decision: Decision, known: list[Report], new: Report, changes: JournalChanges
) -> None:
    total, all_late = reports.total(known, REWARD)
    is_first = decision.reward is None and not new.correction
    if is_first:
        decision.reward, decision.rewarded_at = new.value, journal.now
    if not new.correction:
        journal.counters.late += new.late and not (is_first and decision.following_late)
        decision.reward_late = all_late
    earlier, learned = decision.learned_reward, journal.problem.reward.closest(total)
    # The decision log shows a clipped reward as it was sent, but a sum as it counts.
    if not journal.settings.clip_rewards or len(reports.standing(known, REWARD)) > 1:
        total = learned
    correction = corrections.Correction(new.correction, total, journal.now)
    if earlier is not None and not new.late and learned != earlier:
        decision.learned_reward = learned
        if not changes.has_settled(decision):
            journal.counters.corrected = decision.corrected_number = journal.counters.corrected + 1
            correction = correction._replace(serial=journal.counters.corrected, earlier=earlier)
            changes.corrected.setdefault((decision.episode, decision.step), (decision, earlier))
    if new.correction or correction.serial or total != corrections.latest_reward(decision):
        corrections.append(decision, correction)


def _update_metrics(
    problem: ProblemSpec,
    decision: Decision,
    known: list[Report],
    indices: list[int],
    changes: JournalChanges,
) -> None:
    before = metric_values(problem, decision)
    sums = {index: reports.total(known, index)[0] for index in indices}
    # The sum is limited here, so that what the lift has counted stays put if a range is widened.
    set_metrics(decision, {k: problem.metrics[k].range.closest(v) for k, v in sums.items()})
    if metric_values(problem, decision) != before:
        changes.remeasured.setdefault((decision.episode, decision.step), (decision, before))
