"""Convert a saved agent from an older format to the current one, before it is read."""

from typing import Any

import orjson

from ctpsrl_migrations.launch_totals import Step, with_unfinished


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
