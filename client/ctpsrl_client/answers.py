"""Results are plain dictionaries and lists. These subclasses add DataFrames and HTML."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, cast

from ctpsrl_client import types
from ctpsrl_client.display.documents import Document
from ctpsrl_client.display.policy_html import policy_document
from ctpsrl_client.display.report_html import comparison_document, report_document
from ctpsrl_client.display.report_view import view_of, whole_view

Library = Literal["pandas", "polars", "pyarrow"]
_Fields = TypeVar("_Fields")


def to_frame(
    answer: Mapping[str, Any] | Iterable[Mapping[str, Any]], library: Library = "pandas"
) -> Any:
    """Return a list, or a result's `items`, as a table of the given library.

    An item that has `actions` gives one row for each action.
    """
    if not isinstance(answer, list | Mapping) and hasattr(answer, "to_frame"):
        return answer.to_frame(library)
    items = answer["items"] if isinstance(answer, Mapping) else answer
    rows = [row for item in items for row in _rows(item)]
    columns = {name: [row.get(name) for row in rows] for row in rows[:1] for name in row}
    module = frame_library(library)
    return module.table(columns) if library == "pyarrow" else module.DataFrame(columns)


def frame_library(library: Library) -> Any:
    if library not in ("pandas", "polars", "pyarrow"):
        raise ValueError(f"`library` is pandas, polars or pyarrow, and not {library!r}.")
    try:
        return import_module(library)
    except ImportError:
        raise ImportError(f"to_frame needs {library}. Install it, or name another.") from None


def _rows(item: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
    if "by_dataset" in item:
        moves = {
            key: item["transitions"][key] for key in ("slack", "conflict") if item["transitions"]
        }
        ends = item["reward"] | {f"transitions_{key}": value for key, value in moves.items()}
        if net := item.get("net_reward"):
            ends |= {"net_lower": net["lower"], "net_upper": net["upper"]}
        return [{"observation": item["observation"], "action": item["action"], **ends}]
    if "observation" not in item or "actions" not in item:
        return [item]
    rows = [{"observation": item["observation"], **action} for action in item["actions"]]
    for row in rows if "safe_action" in item else ():
        row |= {"safe": row["action"] == item["safe_action"], "decided": item["decided"]}
    return rows


class Items(list[Any]):
    """A list of results."""

    def to_frame(self, library: Library = "pandas") -> Any:
        """Return the items as a pandas, Polars or PyArrow table."""
        return to_frame(self, library)


class Answer(dict[str, Any]):
    """A result whose `items` can be turned into a table."""

    def to_frame(self, library: Library = "pandas") -> Any:
        """Return the `items` as a pandas, Polars or PyArrow table."""
        return to_frame(self, library)


class _Displayable(Answer, Generic[_Fields]):
    problem = ""

    @classmethod
    def of(cls, problem: str, answer: Mapping[str, Any]) -> _Fields:
        found: _Displayable[_Fields] = cls(answer)
        found.problem = problem
        return cast(_Fields, found)

    def _document(self, *, is_saved: bool) -> Document:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self._document(is_saved=False).as_cell()

    def to_html(self, file: str | PathLike[str]) -> Path:
        """Save the result as a standalone HTML page, and return its path."""
        return self._document(is_saved=True).save(file)


class Report(_Displayable[types.Report]):
    """A report, which a notebook displays as HTML."""

    def _document(self, *, is_saved: bool) -> Document:
        report = cast(types.Report, self)
        # A notebook's cell stays short, unless the user chose the observations.
        is_filtered = len(report["items"]) < report["summary"]["observations"]
        view = whole_view if is_saved or is_filtered else view_of
        return report_document(view(self.problem, report), report, "python")


class Comparison(_Displayable[types.Comparison]):
    """A comparison, which a notebook displays as HTML."""

    def _document(self, *, is_saved: bool) -> Document:
        return comparison_document(self.problem, cast(types.Comparison, self), "python")


class StoredPolicy(_Displayable[types.PolicyInfo]):
    """The description of a stored policy, which a notebook displays as HTML."""

    def to_frame(self, library: Library = "pandas") -> Any:
        """Return the rules in their order, each with what its own action earns in its cases."""
        rows = [
            {key: rule[key] for key in ("when", "action", "lottery_share", "share")}
            | {key: (rule["values"] or [{}])[0].get(key) for key in ("estimate", "lower", "upper")}
            for rule in self["rules"]
        ]
        return to_frame(rows, library)

    def _document(self, *, is_saved: bool) -> Document:
        return policy_document(self.problem, cast(types.PolicyInfo, self), "python")
