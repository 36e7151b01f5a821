"""The summary of a log that every interface shows before or after an upload."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctpsrl.domain import limits
from ctpsrl.domain.problem import Goal
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.read_log import ParsedLog
from ctpsrl.ingest.parser.summary import ActionSummary
from ctpsrl.ingest.validation_errors import counted, listed, shown
from ctpsrl_client.messages import Message, give

ACTIONS_SHOWN = 12
_FEATURES_SHOWN = 20
_PROPENSITIES = (
    "A propensity is the probability of the row's own action. It counts only in a dataset that "
    "is declared unconfounded, or has a gamma."
)


@dataclass(frozen=True)
class DatasetSummary:
    """The part of a log that belongs to one dataset. The mean is over the known rewards."""

    name: str
    decisions: int
    mean_reward: float | None
    actions: list[ActionSummary]

    def most_taken(self) -> tuple[list[ActionSummary], str | None]:
        """Return the actions to show, in the problem's order, and a note about the rest."""
        ranked = sorted(self.actions, key=lambda each: -each.decisions)
        first, rest = ranked[:ACTIONS_SHOWN], ranked[ACTIONS_SHOWN:]
        decisions = counted(sum(each.decisions for each in rest), "decision")
        more = f"and {counted(len(rest), 'more action')}, with {decisions}" if rest else None
        return [each for each in self.actions if each in first], more


@dataclass(frozen=True)
class LogSummary:
    """What was understood of a log. `facts` are sentences about how its rows were read."""

    facts: list[str]
    datasets: list[DatasetSummary]
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        """Yield the summary as lines of text, without the warnings."""
        yield from self.facts
        for dataset in self.datasets:
            yield f"Dataset {dataset.name!r}: {counted(dataset.decisions, 'decision')}"
            actions, more = dataset.most_taken()
            width = max(len(each.action) for each in actions)
            digits = max(len(counted(each.decisions, "decision")) for each in actions)
            for each in actions:
                decisions, mean = counted(each.decisions, "decision"), mean_text(each.mean_reward)
                yield f"  {each.action:<{width}}  {decisions:>{digits}}  mean reward {mean}"
            if more:
                yield f"  {more}"


def summarize(log: ParsedLog) -> LogSummary:
    columns = ", ".join(
        field if column == field else f"{field} from {shown(column)}"
        for field, column in log.columns.items()
    )
    facts = [
        f"One row is {log.row_meaning}.",
        f"Read: {columns}.",
        *_features(log),
        *_metrics(log),
        direction(log.problem.goal),
        _empty_rewards(log),
        *_guessed_time(log),
        *_clusters(log),
        *[_PROPENSITIES] * (Field.PROPENSITY in log.columns),
    ]
    datasets = [
        DatasetSummary(part.dataset, part.rows, part.mean_reward, part.actions)
        for part in log.parts
    ]
    return LogSummary(facts, datasets, log.warnings)


def direction(goal: Goal) -> str:
    return f"A {'higher' if goal == 'max' else 'lower'} reward is better."


def mean_text(mean: float | None) -> str:
    if mean is None:
        return "unknown"
    return f"{mean:z.4g}" if abs(mean) < 1000 else f"{mean:,.1f}"


def _features(log: ParsedLog) -> Iterator[str]:
    told = []
    for each in log.features[:_FEATURES_SHOWN]:
        share = f"{each.missing:.0%}" if each.missing >= 0.01 else "under 1%"
        gaps = f", missing on {share} of the rows" if each.missing else ""
        told.append(f"{shown(each.name)} ({each.kind}{gaps})")
    if told:
        more = len(log.features) - len(told)
        yield f"Features: {', '.join(told)}{f' and {more:,} more' if more else ''}."


def _metrics(log: ParsedLog) -> Iterator[str]:
    if log.metrics:
        totals = ", each as the total of a row's decisions" * (Field.REWARD not in log.columns)
        yield f"Metrics: {listed(log.metrics, limits.METRICS)}{totals}."
    if absent := [name for name in log.problem.metric_names if name not in log.metrics]:
        yield f"Not measured, as the log has no such column: {listed(absent, limits.METRICS)}."


def _guessed_time(log: ParsedLog) -> Iterator[str]:
    if log.guesses_time:
        yield Message(
            "{column} is taken to say when each decision was made, so comparisons allow for "
            "changes over time. If it does not, {fix}.",
            column=shown(log.columns[Field.TIME]),
            fix=give("map", Field.TIME),
        )


def _clusters(log: ParsedLog) -> Iterator[str]:
    if column := log.columns.get(Field.CLUSTER):
        yield (
            f"Rows with the same {shown(column)} are taken to have been assigned their action "
            "together, so comparisons count them as one cluster. Only a short hash of it is stored."
        )


def _empty_rewards(log: ParsedLog) -> str:
    if not log.empty_rewards:
        return "No reward is empty."
    meaning = "is unknown" if log.missing_reward is None else f"means {log.missing_reward:.15g}"
    share = f"{log.empty_rewards:,} of {counted(log.rows, 'decision')}"
    return f"An empty reward {meaning}, which is so for {share}."
