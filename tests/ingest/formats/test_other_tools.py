"""Files as Spark, warehouses, R, pandas and Excel write them."""

import datetime
import io
import json
import pickle
from decimal import Decimal

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import orc

from ctpsrl.domain.errors import TooLarge
from ctpsrl.ingest import Format, ReadOptions
from ctpsrl.ingest.formats.unpack import unpack
from tests.ingest.formats.packing import HEADER, read, refusal, top, zipped
from tests.ingest.reading import between, parquet, problem_of, saved, written

TABLE = pa.table({"observation": ["a", "b"], "action": ["x", "y"], "reward": [1, 0]})
BOTH = {("a", "x", 1): 1, ("b", "y", 0): 1}
CSV = HEADER + "a,x,1\nb,y,0\n"


def arrow(table, new=pa.ipc.new_file):
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with new(sink := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def workbook(rows, number_format="General"):
    with xlsxwriter.Workbook(sink := io.BytesIO()) as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": number_format})
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row[:-1])
            sheet.write(number, len(row) - 1, row[-1], style)
    return sink.getvalue()


def test_arrow_orc_and_workbooks_are_read():
    orc.write_table(TABLE, sink := io.BytesIO())
    categories = TABLE.set_column(1, "action", TABLE["action"].dictionary_encode())
    sheet = workbook([line.split(",") for line in CSV.splitlines()])
    files = [arrow(categories), arrow(TABLE, pa.ipc.new_stream), sink.getvalue(), sheet]
    log = read(zipped({f"part-{n}": content for n, content in enumerate(files)}))
    assert log.rewards == dict.fromkeys(BOTH, 4)


