"""The transport that sends calls to a service."""

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

from ctpsrl_client import types
from ctpsrl_client.assignments import SUMMARY_HEADER, AssignmentSummary
from ctpsrl_client.errors import CtpsrlError, RefusedError
from ctpsrl_client.fallbacks import Fallbacks
from ctpsrl_client.files import MEDIA_TYPES
from ctpsrl_client.flows import Caller, Flow, Request, Work, json_request
from ctpsrl_client.options import LogOptions
from ctpsrl_client.sources import StagedLog, stage
from ctpsrl_client.transport import Fields, Target, Transport, Upload
from ctpsrl_client.upload_request import request_with_files, require_room, upload_request
from ctpsrl_client.values import live_fields

_PROBLEM = "/v1/problems/{problem}"
_AGENT = _PROBLEM + "/agents/{agent}"
_POLICY = _PROBLEM + "/policies/{item}"


class Route(NamedTuple):
    method: str
    path: str
    is_paged: bool = False
    is_slow: bool = False


ROUTES = {
    "list_problems": Route("GET", "/v1/problems", is_paged=True),
    "put_problem": Route("PUT", _PROBLEM),
    "get_problem": Route("GET", _PROBLEM),
    "delete_problem": Route("DELETE", _PROBLEM),
    "erase": Route("POST", _PROBLEM + "/erasures", is_slow=True),
    "export_logs": Route("GET", _PROBLEM + "/logs"),
    "list_uploads": Route("GET", _PROBLEM + "/uploads", is_paged=True),
    "withdraw_upload": Route("DELETE", _PROBLEM + "/uploads/{item}"),
    "list_datasets": Route("GET", _PROBLEM + "/datasets", is_paged=True),
    "put_dataset": Route("PUT", _PROBLEM + "/datasets/{item}", is_slow=True),
    "delete_dataset": Route("DELETE", _PROBLEM + "/datasets/{item}"),
    "get_bounds": Route("GET", _PROBLEM + "/bounds", is_paged=True),
    "get_report": Route("GET", _PROBLEM + "/report", is_paged=True, is_slow=True),
    "compare_policies": Route("POST", _PROBLEM + "/comparisons", is_slow=True),
    "find_segments": Route("POST", _PROBLEM + "/segments", is_slow=True),
    "evaluate_policy": Route("POST", _PROBLEM + "/evaluations", is_paged=True),
    "list_policies": Route("GET", _PROBLEM + "/policies", is_paged=True),
    "put_policy": Route("PUT", _POLICY, is_slow=True),
    "get_stored_policy": Route("GET", _POLICY),
    "get_policy_sql": Route("GET", _POLICY + "/sql"),
    "delete_policy": Route("DELETE", _POLICY),
    "list_agents": Route("GET", _PROBLEM + "/agents", is_paged=True),
    "put_agent": Route("PUT", _AGENT),
    "get_agent": Route("GET", _AGENT),
    "delete_agent": Route("DELETE", _AGENT),
    "get_lift": Route("GET", _AGENT + "/lift"),
    "get_forecast": Route("GET", _AGENT + "/forecast", is_slow=True),
    "get_policy": Route("GET", _AGENT + "/policy", is_paged=True),
    "get_odds": Route("POST", _AGENT + "/odds"),
    "list_decisions": Route("GET", _AGENT + "/decisions", is_paged=True),
    "get_snapshot": Route("GET", _AGENT + "/snapshot"),
}


def _path(template: str, target: Target) -> str:
    return template.format_map(target._asdict())


def _names_only_a_unit(transition: Fields) -> bool:
    return "unit" in transition and not transition.keys() & {"episode", "event"}


