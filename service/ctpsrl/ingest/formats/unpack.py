"""From files, folders and archives to a log's parts: plain files of CSV, JSON or Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats import (
    archives,
    commits,
    engine,
    file_list,
    minari_datasets,
    names,
    signatures,
)
from ctpsrl.ingest.formats.compression import decompressed
from ctpsrl.ingest.formats.converter import Converter
from ctpsrl.ingest.formats.file_list import Entry
from ctpsrl.ingest.formats.signatures import Container
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.options import Format, ReadOptions
from ctpsrl.ingest.validation_errors import listed, malformed, naming_file, shown_file


@dataclass(frozen=True)
class Part:
    """`name` is the user's. `charset` is set where we wrote the text, as from a workbook."""

    name: str
    path: Path
    format: Format
    partitions: dict[str, str | None]
    charset: str | None = None


@dataclass(frozen=True)
class Unpacked:
    """At least one part, in the order of reading."""

    parts: tuple[Part, ...]
    warnings: tuple[str, ...] = ()

    @property
    def format(self) -> Format:
        return self.parts[0].format


Log = Path | Sequence[Path] | Unpacked


def unpack(log: Log, options: ReadOptions, scratch: Path, wanted: Wanted | None = None) -> Unpacked:
    """The parts are the user's own files, or files in `scratch`. `wanted` picks a sheet."""
    if isinstance(log, Unpacked):
        return log
    paths = [log] if isinstance(log, Path) else list(log)
    workspace = Workspace(Path(mkdtemp(dir=scratch)), options.max_bytes)
    with _reading(workspace), Converter(workspace, options, wanted) as converter:
        entries = file_list.find_files(paths)
        workspace.see_files(len(entries))
        unpacker = _Unpacker(workspace, converter, options.format)
        if len(paths) == 1 and not paths[0].is_dir():
            # A file that is given alone is read, whatever it is called.
            parts = list(unpacker.file(entries[0], is_alone=True, is_in_archive=False))
        else:
            beside = commits.records_beside(paths)
            parts = list(unpacker.files(entries, beside, is_in_archive=False))
    if not parts:
        raise Invalid("empty_log", " ".join(["The log has no files of data.", *unpacker.warnings]))
    # Spark writes a file of no bytes for a partition with no lines.
    parts = [part for part in parts if part.path.stat().st_size] or parts[:1]
    return Unpacked(tuple(parts), (*unpacker.warnings, *_check_alike(parts)))


@contextmanager
def _reading(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename is None or Path(error.filename).is_relative_to(workspace.folder):
            raise engine.scratch_unavailable() from error
        name = shown_file(Path(error.filename).name)
        raise Invalid("unreadable_file", f"{error.strerror}: {name}.") from None


class _Unpacker:
    def __init__(self, workspace: Workspace, converter: Converter, stated: Format | None) -> None:
        self._workspace = workspace
        self._converter = converter
        self._stated = stated
        self.warnings: list[str] = []

    def files(
        self, entries: Sequence[Entry], beside: Mapping[str, Path], *, is_in_archive: bool
    ) -> Iterator[Part]:
        if dataset := minari_datasets.find(entries):
            table = minari_datasets.to_parquet(dataset, entries, self._workspace)
            yield Part(dataset.name, table, Format.PARQUET, {})
            return
        data, warnings = file_list.select_data(entries, beside)
        self.warnings += warnings
        for entry in data:
            with naming_file(entry.name):
                yield from self.file(entry, is_alone=len(data) == 1, is_in_archive=is_in_archive)

    def file(self, entry: Entry, *, is_alone: bool, is_in_archive: bool) -> Iterator[Part]:
        path, workspace = entry.path, self._workspace
        if not path.is_file():
            # A pipe can be read only once.
            with path.open("rb") as pipe:
                path = workspace.write(pipe)
        start = signatures.start_of(path)
        compression = signatures.compression_of(start, entry.name)
        members = None
        with ExitStack() as afterwards, decompressed(path, compression) as plain:
            start = plain.read(signatures.START_BYTES)
            container = signatures.container_of(start)
            if container == Container.TAR:
                _refuse_nested(is_in_archive)
                members = archives.extract_tar(start, plain, workspace)
            elif compression:
                afterwards.enter_context(workspace.replacing(path))
                path = workspace.write(plain, start)
        if compression and signatures.compression_of(start, ""):
            raise malformed("The file is compressed twice. Compress it once.")
        if container == Container.ZIP and archives.is_workbook(path, workspace):
            container = Container.WORKBOOK
        elif container == Container.ZIP:
            _refuse_nested(is_in_archive)
            members = archives.extract_zip(path, workspace)

        if members is not None:
            inside = [_member(entry, name, file, is_alone) for name, file in members.items()]
            yield from self.files(inside, {}, is_in_archive=True)
        elif container == Container.WORKBOOK:
            sheet = self._converter.sheet_of(path)
            yield Part(entry.name, sheet, Format.CSV, entry.partitions, "utf-8")
        elif container is not None:
            table = self._converter.parquet_of(path, container)
            yield Part(entry.name, table, Format.PARQUET, entry.partitions)
        else:
            name = names.COMPRESSED_SUFFIX.sub("", entry.name) if compression else entry.name
            format = signatures.format_of(start, name, self._stated)
            yield Part(entry.name, path, format, entry.partitions)


def _member(archive: Entry, name: str, path: Path, is_alone: bool) -> Entry:
    partitions = archive.partitions | names.partitions_in(PurePosixPath(name).parent.parts)
    return Entry(name if is_alone else f"{archive.name}/{name}", path, partitions)


def _refuse_nested(is_in_archive: bool) -> None:
    if is_in_archive:
        raise Invalid(
            "invalid_archive",
            "An archive inside an archive is not read. Unpack the outer one, and give the folder.",
        )


def _check_alike(parts: Sequence[Part]) -> Iterator[str]:
    """Two copies of a log in one folder would count every line twice."""
    stems: dict[str, Part] = {}
    for part in parts:
        stem = names.without_format(part.name)
        if (first := stems.setdefault(stem, part)) is not part:
            raise Invalid(
                "unrelated_files",
                f"{shown_file(first.name)} and {shown_file(part.name)} look like two copies of "
                "one file, whose lines would count twice. Leave one out.",
            )
    if series := names.unlike_names([part.name for part in parts]):
        yield (
            f"Files with unlike names are read as one log: {listed(series, 4)}. If one of them "
            "repeats lines of the others, these count twice."
        )
