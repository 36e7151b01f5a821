"""Unpack files, folders and archives into a log's parts: plain CSV, JSON or Parquet files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats import commits, engine, file_list, minari_datasets, names, signatures
from ctpsrl.ingest.formats.converter import Converter
from ctpsrl.ingest.formats.file_list import Entry
from ctpsrl.ingest.formats.signatures import FileType
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.options import Format, ReadOptions
from ctpsrl.ingest.validation_errors import listed, malformed, naming_file, shown_file


@dataclass(frozen=True)
class Part:
    """One plain file of a log.

    `name` is the name that the user knows. `charset` is set for text that was written here, such as
    a workbook's sheet.
    """

    name: str
    path: Path
    format: Format
    partitions: dict[str, str | None]
    charset: str | None = None


@dataclass(frozen=True)
class Unpacked:
    """The parts of a log in reading order. There is at least one."""

    parts: tuple[Part, ...]
    warnings: tuple[str, ...] = ()

    @property
    def format(self) -> Format:
        return self.parts[0].format


Log = Path | Sequence[Path] | Unpacked


def unpack(log: Log, options: ReadOptions, scratch: Path, wanted: Wanted | None = None) -> Unpacked:
    """Unpack a log, writing any new files to `scratch`. `wanted` selects a workbook's sheet."""
    if isinstance(log, Unpacked):
        return log
    paths = [log] if isinstance(log, Path) else list(log)
    workspace = Workspace(Path(mkdtemp(dir=scratch)), options.max_bytes)
    with _translate_os_errors(workspace), Converter(workspace, options, wanted) as converter:
        entries = file_list.find_files(paths)
        workspace.add_files(len(entries))
        unpacker = _Unpacker(workspace, converter, options.format)
        if len(paths) == 1 and not paths[0].is_dir():
            # A file that is given alone is read, even if its name marks it as hidden.
            parts = list(unpacker.unpack_file(entries[0], is_alone=True, is_in_archive=False))
        else:
            commit_files = commits.find_commit_files(paths)
            parts = list(unpacker.unpack_files(entries, commit_files, is_in_archive=False))
    if not parts:
        raise Invalid("empty_log", " ".join(["The log has no files of data.", *unpacker.warnings]))
    # Spark writes a file of no bytes for a partition with no rows.
    parts = [part for part in parts if part.path.stat().st_size] or parts[:1]
    return Unpacked(tuple(parts), (*unpacker.warnings, *_check_for_copies(parts)))


@contextmanager
def _translate_os_errors(workspace: Workspace) -> Iterator[None]:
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

    def unpack_files(
        self, entries: Sequence[Entry], commit_files: Mapping[str, Path], *, is_in_archive: bool
    ) -> Iterator[Part]:
        if dataset := minari_datasets.find(entries):
            table = minari_datasets.to_parquet(dataset, entries, self._workspace)
            yield Part(dataset.name, table, Format.PARQUET, {})
            return
        data, warnings = file_list.select_data(entries, commit_files)
        self.warnings += warnings
        for entry in data:
            with naming_file(entry.name):
                yield from self.unpack_file(
                    entry, is_alone=len(data) == 1, is_in_archive=is_in_archive
                )

    def unpack_file(self, entry: Entry, *, is_alone: bool, is_in_archive: bool) -> Iterator[Part]:
        path, workspace = entry.path, self._workspace
        if not path.is_file():
            # A pipe can be read only once, so it is copied first.
            with path.open("rb") as pipe:
                path = workspace.write(pipe)
        kind = signatures.packed_type(signatures.read_start(path), entry.name)
        name, compression = entry.name, None
        if kind is not None:
            # archivey takes a quarter of a second to import, and most logs do not need it.
            from ctpsrl.ingest.formats import archives
        if kind in signatures.COMPRESSIONS:
            name, compression = names.COMPRESSED_SUFFIX.sub("", name), kind
            kind = signatures.packed_type(archives.read_start(path, compression))
            if kind in signatures.COMPRESSIONS:
                raise malformed("The file is compressed twice. Compress it once.")
            # A tar archive is extracted while it is decompressed, which halves the room needed.
            if kind != FileType.TAR:
                with workspace.replacing(path):
                    path, compression = archives.decompress(path, compression, workspace), None
        if kind == FileType.ZIP and archives.is_workbook(path, workspace):
            kind = FileType.WORKBOOK

        if kind is None:
            format = signatures.table_format(signatures.read_start(path), name, self._stated)
            yield Part(entry.name, path, format, entry.partitions)
        elif kind == FileType.WORKBOOK:
            sheet = self._converter.to_csv(path)
            yield Part(entry.name, sheet, Format.CSV, entry.partitions, "utf-8")
        elif kind not in (FileType.ZIP, FileType.TAR):
            table = self._converter.to_parquet(path, kind)
            yield Part(entry.name, table, Format.PARQUET, entry.partitions)
        elif is_in_archive:
            raise Invalid(
                "invalid_archive",
                "An archive inside an archive is not supported. Unpack the outer one, and give "
                "the folder.",
            )
        else:
            members = archives.extract(path, kind, compression, workspace)
            inside = [_member(entry, name, file, is_alone) for name, file in members.items()]
            yield from self.unpack_files(inside, {}, is_in_archive=True)


def _member(archive: Entry, name: str, path: Path, is_alone: bool) -> Entry:
    partitions = archive.partitions | names.partitions_in(PurePosixPath(name).parent.parts)
    return Entry(name if is_alone else f"{archive.name}/{name}", path, partitions)


def _check_for_copies(parts: Sequence[Part]) -> Iterator[str]:
    """Refuse two files that look like copies, and warn of files that may overlap."""
    stems: dict[str, Part] = {}
    for part in parts:
        stem = names.without_format(part.name)
        if (first := stems.setdefault(stem, part)) is not part:
            raise Invalid(
                "unrelated_files",
                f"{shown_file(first.name)} and {shown_file(part.name)} look like two copies of "
                "one file, whose rows would count twice. Leave one out.",
            )
    if series := names.dissimilar_names([part.name for part in parts]):
        yield (
            f"Files with dissimilar names are read as one log: {listed(series, 4)}. If one of them "
            "repeats rows of the others, those rows count twice."
        )
