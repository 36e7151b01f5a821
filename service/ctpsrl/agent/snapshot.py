"""The file format of a saved agent: a zip archive of JSON and arrays, without pickles.

    agent.json       the format's version, the problem, the settings and the counters,
                     and the lists of datasets, masks, releases, open episodes and policies
    decisions.json   the decisions, each as a list of its fields
    launch.json      the totals behind the lift, the history of the traffic and the limit's use
    watches.json     the change detectors
    live.cells       the live counts, as `CELL` records
    dataset-N.cells  the N-th dataset's effective counts, from which the bounds are computed again
    policy-N.u2      the N-th policy's rankings, as little-endian 16-bit actions
    policy-N.f4      or, if it is a draw for features, its weights as little-endian 32-bit floats
    features-PART    with features, the model, its sums and the safe policy

The reader requires every field of the current format. `snapshot_upgrades` converts older files
first. Compiled code does not check indices, so the reader checks all of them.
"""

import zipfile
import zlib
from dataclasses import dataclass, fields
from operator import attrgetter
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter

from ctpsrl.agent.corrections import corrections_of
from ctpsrl.agent.feature_model import PARTS, FitState, FittedModel
from ctpsrl.agent.feature_values import checked_features
from ctpsrl.agent.features import values_of
from ctpsrl.agent.launch.guardrails import BY_FIRST_METRIC
from ctpsrl.agent.launch.totals import Launch
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.records import Arm, Counters, Decision, OpenEpisode, allowed_actions
from ctpsrl.agent.reports import is_sound
from ctpsrl.agent.snapshot_upgrades import upgrade, with_first_model
from ctpsrl.domain import limits
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import ProblemView, declared, require_datasets
from ctpsrl.domain.errors import Invalid, Refusal
from ctpsrl.domain.fields import Gamma, Name
from ctpsrl.domain.problem import ProblemSpec, Shape
from ctpsrl.domain.requests import AgentIn, ProblemIn
from ctpsrl.domain.tombstones import Tombstone, Tombstones
from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import (
    BY_PICK,
    CELL,
    END,
    OUTCOMES_A_PICK,
    TABLES_BY_FOLLOWING,
    UNKNOWN,
    Counts,
    Table,
    outcome_count,
    tables_of,
)
from ctpsrl.learners.base import Draw, Policy, Release, Source
from ctpsrl.learners.change_detection import ChangeDetector, DetectorKey

MEDIA_TYPE = "application/vnd.ctpsrl.agent+zip"
# Increase this when the format changes, and add a step to `snapshot_upgrades`.
VERSION = 3

_FORMAT = "ctpsrl-agent"
_DECISION_FIELDS = [each.name for each in fields(Decision)]
_LAUNCH = TypeAdapter(Launch)
_DETECTORS = TypeAdapter(list[tuple[DetectorKey, ChangeDetector]])


@dataclass(frozen=True)
class Snapshot:
    name: str
    problem_name: str
    created_at: float
    problem: ProblemSpec
    datasets: tuple[Dataset, ...]
    settings: AgentSettings
    bounds_version: int
    counters: Counters
    live: Counts
    masks: list[MaskCount]
    released: frozenset[Release]
    decisions: list[Decision]
    episodes: dict[str, OpenEpisode]
    fitted: FittedModel | None
    launch: Launch
    detectors: dict[DetectorKey, ChangeDetector]
    salt: str
    erased: Tombstones
    audits: dict[str, Audit]


class _Manifest(BaseModel):
    """The contents of `agent.json`. An open episode is stored as its policy's index and expiry."""

    model_config = ConfigDict(allow_inf_nan=False)

    name: Name
    created_at: Annotated[float, Field(ge=0, lt=2**37)]
    problem: ProblemIn
    problem_name: Name
    settings: AgentIn
    bounds_version: NonNegativeInt
    counters: dict[str, Annotated[int | float, Field(ge=0, lt=2**62)]]
    confounded: dict[Name, bool]
    gamma: dict[Name, Gamma]
    audits: dict[Name, dict[str, Any]]
    masks: list[MaskCount]
    released: list[tuple[Table, int, int]]
    # The observations (or a draw's design), the actions, the source and the bounds' version.
    policies: list[tuple[int, int, Source, int]]
    episodes: dict[str, tuple[NonNegativeInt, float]]
    arms: dict[str, tuple[Arm, Annotated[float, Field(ge=0, lt=1)] | None, str | None]]
    model: FitState | None
    salt: str
    erasure_salt: str
    tombstones: list[tuple[int, Annotated[int, Field(ge=0, lt=2**31)] | None]]


