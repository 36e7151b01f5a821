"""Compressed files and archives: what is read, and what is refused before it does harm."""

import io
import lzma
import random
import stat
import subprocess
import sys
import tarfile
import zipfile

import pytest
import xlsxwriter

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Refusal, TooLarge
from tests.ingest.formats.packing import COMPRESSIONS, HEADER, read, refusal, tarred, zipped
from tests.ingest.reading import problem_of, saved

LOG = (HEADER + "a,x,1\n" * 500).encode()
GZIP = COMPRESSIONS[".gz"]


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_a_compressed_file_or_archive_is_read_whole_or_refused(suffix):
    compress = COMPRESSIONS[suffix]
    for plain in (LOG, tarred({"./export/log.csv": LOG})):
        assert read({f"log{suffix}": compress(plain)}).rows == 500
        assert "cut short" in refusal({f"log{suffix}": compress(plain)[:-5]}).detail


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_streams_joined_end_to_end_are_all_read(suffix):
    assert read(COMPRESSIONS[suffix](LOG) + COMPRESSIONS[suffix](b"b,y,0\n")).rows == 501


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_is_read_whatever_its_method(method):
    assert read(zipped({"folder\\": b"", "folder\\log.csv": LOG}, method)).rows == 500


def test_a_zip_with_a_password_or_an_unknown_method_is_refused():
    for offset, value, cause in ((6, 1, "password"), (8, 77, "not supported")):
        archive = bytearray(zipped({"log.csv": LOG}))
        archive[offset] = archive[archive.index(b"PK\1\2") + offset + 2] = value
        assert cause in refusal(bytes(archive)).detail


def test_a_name_that_says_gzip_may_be_wrong():
    assert read({"log.csv.gz": LOG}).rows == 500


def test_archives_side_by_side_make_one_log():
    days = {f"day-{n}.zip": zipped({"log.csv.gz": GZIP(LOG)}) for n in range(2)}
    assert read(days).rows == 1000
    days["day-2.zip"] = zipped({"log.csv": HEADER + "a,z,1"})
    assert "Line 2 of 'day-2.zip/log.csv'" in refusal(days).detail


def test_a_zip_that_does_not_declare_its_utf8_names_keeps_its_partitions():
    archive = zipped({"observation=??/0": "action,reward\nx,1\n"}).replace(b"??", "é".encode())
    assert read(archive, problem_of("é b")).rewards == {("é", "x", 1): 1}


@pytest.mark.parametrize("cut", [0, 100, 600])
def test_a_tar_that_stops_between_files_is_not_taken_for_whole(cut):
    archive = tarred({"0.csv": LOG, "1.csv": LOG})
    assert "cut short" in refusal(archive[: archive.index(b"1.csv") + cut]).detail


def test_two_tars_joined_are_not_taken_for_the_first():
    assert "more after its end" in refusal(2 * tarred({"0.csv": LOG})).detail


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize(
    "name", ["../log.csv", "a/../../log.csv", "..\\log.csv", "C:\\log", "/log"]
)
def test_a_path_that_leads_outside_is_refused(pack, name):
    assert "leads outside" in refusal(pack({"0.csv": LOG, name: LOG})).detail


def test_links_are_refused(tmp_path):
    target = str(saved(LOG, tmp_path / "elsewhere.csv"))
    in_zip = zipfile.ZipInfo("log.csv")
    in_zip.external_attr = stat.S_IFLNK << 16
    archives = [zipped({in_zip: target})]
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
        in_tar = tarfile.TarInfo("log.csv")
        in_tar.type, in_tar.linkname = kind, target
        archives.append(tarred({in_tar: b""}))
    for archive in archives:
        assert "'log.csv' is a link" in refusal(archive).detail


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"inner": zipped({"log.csv": LOG})}), "inside an archive"),
        (zipped({"inner": GZIP(tarred({"log.csv": LOG}))}), "inside an archive"),
        (GZIP(GZIP(LOG)), "compressed twice"),
        (tarred({"log.csv": LOG, "./log.csv": LOG}), "holds 'log.csv' twice"),
        (zipped({"l" * 2000: LOG}), "length of a path"),
        (zipped({}), "no files"),
    ],
    ids=range(6),
)
def test_other_archives_are_refused_with_their_cause(content, cause):
    assert cause in refusal(content).detail


