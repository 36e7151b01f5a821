"""Reading logs in process, and their counts in words."""

import csv
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Labels, ProblemSpec, Reward
from ctpsrl.inference.counts import END, UNKNOWN, Table
from ctpsrl.ingest import (
    Format,
    ReadOptions,
    StoredChunk,
    export_lines,
    parse_mapping,
    propose_problem,
    read_log,
)

BINARY = Reward((0.0, 1.0))


def problem_of(observations="a b c", actions="x y", horizon=1, reward=BINARY):
    def labels(given):
        return Labels(given.split() if isinstance(given, str) else given)

    return ProblemSpec(labels(observations), labels(actions), horizon, reward)


def between(low, high):
    return Reward((float(low), float(high)), is_range=True)


def written(rows, format):
    names = list(dict.fromkeys(name for row in rows for name in row))
    if format == Format.JSON:
        return json.dumps(rows).encode()
    if format == Format.NDJSON:
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if format == Format.PARQUET:
        return parquet({name: [row.get(name) for row in rows] for name in names})
    writer = csv.DictWriter(text := io.StringIO(), names)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def parquet(columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


def _saved(content, folder, format, dataset, map, rewards=None, **options):
    """`rewards` is the text of a second log."""
    path = saved(content, folder / "log[1]'s")
    if rewards is not None:
        (second := folder / "rewards").write_text(rewards)
        options["rewards"] = (second,)
    return path, ReadOptions(format, dataset, parse_mapping(map), **options)


def proposed(content, map=(), stated=None, **options):
    with TemporaryDirectory() as folder:
        log = _saved(content, Path(folder), Format.CSV, None, map, **options)
        return propose_problem([log], **stated or {})


def saved(content, path):
    """Text or bytes become a file, and a dict of them a folder. Paths stand for themselves."""
    if isinstance(content, Path | list):
        return content
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        path.mkdir(exist_ok=True)
        for name, inner in content.items():
            saved(inner, path / name)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class Read:
    """A log as it was read: `rewards` and `transitions` are by (observation, action, outcome)."""

    def __init__(self, content, problem=None, format=Format.CSV, dataset="d", map=(), **options):
        self.problem = problem or problem_of()
        with TemporaryDirectory(prefix="private-") as folder:
            path, options = _saved(content, Path(folder), format, dataset, map, **options)
            self.log = log = read_log(path, self.problem, options, Path(folder))
            self.chunks = [(p.dataset, c.read_bytes()) for p in log.parts for c in p.chunks]
        self.rows, self.warnings = log.rows, log.warnings
        self.parts = {part.dataset: part for part in log.parts}

    def table(self, table, dataset="d"):
        problem = self.problem
        outcomes = problem.observations if table == Table.TRANSITIONS else problem.reward.values
        names = {END: "END", UNKNOWN: "?", **dict(enumerate(outcomes))}
        return {
            (problem.observations[o], problem.actions[a], names[outcome]): weight
            for kind, o, a, outcome, weight in self.parts[dataset].counts.tolist()
            if kind == table
        }

    @property
    def rewards(self):
        return self.table(Table.REWARDS)

    @property
    def transitions(self):
        return self.table(Table.TRANSITIONS)

    def warns(self, *phrases):
        """Whether one warning has all of them."""
        return any(all(phrase in warning for phrase in phrases) for warning in self.warnings)

    @property
    def total_reward(self):
        return sum(value * weight for (_, _, value), weight in self.rewards.items() if value != "?")


def refusal(*arguments, **options):
    with pytest.raises(Invalid) as caught:
        Read(*arguments, **options)
    assert "private-" not in caught.value.detail
    return caught.value


def errors(*arguments, **options):
    found = refusal(*arguments, **options).extra["errors"]
    return [(error["line"], error["column"], error["value"], error["code"]) for error in found]


def exported(reads, problem, format, only=None):
    chunks = [
        StoredChunk(upload, dataset, data)
        for upload, read in enumerate(reads, 1)
        for dataset, data in read.chunks
        if only in (None, dataset)
    ]
    with TemporaryDirectory() as folder:
        return export_lines(chunks, problem, format, Path(folder)).read_bytes()