def write_snapshot(snapshot: Snapshot, file: Path) -> Path:
    policies = {episode.policy: None for episode in snapshot.episodes.values()}
    indices = {policy: index for index, policy in enumerate(policies)}
    problem = snapshot.problem
    manifest = {
        "format": _FORMAT,
        "version": VERSION,
        "name": snapshot.name,
        "created_at": snapshot.created_at,
        "problem": ProblemView.of(snapshot.problem_name, problem, snapshot.created_at),
        "problem_name": snapshot.problem_name,
        "salt": snapshot.salt,
        "erasure_salt": snapshot.erased.salt,
        "tombstones": list(map(tuple, snapshot.erased.items)),
        "settings": snapshot.settings,
        "bounds_version": snapshot.bounds_version,
        "counters": {f.name: getattr(snapshot.counters, f.name) for f in fields(Counters)},
        "confounded": {dataset.name: dataset.confounded for dataset in snapshot.datasets},
        "gamma": {dataset.name: dataset.gamma for dataset in snapshot.datasets if dataset.gamma},
        "audits": {name: audit.as_data() for name, audit in snapshot.audits.items()},
        "masks": snapshot.masks,
        "released": sorted(map(tuple, snapshot.released)),
        "policies": [(*_sizes(p), p.source, p.bounds_version) for p in policies],
        "episodes": {
            name: (indices[e.policy], e.expires_at) for name, e in snapshot.episodes.items()
        },
        "arms": {name: (e.arm, e.traffic, e.unit) for name, e in snapshot.episodes.items()},
        "model": snapshot.fitted and snapshot.fitted.progress,
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("agent.json", orjson.dumps(manifest))
        decisions = list(map(attrgetter(*_DECISION_FIELDS), snapshot.decisions))
        archive.writestr("decisions.json", orjson.dumps(decisions))
        archive.writestr("launch.json", _LAUNCH.dump_json(snapshot.launch))
        archive.writestr("watches.json", _DETECTORS.dump_json(list(snapshot.detectors.items())))
        archive.writestr("live.cells", snapshot.live.tobytes())
        for index, dataset in enumerate(snapshot.datasets):
            archive.writestr(f"dataset-{index}.cells", dataset.counts.tobytes())
        for policy, index in indices.items():
            if isinstance(policy, Draw):
                archive.writestr(f"policy-{index}.f4", policy.weights.astype("<f4").tobytes())
            else:
                archive.writestr(f"policy-{index}.u2", policy.ranking.astype("<u2").tobytes())
        if snapshot.fitted is not None:
            for part, content in snapshot.fitted.parts().items():
                archive.writestr(f"features-{part}", content)
    return file


def _sizes(policy: Policy | Draw) -> tuple[int, ...]:
    if isinstance(policy, Draw):
        return policy.design, len(policy.weights)
    return policy.ranking.shape[1:]


def read_snapshot(file: IO[bytes]) -> Snapshot:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
            limits.require_within("Its size in bytes", size, limits.SNAPSHOT_BYTES, "")
            manifest = orjson.loads(archive.read("agent.json"))
            _check(manifest["format"] == _FORMAT, "format")
            if (version := manifest["version"]) <= VERSION:
                members = {name: archive.read(name) for name in archive.namelist()}
                upgrade(manifest, members)
                snapshot = _read(members, _Manifest.model_validate(manifest))
                return with_first_model(snapshot, manifest, members)
    # Besides its own error, zipfile raises the last four for a damaged header.
    except (
        *(Refusal, ValueError, LookupError, TypeError, zlib.error, zipfile.BadZipFile),
        *(EOFError, OSError, NotImplementedError, RuntimeError),
    ) as fault:
        detail = "The file is not a saved agent, or it is damaged or cut short. Save it again."
        raise Invalid("damaged_snapshot", detail) from fault
    raise Invalid(
        "newer_snapshot",
        f"A later release saved this agent, in format {version}; this one reads up to format "
        f"{VERSION}. Upgrade ctpsrl.",
    )


def _read(members: dict[str, bytes], manifest: _Manifest) -> Snapshot:
    problem = declared(manifest.problem.change())
    shape, settings = problem.shape, AgentSettings(**manifest.settings.model_dump())
    settings.require_fit(problem)
    require_datasets(manifest.confounded, settings.named_datasets)
    _check(all(manifest.confounded[name] for name in manifest.gamma), "gamma")
    _check(manifest.counters.keys() == {each.name for each in fields(Counters)}, "counter")
    _check(manifest.counters["halted"] < BY_FIRST_METRIC + len(problem.metrics), "halt")
    datasets = tuple(
        Dataset(
            name,
            _counts(shape, members[f"dataset-{index}.cells"]),
            confounded,
            manifest.gamma.get(name),
        )
        for index, (name, confounded) in enumerate(manifest.confounded.items())
    )
    audits = {name: Audit.of_data(data) for name, data in manifest.audits.items()}
    for audit in audits.values():
        features = (each.feature for each in audit.findings)
        _check(not audit.design and all(0 <= k < len(problem.features) for k in features), "audit")
    rows = orjson.loads(members["decisions.json"])
    named = (dict(zip(_DECISION_FIELDS, row, strict=True)) for row in rows)
    decisions = TypeAdapter(list[Decision]).validate_python(named)
    for each in decisions:
        _check(0 <= each.step < shape.horizon, "step")
        _check_pair(shape, each.observation, each.action, *allowed_actions(each.allowed) or ())
        _check_pair(shape, 0, *filter(None, (each.baseline, each.recommended, each.taken)))
        _check_pair(shape, 0, each.previous_action or 0)
        _check(0 <= (each.traffic or 0) < 1, "traffic")
        _check(0 <= (each.cost or 0) <= limits.REWARD_MAGNITUDE, "cost")
        _check(
            all(type(c.number) is type(c.serial) is int for c in corrections_of(each)), "correction"
        )
        _check(is_sound(problem, each), "event")
        for following in (each.following, each.learned_following):
            _check(following is None or END <= following < shape.observations, "following")
        for text in (each.features, None if each.next_features == "{}" else each.next_features):
            stored = values_of(text)
            kinds = {name: type(value) for name, value in checked_features(problem, stored).items()}
            _check(kinds == {name: type(value) for name, value in stored.items()}, "feature")
    fitted = None
    if manifest.model is not None:
        parts = {part: members[f"features-{part}"] for part in PARTS}
        fitted = FittedModel.from_parts(parts, manifest.model, problem)
        _check(fitted.learner.actions == shape.actions, "model")
        # Above horizon 1, a model lacks the outcomes that arrived while the agent was being saved.
        lacking = manifest.counters["learned"] - fitted.learned
        _check(0 <= manifest.model.start <= fitted.learned, "model")
        _check(lacking >= 0 if shape.horizon > 1 else lacking == 0, "model")
    policies = [
        Draw(_weights(shape, members[name], fitted, size, actions, source), size, source, version)
        if (name := f"policy-{index}.f4") in members and problem.features
        else Policy(_ranking(shape, members[f"policy-{index}.u2"], size, actions), source, version)
        for index, (size, actions, source, version) in enumerate(manifest.policies)
    ]
    for mask in manifest.masks:
        _check_pair(shape, mask.observation, *allowed_actions(mask.allowed) or ())
        _check(mask.seen > 0, "mask")
    for table, observation, action in manifest.released:
        _check_pair(shape, observation, action)
        _check(table in tables_of(shape), "table")
    detectors = _DETECTORS.validate_json(members["watches.json"])
    for (observation, action, _), detector in detectors:
        _check_pair(shape, observation, action)
        if change := detector.change:
            _check_pair(shape, observation, change.action, *(each[0] for each in change.earlier))
        _check(detector.is_sound(), "detector")
    return Snapshot(
        manifest.name,
        manifest.problem_name,
        manifest.created_at,
        problem,
        datasets,
        settings,
        manifest.bounds_version,
        TypeAdapter(Counters).validate_python(manifest.counters),
        _counts(shape, members["live.cells"]),
        manifest.masks,
        frozenset(Release(*each) for each in manifest.released),
        decisions,
        {
            name: OpenEpisode(policies[index], expires_at, None, None, *manifest.arms[name])
            for name, (index, expires_at) in manifest.episodes.items()
        },
        fitted,
        _LAUNCH.validate_json(members["launch.json"]),
        dict(detectors),
        manifest.salt,
        Tombstones(manifest.erasure_salt, [Tombstone(*each) for each in manifest.tombstones]),
        audits,
    )


def _check(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"The {what} is not valid.")


def _check_pair(shape: Shape, observation: int, *actions: int) -> None:
    _check(0 <= observation < shape.observations, "observation")
    _check(all(0 <= action < shape.actions for action in actions), "action")


def _counts(shape: Shape, data: bytes) -> Counts:
    counts = np.frombuffer(data, CELL).copy()
    tables, outcomes = counts["table"], counts["outcome"]
    widths = np.array([outcome_count(shape, table) for table in Table])[tables]
    by_following = np.isin(tables, TABLES_BY_FOLLOWING)
    _check((outcomes >= UNKNOWN).all() and (outcomes < widths - by_following).all(), "outcome")
    _check(by_following[outcomes == END].all(), "outcome")
    by_pick = outcomes[np.isin(tables, list(BY_PICK.values()))]
    _check(((by_pick >= 0) & (by_pick % OUTCOMES_A_PICK < len(shape.reward.values))).all(), "pick")
    for name, size in (("observation", shape.observations), ("action", shape.actions)):
        _check(((counts[name] >= 0) & (counts[name] < size)).all(), name)
    _check((np.isfinite(counts["weight"]) & (counts["weight"] >= 0)).all(), "weight")
    return counts


def _weights(
    shape: Shape, data: bytes, fitted: FittedModel | None, design: int, actions: int, source: Source
) -> Any:
    _check(0 < actions <= shape.actions, "draw")
    weights = np.frombuffer(data, "<f4").reshape(actions, -1)
    if source != "safe" and design == (fitted.fitted_as.design if fitted else 0):
        _check(fitted and weights.shape[1] == fitted.learner.model.design.width, "draw")
    _check(np.isfinite(weights).all(), "draw")
    return weights


def _ranking(shape: Shape, data: bytes, observations: int, actions: int) -> Any:
    _check(0 < observations <= shape.observations and 0 < actions <= shape.actions, "policy")
    ranking = np.frombuffer(data, "<u2").reshape(shape.horizon, observations, actions)
    _check((np.sort(ranking) == np.arange(actions)).all(), "policy")
    return ranking