def test_arrow_that_is_damaged_or_too_large_is_refused():
    assert "Arrow (Feather) file is damaged" in refusal(arrow(TABLE)[:-20]).detail
    with pytest.raises(TooLarge):
        read(arrow(pa.table({"action": ["x"] * 100_000})), max_bytes=100_000)


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("log", b"<stata_dta><header><release>118", "Stata"),
        ("log", b"\x72\x02\x01\0\x03\0", "Stata"),
        ("log", bytes(12) + b"\xc2\xea\x81\x60", "SAS"),
        ("log", b"$FL2@(#) IBM SPSS".ljust(64) + b"\x02\0\0\0", "SPSS"),
        ("log", b"X\n\0\0\0\x03\0\x04", "RDS"),
        ("log", b"Obj\x01\x04\x16avro.schema", "Avro"),
        ("log", b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        ("log", b"SQLite format 3\0\x10\0", "database"),
        ("log", bytes(8) + b"DUCK\x40" + bytes(7), "database"),
        ("log", b"Rar!\x1a\x07\x01\0", "RAR"),
        ("log", b"\x93NUMPY\x01\0v\0", "NumPy"),
        ("log", b"SEQ\x06\x19org.apache", "SequenceFile"),
        ("log", b"%PDF-1.4\n", "PDF"),
        ("log", b"\x1f\x9d\x90a\0", "Unix compress"),
        ("log", pickle.dumps([]), "pickle"),
        ("log", b"7z\xbc\xaf\x27\x1c", "7z"),
        ("log", b"\x89LZO\0\r\n\x1a\n", "LZO"),
        ("log.csv.snappy", b"\0\0\0\x20\0\0\0\x22", "Snappy"),
        ("log", b"2:-1:0.25 | user=new\n", "Vowpal Wabbit"),
        ("log", b"shared |user new\n0:1:0.5 |offer a\n", "Vowpal Wabbit"),
        ("log.csv", b"<!DOCTYPE html>\n<title>Sign in</title>", "web page"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, start, cause):
    assert cause in refusal({name: start}).detail


@pytest.mark.parametrize("first", ["PAR1", "ORC", "BZh", "x^", "PK", "Obj", "shared", "ARROW1"])
def test_a_column_is_not_taken_for_a_signature(first):
    for separator in ",\t":
        assert read(f"{first},{HEADER},a,x,1\n".replace(",", separator)).rows == 1


def test_parquet_is_told_by_its_bytes():
    assert read({"part-0.snappy": parquet(TABLE.to_pydict())}).rewards == BOTH


@pytest.mark.parametrize(
    "text",
    [
        '"observation" "action" "reward"\n"1" "a" "x" 1\n"2" "b" "y" 0\n',
        '"observation" "action" "reward"\n"a" "x" 1\n"b" "y" 0\n',
        "observation action reward\n4 a x 1\n9 b y 0\n",
        "observation\taction\treward\n1\ta\tx\t1\n2\tb\ty\t0\n",
        '"observation","action","reward"\n"1","a","x",1\n"2","b","y",0\n',
        '"note" "observation" "action" "reward"\n"1" "a \\"b\\"" "a" "x" 1\n"2" "" "b" "y" 0\n',
        "observation  action  reward\n          a       x       1\n          b       y       0\n",
        "The observation action reward log\n" + CSV,
        CSV.replace(",", "\x01"),
        'p\tobservation\taction\treward\tq\n{"m":1,"n":2}\ta\tx\t1\t{}\n{"m":1,"n":2}\tb\ty\t0\t{}',
        "note," + HEADER + '"{\\"a\\":1,\\"b\\":\\"\\"}",a,x,1\n"C:\\\\",b,y,0\n',
        "note," + HEADER + '"C:\\",a,x,1\n"say ""hi""",b,y,0\n  \n',
        "note|" + HEADER.replace(",", "|") + "one\\|two|a|x|1\nthree\\\nfour|b|y|0\n",
        "note," + HEADER + "\x1b[31mred\x1b[0m,a,x,1\n\x1b$B,b,y,0\n",
    ],
)
def test_dialects_give_the_clean_result(text):
    assert read(text).rewards == BOTH


def test_backslashes_far_down_are_read_and_lines_keep_their_numbers():
    text = HEADER + "a,x,\\N\n" * 200 + 'a,"5\\" x",1\n'
    assert read(text, problem_of(actions=["x", '5" x'])).rewards == {
        ("a", "x", "?"): 200,
        ("a", '5" x', 1): 1,
    }
    assert refusal(text).extra["errors"][0]["line"] == 202
    assert "Line 203 has 2 values" in refusal(text + "a,x\n").detail


def test_decimal_commas_are_not_taken_for_row_names():
    assert "Line 2 has 4 values" in refusal(HEADER + "1,x,0,5\n2,y,1,5\n").detail


def test_data_that_is_taken_for_a_header_earns_a_warning():
    log = read("a,x,1\nb,y,0\n", map=["observation:a", "action:x", "reward:1"])
    assert "looks like data" in log.warnings[0]


@pytest.mark.parametrize(
    "text",
    ["x,t,y\na,1,0\nb,0,1\n", "0,1,2\na,x,1\n", ",offer,paid\n0,x,$5\n", "arm,2023,n\nx,1,2"],
)
def test_short_names_are_still_a_header(text):
    assert top(text)[0] == text.splitlines()[0].split(",")


def test_the_header_may_be_stated():
    assert top("a,b\nc,d\n", header_line=0) == [["column1", "column2"], ["a", "b"], ["c", "d"]]
    assert top("1,2\n3,4\n", header_line=1) == [["1", "2"], ["3", "4"]]
    assert read("# note\n" * 150 + CSV, header_line=151).rewards == BOTH
    for line in (-1, 9, 10**9):
        assert refusal(CSV, header_line=line).code == "invalid_header_line"


def test_an_encoding_that_is_not_unicode_is_told():
    text, problem = "note,action,reward\nскидка,x,1\n", problem_of("a")  # noqa: RUF001
    [warning] = read(text.encode("cp1251"), problem).warnings
    assert "Windows-1252" in warning
    assert read(text.encode("cp1251"), problem, charset="cp1251").warnings == []
    assert read(text.encode("utf-16"), problem).warnings == []


def test_joined_columns_are_shown_as_labels_are():
    refused = refusal("device,land,action,reward\nphone, FR,x,1\n", map=["observation:device,land"])
    assert "'phone|FR' is not" in refused.detail
    assert refused.extra["errors"][0]["value"] == "phone|FR"


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(16), pa.uuid()])
def test_binary_ids_tell_episodes_apart(kind):
    ids = pa.array([b"\xff" * 16, b"\xff" * 16, b"\xfe" * 16], kind)
    columns = {"observation": [b"a", b"b", "é".encode()], "action": ["x"] * 3, "reward": [0] * 3}
    log = read(parquet({"episode": ids, **columns}), problem_of("a b é", horizon=2))
    assert log.transitions == {("a", "x", "b"): 1, ("é", "x", "?"): 1}


