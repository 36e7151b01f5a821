"""Group the paths that a user names into logs.

The parts of one export must not become separate datasets. An export is often sorted, so each part
would pass for a policy of its own, and intersecting their bounds would prove false things.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctpsrl.ingest.formats.names import is_marker, table_folder
from ctpsrl.ingest.importer.names import dataset_name, stem_of
from ctpsrl.ingest.validation_errors import listed
from ctpsrl_client.messages import Message, give

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# The endings that tools give to parts. What precedes one is the user's name for the export.
_PART_ENDINGS = (
    r"(?<![a-z])part([-.](block-\d+-)?([mr]-)?\d+).*",  # Spark, Hadoop, Glue, Flink, Dask
    r"(?<![a-z])[Pp]art[-_ ]?\d+([-_ ]?of[-_ ]?\d+)?",  # numbered by hand
    r"0{6}\d{6}",  # BigQuery
    r"\d{3,}-of-\d{3,}",  # Beam, Dataflow, Hugging Face
    r"_\d_\d_(0|[1-9]\d{0,2})|(?<=^data)(_\d+){3}",  # Snowflake
    rf"(?<=^data)_{_UUID}(_\d+){{3}}",  # Snowflake, with the query's id
    r"\d{4}_part_\d+",  # Redshift
    r"^0\d{5}_\d+(_copy_\d+)?",  # Hive
    r"^\d{8}_\d{6}_\d{5}_[a-z0-9]{5}[-_].+",  # Athena, Trino
    rf"^\d{{5}}-\d+-{_UUID}.*",  # Iceberg
    r"^[0-9a-f]{32}-\d+|^[0-9a-f]{32}_\d{6}(_\d{6})?(-\d+)?",  # pandas, Ray
    r"^0{4}\d{4}",  # Polars
)
_PART = re.compile(f"(?P<prefix>.*?)({'|'.join(_PART_ENDINGS)})", re.DOTALL)
# What tells the pieces of one log apart: numbers, ids, months, and the endings that `split` gives.
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
_SERIAL = re.compile(rf"{_UUID}|\d+|(?<![a-z])({_MONTHS})(?![a-z])|^x[a-z]{{2}}$|[\W_]")
_NAME_DATASET = give("dataset", ...)
_PREFIX_OF_A_TOOL = re.compile(r"(data|run-.*\d{10,})?")


@dataclass(frozen=True)
class LogFiles:
    """The files of one log: a file, a folder, an archive, or the parts of one export.

    `name` is shown to the user, and `stem` is the part of it from which the dataset is named.
    """

    paths: tuple[Path, ...]
    name: str
    stem: str

    @property
    def dataset(self) -> str:
        return dataset_name(self.stem)

    @property
    def stored_name(self) -> str:
        """The name with at most one folder, since the others only describe the user's machine."""
        return "/".join(self.name.split("/")[-2:])


def group_files(paths: Sequence[Path], root: Path | None = None) -> list[LogFiles]:
    """Group paths into logs, in the order given. Names are shown relative to `root`, if given."""
    exports = {path: None if is_marker(path) else _export_of(path) for path in paths}
    folders = {export[0] for export in exports.values() if export}
    logs: dict[tuple[Path, str | None], list[Path]] = defaultdict(list)
    for path, export in exports.items():
        if not (is_marker(path) and table_folder(path.parent) in folders):
            logs[export or (path, None)].append(path)
    return [
        _whole(place, root) if prefix is None else _export(place, prefix, members, root)
        for (place, prefix), members in logs.items()
    ]


def as_one_log(logs: Sequence[LogFiles]) -> LogFiles:
    paths = tuple(path for log in logs for path in log.paths)
    return LogFiles(paths, f"{logs[0].name} and {len(logs) - 1:,} more", logs[0].stem)


def _export_of(path: Path) -> tuple[Path, str] | None:
    """Return the folder and the name of the export that `path` is a part of, if any."""
    folder = table_folder(path.parent)
    if path.is_dir():
        return (folder, "") if table_folder(path) != path else None
    stem = stem_of(path.name)
    if part := _PART.fullmatch(stem):
        prefix = part["prefix"]
    elif folder != path.parent:
        prefix = stem.rstrip("0123456789")
    else:
        return None
    prefix = prefix.rstrip("-_.")
    return folder, "" if _PREFIX_OF_A_TOOL.fullmatch(prefix) else prefix


def _whole(path: Path, root: Path | None) -> LogFiles:
    return LogFiles((path,), _shown(path, root), _stem(path))


def _export(folder: Path, prefix: str, parts: list[Path], root: Path | None) -> LogFiles:
    stem = prefix or ("export" if folder == root else _stem(folder))
    if len(parts) == 1:
        return LogFiles(tuple(parts), _shown(parts[0], root), stem)
    start = os.path.commonprefix([_shown(part, root) for part in parts])  # noqa: RUF071
    return LogFiles(tuple(sorted(parts)), f"{start.rstrip('0123456789')}*", stem)


def _stem(path: Path) -> str:
    # Not `resolve`: a link is known by its own name.
    return stem_of(os.path.basename(os.path.abspath(path)))  # noqa: PTH100, PTH119


def _shown(path: Path, root: Path | None) -> str:
    return (path.relative_to(root) if root else path).as_posix()


def grouping_warnings(logs: Sequence[LogFiles]) -> Iterator[str]:
    """Warn where file names pool logs, or keep them apart, in a way that may not be intended."""
    namesakes: dict[str, list[str]] = defaultdict(list)
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for log in logs:
        namesakes[log.dataset].append(log.name)
        families[_SERIAL.sub("", log.stem.casefold())][log.dataset] = log.name
    for dataset, names in namesakes.items():
        if len(names) > 1:
            yield Message(
                "By their names alone, {names} go into one dataset, {dataset!r}. If different "
                "policies made them, import them one by one, and {fix}.",
                code="pooled_by_name",
                names=listed(names, 4),
                dataset=dataset,
                fix=_NAME_DATASET,
            )
    for family in families.values():
        if len(family) > 1:
            yield Message(
                "The names {names} differ only in digits, months or the like, and each makes a "
                "dataset of its own. If one policy made them all, as with the parts or the months "
                "of one log, the bounds would be wrong: {fix} to pool them, or import their folder "
                "if episodes run from one file into the next.",
                code="split_by_name",
                names=listed(family.values(), 4),
                fix=_NAME_DATASET,
            )


def split_by_action(actions: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Warn if confounded datasets, given with their `actions`, look like one log split by action.

    In a dataset with one action no outcome is unobserved, so its bounds are those of a randomised
    test.
    """
    taken = {name: next(iter(each)) for name, each in actions.items() if len(each) == 1}
    if len(set(taken.values())) > 1:
        yield Message(
            "The datasets {names} each hold one action, and so are compared as if the actions had "
            "been assigned at random. If they are one log that was split by action, the bounds "
            "would be wrong: {fix} to pool them.",
            code="split_by_action",
            names=listed(taken, 4),
            fix=_NAME_DATASET,
        )
