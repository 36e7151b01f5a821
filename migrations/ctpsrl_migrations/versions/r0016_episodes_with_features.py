"""Let agents with features learn from states above horizon 1, in place of frozen segments.

Their decisions become the outcomes that their first model is fitted to.
"""

import json
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import op

from ctpsrl_migrations.frozen_segments import (
    CHANGE_SLOT,
    STALE_DESIGN,
    changes_by_action,
    labels_of_segments,
)

revision = "0016"
down_revision = "0015"

# In these kinds of counts, an outcome that is not negative is the next observation.
_BY_FOLLOWING = 1, 3

# One statement converts all of an agent's decisions, so that each row is written only once. The
# outcomes that still count are numbered back from the latest, since retention removes the oldest.
_CONVERT_DECISIONS = """
UPDATE decisions SET
    observation = c.label, learned_following = c.next_label, next_features = c.next_features,
    previous_action = c.previous_action, previous_reward = c.previous_reward,
    learned_number = CASE WHEN c.counts THEN :learned + 1 - c.from_last END
FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY counts ORDER BY learned_at DESC, number DESC)
        AS from_last
    FROM (
        SELECT d.episode, d.step, d.number, d.learned_at, here.label,
            COALESCE(there.label, d.learned_following) AS next_label,
            d.learned_reward IS NOT NULL AND d.arm = 'agent' AND d.source <> 'baseline'
                AND d.learned_at > here.changed_at AS counts,
            CASE WHEN d.next_features IS NULL AND d.learned_following >= 0
                THEN n.features ELSE d.next_features END AS next_features,
            p.action AS previous_action,
            CASE WHEN p.rewarded_at <= d.decided_at OR p.learned_at <= d.decided_at
                THEN COALESCE(p.learned_reward, p.reward) END AS previous_reward
        FROM decisions d
        JOIN old_segments here ON here.segment = d.observation
        LEFT JOIN old_segments there ON there.segment = d.learned_following
        LEFT JOIN decisions p ON p.agent_id = :id AND p.episode = d.episode AND p.step = d.step - 1
        LEFT JOIN decisions n ON n.agent_id = :id AND n.episode = d.episode AND n.step = d.step + 1
        WHERE d.agent_id = :id
    ) AS linked
) AS c
WHERE decisions.agent_id = :id AND decisions.episode = c.episode AND decisions.step = c.step
"""


def upgrade() -> None:
    op.add_column("decisions", sa.Column("previous_action", sa.Integer()))
    op.add_column("decisions", sa.Column("previous_reward", sa.Double()))
    op.add_column("policies", sa.Column("design", sa.BigInteger()))
    agents = sa.text(
        "SELECT a.id, a.learned, p.segments, p.observations FROM agents a "
        "JOIN problems p ON p.id = a.problem_id WHERE a.name IS NOT NULL"
    ).columns(segments=sa.JSON, observations=sa.JSON)
    for agent, learned, segments, observations in op.get_bind().execute(agents).all():
        if segments:
            labels = labels_of_segments(segments, len(observations))
            _convert_decisions(agent, learned, labels, _convert_detectors(agent))
            _convert_counts(agent, segments, labels)
            _convert_policies(agent)
    op.drop_column("problems", "segments")


def _execute(statement: str, agent: int, **values: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), {"id": agent, **values})


def _insert(table: str, columns: str, rows: list[tuple[object, ...]]) -> None:
    names = columns.split()
    if rows:
        statement = sa.table(table, *map(sa.column, names)).insert()
        op.get_bind().execute(statement, [dict(zip(names, row, strict=True)) for row in rows])


def _convert_detectors(agent: int) -> dict[int, float]:
    """Keep only the records of changes, and return the time of each segment's last change."""
    own = "FROM watches WHERE agent_id = :id"
    query = f"SELECT observation, changed_at, state {own} AND changed_at IS NOT NULL"
    changed = _execute(query, agent).all()
    _execute(f"DELETE {own}", agent)
    rows: list[tuple[object, ...]] = [
        (agent, 0, action, CHANGE_SLOT, json.dumps(state), state["change"]["at"], 1)
        for action, state in changes_by_action(json.loads(row.state) for row in changed).items()
    ]
    _insert("watches", "agent_id observation action pick state changed_at revision", rows)
    return {row.observation: row.changed_at for row in changed}


def _convert_decisions(
    agent: int, learned: int, labels: list[int], changed_at: dict[int, float]
) -> None:
    op.execute(
        "CREATE TABLE old_segments "
        "(segment INTEGER PRIMARY KEY, label INTEGER, changed_at DOUBLE PRECISION)"
    )
    rows: list[tuple[object, ...]] = [(k, at, changed_at.get(k, 0)) for k, at in enumerate(labels)]
    _insert("old_segments", "segment label changed_at", rows)
    _execute(_CONVERT_DECISIONS, agent, learned=learned)
    op.drop_table("old_segments")


def _convert_counts(agent: int, segments: dict[str, Any], labels: list[int]) -> None:
    """Sum the counts by label. The first fit gets those by segment, for the removed decisions."""
    own, columns = "FROM live_counts WHERE agent_id = :id", "kind observation action outcome weight"
    cells = [*map(tuple, _execute(f"SELECT {', '.join(columns.split())} {own}", agent))]
    content = json.dumps({"segments": segments, "cells": cells}).encode()
    _insert("feature_models", "agent_id part content", [(agent, "counts_by_segment", content)])
    summed = Counter[tuple[int, ...]]()
    for kind, segment, action, outcome, weight in cells:
        is_segment = kind in _BY_FOLLOWING and outcome >= 0
        summed[kind, labels[segment], action, labels[outcome] if is_segment else outcome] += weight
    _execute(f"DELETE {own}", agent)
    rows: list[tuple[object, ...]] = [(agent, *key, weight, 1) for key, weight in summed.items()]
    _insert("live_counts", f"agent_id {columns} revision", rows)


def _convert_policies(agent: int) -> None:
    """Turn policies into draws without weights. Only the old learner used masks and releases."""
    update = "UPDATE policies SET observations = 0, design = :design, ranking = :weights"
    _execute(f"{update} WHERE agent_id = :id", agent, design=STALE_DESIGN, weights=b"")
    for table in ("masks", "releases"):
        _execute(f"DELETE FROM {table} WHERE agent_id = :id", agent)
