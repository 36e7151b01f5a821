"""Find how one batch changed the metrics of a launch's episodes.

An episode's metric is the sum over its steps. Without a default it is unknown until every step has
a value, and above horizon 1 also until the episode has finished.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.agent.launch.metric_totals import Remeasurement, Start
from ctpsrl.agent.launch.totals import settled_steps
from ctpsrl.agent.metrics import MetricValues, metric_values
from ctpsrl.agent.records import Decision, Enrolment
from ctpsrl.domain.problem import ProblemSpec


def start_of(journal: Journal, first: Decision, enrolment: Enrolment | None = None) -> Start:
    """Return how an episode began. After a fallback, only its `enrolment` still shows that."""
    unit = unit_key(journal.salt, first.unit) if first.unit else None
    if enrolment:
        return Start(first.number, unit, enrolment.is_agent, enrolment.traffic)
    return Start(first.number, unit, first.arm == "agent", first.traffic or 0.0)


def remeasured_episodes(problem: ProblemSpec, changes: JournalChanges) -> list[str]:
    """Return the episodes of the split traffic whose metrics may have changed."""
    steps = [decision for decision, _ in changes.remeasured.values()]
    if problem.horizon > 1:
        steps += changes.decided
        if any(metric.default is None for metric in problem.metrics):
            steps += changes.settled
    withdrawn = (each for each in changes.fell_back.values() if not each.step)
    changed = (each for each in steps if each.traffic)
    return list(dict.fromkeys(each.episode for each in chain(changed, withdrawn)))


def remeasurements(
    journal: Journal, changes: JournalChanges, episodes: Sequence[str], defaults: MetricValues
) -> Iterator[Remeasurement]:
    """Yield the changes to these episodes, all of whose steps the journal must hold."""
    problem = journal.problem
    withdrawals = {each.number: each for each in changes.enrolled if each.sign < 0}
    added = {each.number for each in changes.decided}

    def total(steps: Sequence[MetricValues], has_finished: bool) -> MetricValues:
        # This replica may not yet have seen the latest metrics, which then have no reported values.
        by_metric = zip(*(step + defaults[len(step) :] for step in steps), strict=True)
        return tuple(
            None if None in own or (default is None and not has_finished) else sum(own)
            for default, own in zip(defaults, by_metric, strict=False)
        )

    for episode in episodes:
        if (first := journal.decisions.get((episode, 0))) is None:
            continue
        withdrawal = withdrawals.get(first.number)
        if not (start := start_of(journal, first, withdrawal)).traffic:
            continue
        now, before = [], []
        for key in ((episode, step) for step in range(problem.horizon)):
            if step := journal.decisions.get(key):
                now.append(metric_values(problem, step))
                if step.number not in added:
                    before.append(changes.remeasured.get(key, (step, now[-1]))[1])
        has_finished = had_finished = True
        if problem.horizon > 1:
            settled = settled_steps(journal, episode)
            has_finished = bool(settled)
            had_finished = has_finished and not any(map(changes.has_settled, settled))
        values = None if withdrawal else total(now, has_finished)
        # A new episode was counted at the defaults, even if its later steps were decided first.
        earlier = defaults if first.number in added else total(before, had_finished)
        if values != earlier:
            yield Remeasurement(start, first.covariate, earlier, values)