class HttpTransport(Transport):
    """Retries every request. Ids and idempotency keys are made first, so none counts twice."""

    def __init__(self, url: str, retries: int, fallback_after: float | None) -> None:
        self._caller, self._fallbacks = Caller(url, max(retries, 0)), Fallbacks(fallback_after)

    def call(
        self, operation: str, target: Target, body: object = None, query: Fields | None = None
    ) -> Flow[Any]:
        route, caller = ROUTES[operation], self._caller
        request = json_request(route.method, _path(route.path, target), body, query or {})
        request = replace(request, is_slow=route.is_slow)
        if route.method == "DELETE":
            yield from caller.send(request)
            return None
        if not route.is_paged:
            return (yield from caller.document(request))
        try:
            return (yield from caller.pages(request))
        except RefusedError as refusal:
            version = refusal.code == "pages_overtaken" and refusal.body["version"]
            if operation != "get_bounds" or not version:
                raise
        # A stored version cannot change between pages, though it lacks each dataset's own bounds.
        only = {name: value for name, value in request.params.items() if name == "observation"}
        return (yield from caller.pages(replace(request, params=only | {"version": version})))

    def download(
        self, operation: str, target: Target, query: Fields, file: Path, media_type: str
    ) -> Flow[Path]:
        path, headers = _path(ROUTES[operation].path, target), {"Accept": media_type}
        yield from self._caller.send(
            Request("GET", path, query, headers, save_to=file, is_slow=True)
        )
        return file

    def upload(self, target: Target, upload: Upload) -> Flow[types.Receipt]:
        path = _path(_PROBLEM, target)
        request = yield Work(partial(upload_request, path, upload))
        yield from require_room(self._caller, path, request)
        return cast(types.Receipt, (yield from self._caller.document(request)))

    def assign(
        self, target: Target, cases: StagedLog, query: Fields, file: Path, media_type: str
    ) -> Flow[AssignmentSummary]:
        path = _path(_POLICY + "/assignments", target)
        request = yield Work(partial(request_with_files, path, cases, query))
        yield from require_room(self._caller, _path(_PROBLEM, target), request)
        headers = {**request.headers, "Accept": media_type}
        response = yield from self._caller.send(replace(request, headers=headers, save_to=file))
        summary = json.loads(response.headers[SUMMARY_HEADER])
        # Actions are only ever appended, so these begin with the policy's own.
        actions = (yield from self.call("get_problem", target))["actions"]
        summary["counts"] = dict(zip(actions, summary["counts"], strict=False))
        return cast(AssignmentSummary, summary)

    def assign_table(
        self, target: Target, table: Any, query: Fields
    ) -> Flow[tuple[Any, AssignmentSummary]]:
        from ctpsrl_client.tables import read_parquet

        with TemporaryDirectory(prefix="ctpsrl-") as folder:
            cases = yield Work(partial(stage, table, LogOptions(), Path(folder)))
            file, only = Path(folder, "assigned.parquet"), {**query, "keep_columns": False}
            summary = yield from self.assign(target, cases, only, file, MEDIA_TYPES[".parquet"])
            return (yield Work(partial(read_parquet, file))), summary

    def _with_id(self, request: Fields) -> dict[str, Any]:
        fields = live_fields(request)
        return fields if "episode" in fields else fields | {"episode": self.new_episode_id()}

    def decide(self, target: Target, request: Fields) -> Flow[types.Decision]:
        return self._fallbacks.decide(self._caller, _path(_AGENT, target), self._with_id(request))

    def decide_batch(self, target: Target, requests: Sequence[Fields]) -> Flow[list[Any]]:
        path = _path(_AGENT, target) + "/decisions/batch"
        return self._caller.batch(path, list(map(self._with_id, requests)))

    def record(self, target: Target, transitions: Sequence[Fields]) -> Flow[list[Any]]:
        path, items = _path(_AGENT, target), list(map(live_fields, transitions))
        yield from self._fallbacks.report(self._caller, path)
        path += "/transitions"
        if not any(map(_names_only_a_unit, items)):
            return (yield from self._caller.batch(path, items))
        # Resolve each unit to its decision first. A retry could otherwise reward a newer one.
        results = yield from self._caller.batch(f"{path}/lookup", items)
        sent = {}
        for index, (item, found) in enumerate(zip(items, results, strict=True)):
            if not _names_only_a_unit(item):
                sent[index] = item
            elif found["status"] == "found":
                del item["unit"]
                sent[index] = item | {"episode": found["episode"], "step": found["step"]}
        recorded = yield from self._caller.batch(path, list(sent.values()))
        for index, result in zip(sent, recorded, strict=True):
            results[index] = result
        return results

    def new_episode_id(self) -> str:
        # Beginning with the time keeps the service's index compact.
        return f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"

    def shows_warnings(self) -> bool:
        # A notebook shows only a cell's last value, which is seldom the receipt.
        return "ipykernel" in sys.modules

    def close(self) -> Flow[None]:
        """Try once to report the remaining fallbacks. Closing never fails."""
        with suppress(CtpsrlError):
            yield from self._fallbacks.report_all(replace(self._caller, retries=0))
