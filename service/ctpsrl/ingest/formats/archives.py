"""Unpack compressed files and archives with archivey, within the limits on size and paths."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import archivey
from archivey import ArchiveFormat, ContainerFormat, DiagnosticCode, StreamFormat

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.ingest.formats.signatures import START_BYTES, FileType
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.validation_errors import malformed, shown_file

_WORKBOOK_FILES = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
# By default archivey only logs these findings, but each can mean that rows are missing.
_DATA_LOSS = {
    DiagnosticCode.ARCHIVE_EOF_MARKER_MISSING,
    DiagnosticCode.ARCHIVE_TRAILING_DATA,
    DiagnosticCode.ARCHIVE_UNLISTED_DATA,
    DiagnosticCode.DIGEST_UNVERIFIABLE,
    DiagnosticCode.MEMBER_DIRECTORY_DATA_IGNORED,
    DiagnosticCode.MEMBER_LOCAL_NAME_DIFFERS,
}
_CONFIG = archivey.ArchiveyConfig(
    listing_limits=archivey.ListingLimits(
        max_members=limits.LOG_FILES, max_metadata_bytes=limits.LOG_FILES * limits.PATH_LENGTH
    ),
    decoder_limits=archivey.DecoderLimits(max_decoder_memory=limits.XZ_MEMORY_BYTES),
    diagnostic_policy=archivey.DiagnosticPolicy(
        raise_on=_DATA_LOSS, ignore=set(DiagnosticCode) - _DATA_LOSS
    ),
    read_link_targets=False,
)


def read_start(path: Path, compression: FileType) -> bytes:
    """Return the first bytes of a compressed file's content."""
    with _open_stream(path, compression) as content:
        return content.read(START_BYTES)


def decompress(path: Path, compression: FileType, workspace: Workspace) -> Path:
    with _open_stream(path, compression) as content:
        return workspace.write(content)


def is_workbook(path: Path, workspace: Workspace) -> bool:
    """Return whether a zip file is a workbook, after checking that its content fits."""
    with (
        _translate_errors(FileType.ZIP),
        path.open("rb") as file,
        archivey.open_archive(file, format=ArchiveFormat.ZIP, config=_CONFIG) as archive,
    ):
        members = archive.members()
    workspace.require_room(sum(member.size or 0 for member in members))
    return any(member.name in _WORKBOOK_FILES for member in members)


def extract(
    path: Path, kind: FileType, compression: FileType | None, workspace: Workspace
) -> dict[str, Path]:
    """Write the files of a zip or tar archive to the workspace, and return them by name."""
    is_tar = kind == FileType.TAR
    codec = StreamFormat[compression.name] if compression and is_tar else StreamFormat.UNCOMPRESSED
    format = ArchiveFormat(ContainerFormat[kind.name], codec)
    files: dict[str, Path] = {}
    with (
        _translate_errors(compression or kind),
        path.open("rb") as file,
        archivey.open_archive(file, format=format, streaming=is_tar, config=_CONFIG) as archive,
    ):
        for member, content in archive.stream_members():
            workspace.add_files(1)
            name = _safe_name(member.name)
            if member.is_dir:
                continue
            if content is None or not member.is_file or member.is_sparse:
                raise _unsafe_archive_error(
                    f"The archive's {shown_file(name)} is a link or a special file."
                )
            if name in files:
                raise _unsafe_archive_error(f"The archive holds {shown_file(name)} twice.")
            workspace.require_room(member.size or 0)
            files[name] = workspace.write(content)
    return files


@contextmanager
def _open_stream(path: Path, compression: FileType) -> Iterator[archivey.ArchiveStream]:
    with (
        _translate_errors(compression),
        archivey.open_stream(path, format=StreamFormat[compression.name], config=_CONFIG) as stream,
    ):
        yield stream


@contextmanager
def _translate_errors(kind: FileType) -> Iterator[None]:
    try:
        yield
    except archivey.ResourceLimitError:
        raise OverLimit(
            f"The {kind} data has a list of files that is over the limit of {limits.LOG_FILES:,}, "
            "or needs more memory to unpack than is allowed. Pack fewer files, with the usual "
            "settings."
        ) from None
    except archivey.EncryptionError:
        raise malformed("The archive has a password. Unpack it, and give the folder.") from None
    except (archivey.UnsupportedFeatureError, archivey.PackageNotInstalledError):
        raise malformed(
            f"The {kind} data is packed in a way that is not supported. Unpack it first."
        ) from None
    except archivey.ArchiveyError:
        code = "invalid_gzip" if kind == FileType.GZIP else "malformed_log"
        fault = "is damaged, is cut short or has more after its end"
        raise Invalid(code, f"The {kind} data {fault}. Pack or copy it again.") from None


def _safe_name(name: str) -> str:
    """Return a member's path in a standard form, or refuse one that leaves the archive."""
    limits.require_within("The length of a path", len(name), limits.PATH_LENGTH, "Shorten it.")
    name = name.encode(errors="replace").decode()
    steps = re.split(r"[/\\]", name)
    if ".." in steps or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise _unsafe_archive_error(
            f"The archive has a path that leads outside it: {shown_file(name)}."
        )
    return "/".join(step for step in steps if step not in ("", ".")) or "unnamed"


def _unsafe_archive_error(cause: str) -> Invalid:
    return Invalid("invalid_archive", f"{cause} Pack the log's own files again, from their folder.")
