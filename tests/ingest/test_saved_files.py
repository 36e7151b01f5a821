"""A file as people save it gives the clean file's result, or a message that names the cause."""

import gzip
import random
import unicodedata

import pytest

from ctpsrl.domain.errors import OverLimit, Refusal
from ctpsrl.ingest import Format
from tests.ingest.reading import Read, between, errors, parquet, problem_of, refusal, written

PROBLEM = problem_of(["niño", "007"], ["no", "10 €"], reward=between(0, 2))
CLEAN = "observation,action,reward\nniño,no,0.5\n007,10 €,2\n007,10 €,\n"
EXPECTED = {
    ("niño", "no", 0): 0.75,
    ("niño", "no", 2): 0.25,
    ("007", "10 €", 2): 1,
    ("007", "10 €", "?"): 1,
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": SEMICOLONS.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("0.5\n", "0.5\r\n").replace("2\n", "2\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Offers, by week\n\n" + CLEAN,
    "title with a stray quote": '"Offers\n' + CLEAN,
    "title of two lines": '"Offers\nby week",,\n,,\n' + CLEAN,
    "title and CR": ("Offers\n\n" + CLEAN).replace("\n", "\r"),
    "title with other line ends": "Offers\r\n" + CLEAN.replace("0.5\n", "0.5\r\n"),
    "header of two lines": each_line(lambda line: '"a\nb",' + line + "\r"),
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "rows of spaces": CLEAN.replace("\n", "\n  \n"),
    "spaces round values": each_line(lambda line: " " + line.replace(",", " , ") + "\xa0"),
    "spaces round quotes": each_line(lambda line: '  "' + line.replace(",", '" ,  "') + '" '),
    "header case": CLEAN.replace("observation,action", "OBSERVATION, Action"),
    "trailing separators": each_line(lambda line: line + ","),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "other columns": each_line(lambda line: '"a ""note"",\nin two lines",' + line),
    "NA": CLEAN.replace("€,\n", "€,NA\n"),
    "exponent": CLEAN.replace("0.5", "5E-1"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_gives_the_clean_result(how):
    assert Read(SAVED[how], PROBLEM).rewards == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("label", ["é", "São Paulo", "à la carte", "größe", "½ price", "œuf"])
@pytest.mark.parametrize("lines_before", [0, 9000])
def test_one_accent_is_enough_wherever_it_comes(encoding, label, lines_before):
    text = "action,reward\n" + "x,0\n" * lines_before + f"{label},1\n"
    assert Read(text.encode(encoding), problem_of("a", ["x", label])).rewards["a", label, 1] == 1


def test_an_accent_beyond_what_the_detector_reads_is_read_or_located(monkeypatch):
    monkeypatch.setattr("ctpsrl.ingest.formats.text.DETECTION_BYTES", 100)
    text, problem = "action,reward\n" + "x,0\n" * 50 + "é,1\n", problem_of("a", "x é")
    assert Read(text, problem).rewards["a", "é", 1] == 1
    assert errors(text.encode("cp1252"), problem) == [(52, None, None, "malformed")]
    assert Read(text.encode("cp1252"), problem, charset="cp1252").rewards["a", "é", 1] == 1


def test_another_code_page_is_read_when_stated_and_hinted_at_when_not():
    label = "скидка"
    content, problem = f"action,reward\n{label},1\n".encode("cp1251"), problem_of("a", label)
    assert Read(content, problem, charset="windows-1251").rows == 1
    assert "charset" in refusal(content, problem).detail
    assert errors(content, problem, charset="utf-8") == [(2, None, None, "malformed")]


@pytest.mark.parametrize("charset", ["klingon", "zlib", "utf\0"])
def test_an_unknown_charset_is_refused(charset):
    assert refusal(CLEAN, PROBLEM, charset=charset).code == "unknown_charset"


def test_lines_above_the_header_are_not_dropped_in_silence():
    assert "1 line above it, from 'Offers'" in Read("Offers\n" + CLEAN, PROBLEM).warnings[0]


def test_an_untidy_line_far_down_loses_and_repeats_nothing():
    text = "observation,action,reward\n" + "a,x,1\n" * 300_000 + "  \nb,y,0\r\n,,\nb,y,0\n"
    assert Read(text).rewards == {("a", "x", 1): 300_000, ("b", "y", 0): 2}


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("a,x", "has 2 values where the header has 3"),
        ("a,x,0,5", "has 4 values where the header has 3"),
        ('a,"x,1', "opens a quote"),
        ('a,x,"1\nb,y,"0', "opens a quote"),
    ],
)
def test_a_broken_line_is_named(broken, cause):
    refused = refusal(f"observation,action,reward\n\na,x,1\n{broken}\n" + "a,x,1\n" * 30)
    assert f"Line 4 {cause}" in refused.detail
    assert refused.extra["errors"][0]["line"] == 4