@pytest.mark.parametrize("pack", [dict, zipped, tarred])
def test_the_limit_on_bytes_is_for_all_parts_together(pack):
    log = pack({f"{n}.csv.gz": GZIP(LOG) for n in range(3)})
    assert read(log, max_bytes=3 * len(LOG) + 200).rows == 1500
    with pytest.raises(TooLarge, match="unpacks to more than"):
        read(log, max_bytes=3 * len(LOG) - 1)


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: GZIP(tarred(files))])
def test_a_damaged_archive_is_refused_and_never_crashes(pack):
    chance, refused = random.Random(0), []
    whole = pack({"0.csv": HEADER + "a,x,1\n", "é" * 60: HEADER + "b,x,1\n"})
    filled = [place for place, byte in enumerate(whole) if byte]
    for _ in range(60):
        content = bytearray(whole)
        content[chance.choice(filled)] = chance.randrange(256)
        try:
            assert read(bytes(content)).rows == 2
        except Refusal as error:
            refused.append(error.code)
    assert len(refused) > 20
    assert "scratch_unavailable" not in refused


def _far_corner_workbook():
    with xlsxwriter.Workbook(packed := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "action")
        sheet.write("XFD1048576", 1)
    return packed.getvalue()


def _oversized():
    """Files of a few megabytes at most, each of which stands for gigabytes."""
    zeros = bytes(2**24)
    huge, long_header = tarfile.TarInfo("log.csv"), tarfile.TarInfo("header")
    huge.size = long_header.size = 2**32
    long_header.type = tarfile.XHDTYPE
    endless = 256 * GZIP(zeros)
    window = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**28, "mf": lzma.MF_HC3, "preset": 0}]
    one = zipped({"0": b""})
    entry, end = one[one.index(b"PK\1\2") : -22], bytearray(one[-22:])
    end[12:16] = (len(entry) * 500_000).to_bytes(4, "little")
    for suffix in (".gz", ".bz2", ".xz", ".zst"):
        yield f"log{suffix}", 256 * COMPRESSIONS[suffix](zeros), "unpacks to more than"
    yield "log.zip", zipped(dict.fromkeys("012", zeros)), "unpacks to more than"
    yield "log.tgz", GZIP(huge.tobuf()) + endless, "unpacks to more than"
    yield "header.tgz", GZIP(long_header.tobuf()) + endless, "more memory"
    yield "window.xz", lzma.compress(LOG, filters=window), "more memory"
    yield "many.zip", entry.join([one[:31], *[b""] * 499_999, bytes(end)]), "list of files"
    folders = tarfile.TarInfo("folder")
    folders.type = tarfile.DIRTYPE
    yield "many.tgz", 100 * GZIP(folders.tobuf() * 10_000), f"limit of {limits.LOG_FILES:,}"
    yield "corner.xlsx", _far_corner_workbook(), "bytes of memory"


UNDER_A_CAP = """
import re, resource, sys
from pathlib import Path
from ctpsrl.domain.errors import Refusal
from ctpsrl.ingest.formats.unpack import unpack
from ctpsrl.ingest.options import ReadOptions

used = int(re.search(r"VmData:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**27, used + 2**27))
for file in map(Path, sys.argv[1:]):
    try:
        print(unpack(file, ReadOptions(max_bytes=2**25), file.parent))
    except Refusal as refusal:
        print(refusal)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is measured from Linux's /proc")
def test_what_unpacks_to_too_much_is_refused_under_a_memory_cap(tmp_path):
    causes = {saved(content, tmp_path / name): cause for name, content, cause in _oversized()}
    command = [sys.executable, "-c", UNDER_A_CAP, *causes]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (file, cause), answer in zip(causes.items(), done.stdout.splitlines(), strict=True):
        assert cause in answer, file.name
