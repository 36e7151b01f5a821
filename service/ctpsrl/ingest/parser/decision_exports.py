"""Recognise an export of an agent's decisions, which says how it must be read."""

from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import is_decision_log
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.cells import text_of

_MAX_VALUES = 1000


def has_baseline_arm(source: Source) -> bool:
    """Return whether the log has decisions of the baseline arm.

    Their `probability` of 1 is no propensity: whoever chose the baseline might have chosen another.
    """
    return "baseline" in _values(source, "arm")


def learned_by(source: Source) -> frozenset[str]:
    """Return the marks of the agents that have already learned from some of the log's rows."""
    return _values(source, "learned_by")


def _values(source: Source, name: str) -> frozenset[str]:
    names = [folded(column) for column in source.columns]
    if name not in names or not is_decision_log(names):
        return frozenset()
    column = [names.index(name)]
    query = f"SELECT DISTINCT {text_of(Field.DATASET, column)} FROM {source.table(column)}"
    batches = source.run(f"{query} LIMIT {_MAX_VALUES}")
    return frozenset(value for batch in batches for value in batch[0].to_pylist() if value)