@pytest.mark.parametrize("format", [Format.JSON, Format.NDJSON])
def test_half_an_emoji_stops_nothing(format):
    labels = ["😀", "\\ud83d"]
    rows = [{"note": "cut \ud83d", "action": label, "reward": 1} for label in labels]
    log = read(written(rows, format), problem_of("a", labels))
    assert log.rewards == {("a", label, 1): 1 for label in labels}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_ndjson_may_have_any_line_ending(end):
    text = "".join(json.dumps(row) + end for row in TABLE.to_pylist())
    log = read(text)
    assert (log.rewards, log.warnings) == (BOTH, [])
    assert refusal(text + text.replace('"y"', '"z"')).extra["errors"][0]["line"] == 4


@pytest.mark.parametrize("first", ["# exported on Monday, by Ann", "```json"])
def test_a_stray_line_above_ndjson_is_named(first):
    content = f"{first}\n".encode() + written(TABLE.to_pylist(), Format.NDJSON)
    assert "Line 1 is not valid JSON" in refusal(content).detail


def test_a_huge_number_in_a_workbook_is_read_or_named():
    rows = [["action", "reward", "note"], ["x", 1, 1e300], ["x", 1, -1e12]]
    assert read(workbook(rows), problem_of("a")).rows == 2
    for number_format, row in (("yyyy-mm-dd", 3), ("[h]:mm", 2)):
        detail = refusal(workbook(rows, number_format)).detail
        assert f"Row {row} of the sheet 'Sheet1' has a number that is formatted as a date" in detail


def test_a_sheet_keeps_the_bytes_by_which_it_is_known_again(tmp_path):
    rows = [[None], [None, None, "action", "reward"], [None], [None, None, True, 1.0]]
    [part] = unpack(saved(workbook(rows), tmp_path / "log"), ReadOptions(), tmp_path).parts
    assert part.path.read_bytes() == b",,,\r\n,,action,reward\r\n,,,\r\n,,true,1\r\n"


@pytest.mark.parametrize(
    "whole",
    [
        {"action": {"0": "x", "1": "y"}, "reward": {"0": 1, "1": 0}},
        {"action": ["x", "y"], "reward": [1, 0]},
        {"columns": ["action", "reward"], "data": [["x", 1]]},
    ],
)
def test_a_table_in_one_json_object_is_named(whole):
    assert 'orient="records"' in refusal(json.dumps(whole), problem_of("a")).detail


EVENTS = [
    {"user": {"profile": {"segment": seen}}, "properties": {"offer": offer, "bought": bought}}
    for seen, offer, bought in (("a", "x", True), ("b", "y", False))
]
PATHS = ["observation:user.profile.segment", "action:properties.offer", "reward:properties.bought"]
AS_TEXT = [{name: json.dumps(value) for name, value in event.items()} for event in EVENTS]


@pytest.mark.parametrize("format", Format)
def test_nested_fields_are_read_shown_and_suggested(format):
    for events in (AS_TEXT,) if format == Format.CSV else (AS_TEXT, EVENTS):
        content = written(events, format)
        assert read(content, map=PATHS).rewards == BOTH
        columns, first, _ = top(content)
        assert dict(zip(columns, first, strict=True))["properties.bought"] == "true"
        assert "'user.profile.segment'" in refusal(content).detail
        typo = refusal(content, map=[*PATHS[:2], "reward:properties.bougth"])
        assert typo.extra["missing"] == ["properties.bougth"]


def test_a_rare_nested_field_and_a_place_in_a_list_are_found():
    events = [{"ranked": ["x", "y"], "p": {}}] * 300 + [{"ranked": ["y"], "p": {"paid": 1}}]
    mapping = ["action:ranked.0", "reward:p.paid"]
    log = read(written(events, Format.NDJSON), problem_of("a"), map=mapping)
    assert log.rewards == {("a", "x", "?"): 300, ("a", "y", 1): 1}


def test_a_name_with_a_point_comes_before_a_path():
    event = {"action": "x", "p": {"paid": 0}, "p.paid": 1}
    assert read(json.dumps(event), problem_of("a"), map=["reward:p.paid"]).total_reward == 1


def test_parquet_maps_and_decimals_in_structs_are_read():
    order = {"id": b"\xff", "paid": Decimal("2.000"), "at": datetime.date(2024, 1, 2)}
    tags = pa.array([[("offer", "x")]], pa.map_(pa.string(), pa.string()))
    content = parquet({"order": [order], "tags": tags})
    mapping = ["action:tags.offer", "reward:order.paid"]
    assert read(content, problem_of("a", reward=between(0, 4)), map=mapping).total_reward == 2
