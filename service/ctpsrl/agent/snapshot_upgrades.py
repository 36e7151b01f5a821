"""Convert a saved agent from an older format to the current one, before it is read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from ctpsrl.agent.model_from_counts import model_from_counts
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import SafePolicy
from ctpsrl.inference.bounds import weigh_evidence
from ctpsrl.inference.counts import CELL, Counts
from ctpsrl.inference.segments.steps import renumbered
from ctpsrl.inference.values import safe_ranking
from ctpsrl_migrations import frozen_segments
from ctpsrl_migrations.launch_totals import Step, with_unfinished

if TYPE_CHECKING:
    from ctpsrl.agent.snapshot import Snapshot

_BY_SEGMENT = "by-segment-"


def upgrade(manifest: dict[str, Any], members: dict[str, bytes]) -> None:
    """Upgrade the parsed `agent.json` and the archive's other members, in place.

    Each step writes literal values, so that it stays correct when the code's defaults change.
    """
    if manifest["version"] == 1 and not manifest.keys() & {"gamma", "segments", "arms"}:
        _add_launches_and_corrections(manifest, members)
    if manifest["version"] == 1:
        _count_unfinished_episodes(manifest, members)
        manifest.update(erasure_salt="", tombstones=[])
    if manifest["version"] <= 2:
        manifest["audits"] = {}
        rows = orjson.loads(members["decisions.json"])
        # These are `previous_action` and `previous_reward`.
        members["decisions.json"] = orjson.dumps([[*row, None, None] for row in rows])
        if manifest["segments"]:
            _convert_segments_to_labels(manifest, members)
        rows = orjson.loads(members["decisions.json"])
        # These are `cost`, `metrics`, `covariate` and `reports`.
        members["decisions.json"] = orjson.dumps([[*row, *[None] * 4] for row in rows])


def _add_launches_and_corrections(manifest: dict[str, Any], members: dict[str, bytes]) -> None:
    """Complete the earliest files of format 1, which lack fields that 0.2.0 writes."""
    arms = dict.fromkeys(manifest["episodes"], ("agent", None, None))
    manifest.update(gamma={}, segments=None, arms=arms)
    manifest["counters"].update(observed=0, halted=0, corrected=0, out_of_range=0, aged_at=0.0)
    # The fields from `next_features` to `corrected_number`, of which the second is `arm`.
    added = [None, "agent", *[None] * 10]
    decisions = orjson.dumps([row + added for row in orjson.loads(members["decisions.json"])])
    members |= {"decisions.json": decisions, "launch.json": b"{}", "watches.json": b"[]"}


def _count_unfinished_episodes(manifest: dict[str, Any], members: dict[str, bytes]) -> None:
    """Format 2 stores the agent's salt, and its lift allows for unfinished episodes."""
    if manifest["model"]:
        manifest["model"].update(datasets=None, basis_rows=0, has_erased=False, declared_at=[])
    manifest["salt"] = f"{manifest['problem_name']}/{manifest['name']}"
    rows = orjson.loads(members["decisions.json"])
    steps = sorted(Step(*(row[k] for k in (0, 1, 17, 19, 13, 23, 24))) for row in rows)
    launch, horizon = orjson.loads(members["launch.json"]), manifest["problem"]["horizon"]
    launch["totals"] = with_unfinished(launch.get("totals", {}), steps, horizon)
    members["launch.json"] = orjson.dumps(launch)


def _convert_segments_to_labels(manifest: dict[str, Any], members: dict[str, bytes]) -> None:
    """Format 3 has no frozen segments. The counts by segment stay for `with_first_model`."""
    declared = len(manifest["problem"]["observations"])
    labels = dict(enumerate(frozen_segments.labels_of_segments(manifest["segments"], declared)))
    label_of: Callable[[Any], Any] = np.vectorize(labels.__getitem__, [np.int32])
    for name in [name for name in members if name.endswith(".cells")]:
        members[_BY_SEGMENT + name] = members[name]
        members[name] = renumbered(np.frombuffer(members[name], CELL), label_of).tobytes()

    detectors = orjson.loads(members["watches.json"])
    changes = frozen_segments.changes_by_action(state for _, state in detectors)
    records = [((0, a, frozen_segments.CHANGE_SLOT), state) for a, state in changes.items()]
    members["watches.json"] = orjson.dumps(records)
    changed_at = {key[0]: state["change"]["at"] for key, state in detectors if state["change"]}
    rows = orjson.loads(members["decisions.json"])
    _link_steps(rows, labels, changed_at, manifest["counters"]["learned"])
    members["decisions.json"] = orjson.dumps(rows)

    manifest.update(masks=[], released=[])
    for index, policy in enumerate(manifest["policies"]):
        policy[0], members[f"policy-{index}.f4"] = frozen_segments.STALE_DESIGN, b""


def _link_steps(
    rows: list[list[Any]], labels: dict[int, int], changed_at: dict[int, float], learned: int
) -> None:
    """Give decisions their labels, what the steps around them show, and their outcomes' numbers."""
    number, observation, action, source, decided_at, reward, rewarded_at = 2, 3, 5, 6, 8, 11, 16
    learned_at, learned_reward, following, learned_number, features, next_features = range(17, 23)
    steps, arm, outcomes = {(row[0], row[1]): row for row in rows}, 23, []
    for (episode, step), row in steps.items():
        is_own = row[arm] == "agent" and row[source] != "baseline"
        is_learned = is_own and row[learned_reward] is not None
        if is_learned and row[learned_at] > changed_at.get(row[observation], 0):
            outcomes.append(row)
        row[observation] = labels[row[observation]]
        if row[following] in labels:
            row[following] = labels[row[following]]
            if after := steps.get((episode, step + 1)):
                row[next_features] = row[next_features] or after[features]
        if before := steps.get((episode, step - 1)):
            times = filter(None, (before[rewarded_at], before[learned_at]))
            known = before[reward if before[learned_reward] is None else learned_reward]
            row[-2:] = before[action], known if any(t <= row[decided_at] for t in times) else None
    outcomes.sort(key=lambda row: (row[learned_at], row[number]))
    for place, row in enumerate(outcomes, learned - len(outcomes) + 1):
        row[learned_number] = place


def with_first_model(
    snapshot: "Snapshot", manifest: dict[str, Any], members: Mapping[str, bytes]
) -> "Snapshot":
    """Give an agent that had frozen segments a model of what it knew, once it has been read."""
    if _BY_SEGMENT + "live.cells" not in members:
        return snapshot

    def counts(name: str) -> Counts:
        return np.frombuffer(members[f"{_BY_SEGMENT}{name}.cells"], CELL).copy()

    problem = SegmentedProblem.of_data(snapshot.problem, manifest["segments"])
    assert isinstance(problem, SegmentedProblem)
    datasets = [replace(d, counts=counts(f"dataset-{k}")) for k, d in enumerate(snapshot.datasets)]
    first = min(filter(None, (each.learned_number for each in snapshot.decisions)), default=None)
    settings, live = snapshot.settings, counts("live")
    fitted = model_from_counts(problem, live, datasets, snapshot.counters, first, settings)
    evidence = weigh_evidence(problem.shape, tuple(datasets), settings.confidence)
    safe = SafePolicy(problem.trees, np.concatenate(safe_ranking(evidence)))
    return replace(snapshot, fitted=fitted.with_safe_policy(safe, settings.confidence, ""))