def test_rows_above_longer_ones_are_not_skipped_as_a_title():
    text = "observation,action,reward\n" + "a,x,1\n" * 3 + "a,x,0,5\n" * 30
    assert "Line 5 has 4 values" in refusal(text).detail


def test_line_numbers_are_those_of_the_file():
    text = 'Title\n\nnote,observation,action,reward\n"two\nlines",a,x,1\n\n,,,\n,a,z,1\n'
    assert errors(text) == [(8, "action", "z", "undeclared_label")]
    ndjson = '\n{"action": "x", "reward": 1}\n\n {"action": "z", "reward": 1}\n'
    assert errors(ndjson, problem_of("a"), Format.NDJSON)[0][0] == 4


def test_a_row_with_only_other_columns_filled_is_not_an_empty_row():
    assert errors("note,action,reward\n,x,1\nTotal,,\n", problem_of("a")) == [
        (3, "action", "", "empty_label")
    ]


@pytest.mark.parametrize(
    ("content", "format", "cause"),
    [
        ("", Format.CSV, "empty"),
        ("observation,action,reward\n,,\n", Format.CSV, "no rows"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], Format.CSV, "gzip"),
        (parquet({"action": ["x"]}), Format.CSV, "Parquet"),
        (CLEAN, Format.PARQUET, "Parquet"),
        ("[]", Format.JSON, "no lines"),
        ("", Format.NDJSON, "no lines"),
        ('{"action": "x"}', Format.JSON, "one array of objects"),
        ('[{"action": "x"}, 3]', Format.JSON, "Item 2 is not an object"),
        ('[{"action": "x"},\n{"action": }]', Format.JSON, "Line 2 is not valid JSON"),
        ('[{"action": "x"}', Format.JSON, "Line 1 is not valid JSON"),
        ('[{"action": "x"}]\n[{"action": "y"}]', Format.JSON, "Line 2 is not valid JSON"),
        ('{"action": "x"}\n\n{"action"\n', Format.NDJSON, "Line 3 is not valid JSON"),
        ('{"action": "x"} {"action": "y"}\n', Format.NDJSON, "Line 1 is not valid JSON"),
    ],
)
def test_what_is_no_table_is_refused_with_its_cause(content, format, cause):
    assert cause in refusal(content, format=format).detail


def test_an_endless_line_is_over_a_limit():
    assert isinstance(refusal("x" * 3_000_000), OverLimit)


@pytest.mark.parametrize("format", Format)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(format):
    rows = [
        {"episode": "é", "step": step, "observation": "a", "action": "x", "reward": 1}
        for step in range(4)
    ]
    chance, refused = random.Random(0), []
    for _ in range(60):
        content = bytearray(written(rows, format))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content))
            content[at : at + chance.randint(0, 2)] = [chance.choice(b'\0\r\n",;\\{}[]\xff\x81 9')]
        try:
            Read(bytes(content), problem_of(horizon=3), format)
        except Refusal as error:
            refused.append(error.detail.encode())
    assert len(refused) > 10
    assert not [detail for detail in refused if b"private-" in detail or b" Error" in detail]
