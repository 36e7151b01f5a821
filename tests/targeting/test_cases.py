"""A case gets the same answer in whatever form it comes, and a file keeps its own columns."""

import csv
import gzip
import json
import zipfile
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctpsrl
from ctpsrl.ingest.formats import engine
from ctpsrl_client import RefusedError, to_frame
from tests.targeting import shop

FEATURES = list(shop.DECLARATION["features"])
CASES = shop.customers(60, seed=3)
HEADER = "id,Segment,Total Spend,channel,member\n"


@pytest.fixture
def policy():
    return shop.fitted().policy("model")


@pytest.fixture
def expected(policy):
    return policy.assign(CASES)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(engine, "BATCH_ROWS", 16)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as raised:
        call(*arguments, **options)
    return raised.value.code, raised.value.detail


def test_the_result_is_a_sequence_and_a_table(policy):
    cases = CASES.set_index("id")
    found = policy.assign(cases)
    items = list(found)
    assert (len(found), found[-1], found[5:9], found[::-7]) == (
        60,
        items[59],
        items[5:9],
        items[::-7],
    )
    assert {each["action"] for each in items} == set(shop.ACTIONS)
    lacks_coupon = [each["values"]["=coupon"] is None for each in items]
    assert lacks_coupon == list(cases["Segment"] == "staff")
    frame = found.to_frame()
    assert list(frame) == ["action", "value_none", "value_=coupon"]
    assert frame.index.equals(cases.index)
    assert frame["action"].value_counts().to_dict() == found.summary["counts"]
    for library in ("polars", "pyarrow"):
        assert pa.table(to_frame(found, library))[2].null_count == sum(lacks_coupon)
    assert "57 more" in repr(found)
    assert policy.assign([]) == policy.assign(cases[:0]) == []


def nested(row):
    features = {name: row[name] for name in FEATURES if not pd.isna(row[name])}
    return {"observation": row["Segment"], "features": features}


FORMS = {
    "mappings": lambda: CASES.to_dict("records"),
    "requests": lambda: map(nested, CASES.to_dict("records")),
    "structs": lambda: pa.Table.from_pylist([nested(row) for row in CASES.to_dict("records")]),
    "JSON text": lambda: CASES[["Segment"]].assign(
        features=CASES[FEATURES].to_json(orient="records", lines=True).splitlines()
    ),
    "polars": lambda: pl.from_pandas(CASES).cast({"channel": pl.Categorical}).lazy(),
    "other types": lambda: CASES.astype(
        {"Total Spend": "float32", "channel": "category", "member": "Int8"}
    ),
    "text": lambda: CASES.astype(object).map(lambda x: "NULL" if pd.isna(x) else f" {x}"),
    "other names": lambda: CASES.rename(
        columns={"Segment": "observation", "Total Spend": "total_spend"}
    ).assign(note=[object()] * len(CASES)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gets_the_same_answers(policy, expected, form, small_batches):
    assert policy.assign(FORMS[form]()) == expected


def german(path):
    text = CASES.to_csv(sep=";", decimal=",", index=False, na_rep="#N/A")
    path.write_bytes(f"Kunden im Mai\n\n{text};;;;\n".encode("cp1252"))


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("part-1.csv", CASES[:25].to_csv(index=False))
        archive.writestr("part-2.csv", CASES[25:].iloc[:, ::-1].to_csv(index=False))


def parts(path):
    path.mkdir()
    CASES[:25].to_parquet(path / "part-1.parquet", index=False)
    CASES[25:].astype({"member": int}).to_parquet(path / "part-2.parquet", index=False)


FILES = {
    "cases.csv.gz": lambda path: path.write_bytes(
        gzip.compress(CASES.to_csv(index=False).encode())
    ),
    "german.csv": german,
    "cases.zip": zipped,
    "cases.parquet": lambda path: CASES.to_parquet(path),
    "parts": parts,
    "cases.json": lambda path: CASES.to_json(path, orient="records", indent=2),
    "cases.ndjson": lambda path: CASES.to_json(path, orient="records", lines=True),
}
READERS = {
    ".csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    ".parquet": pd.read_parquet,
    ".ndjson": lambda path: pd.DataFrame(map(json.loads, path.read_bytes().splitlines())),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gets_the_same_answers(policy, expected, name, tmp_path, small_batches):
    FILES[name](file := tmp_path / name)
    frame = expected.to_frame()
    for ending, read in READERS.items():
        summary = policy.assign(file, to=(output := tmp_path / f"out{ending}"))
        found = read(output)
        assert summary["counts"] == expected.summary["counts"]
        assert [name.removeprefix("'") for name in found] == [*CASES, *frame]
        assert list(found["id"]) == list(CASES["id"])
        guarded = frame["action"].replace("=coupon", "'" * (ending == ".csv") + "=coupon")
        assert list(found["action"]) == list(guarded)
        np.testing.assert_allclose(found.iloc[:, -2:], frame.iloc[:, 1:], atol=1e-14)
    assert sorted(each.name for each in tmp_path.iterdir() if each != file) == [
        f"out{ending}" for ending in sorted(READERS)
    ]


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(policy, expected, tmp_path):
    with pd.ExcelWriter(file := tmp_path / "cases.xlsx") as workbook:
        pd.DataFrame({"notes": range(2000)}).to_excel(workbook, sheet_name="notes")
        CASES.to_excel(workbook, sheet_name="cases", index=False)
    assert policy.assign(file) == expected


def test_csv_keeps_its_cells_and_guards_formulas(policy, tmp_path):
    cells = ["007", "-5.30", "+4915112", "1e5", 'a,"b"\nc', "é", "=1+1", " @x", "-a", "a;=1", ""]
    guarded = [*cells[:6], "'=1+1", "' @x", "'-a", "a;'=1", ""]
    for some, written in (cells, guarded), (cells[:4] + cells[6:9], guarded[:4] + guarded[6:9]):
        with (file := tmp_path / "cases.csv").open("w", encoding="utf-8", newline="") as text:
            header = ["=x", "Action", "", "Action", "Segment", *FEATURES]
            rows = ([each, "old", "", "x", "new", "150.00", "web", "yes"] for each in some)
            csv.writer(text).writerows([header, *rows])
        summary = policy.assign(file, to=(output := tmp_path / "out.csv"))
        names, *rows = rows_of(output)
        assert names[:9] == ["'=x", *header[1:], summary["action_column"]]
        assert summary["action_column"] == "assigned_action"
        assert [row[0] for row in rows] == written
        assert {tuple(row[1:8]) for row in rows} == {
            ("old", "", "x", "new", "150.00", "web", "yes")
        }
        assert output.read_bytes().startswith(b"\xef\xbb\xbf") == ("é" in some)
    policy.assign(file, to=(output := tmp_path / "out.parquet"))
    assert pq.read_table(output).column_names[:4] == ["=x", "Action", "", "Action_2"]


def test_parquet_keeps_its_types_and_json_its_objects(policy, tmp_path):
    own = {"day": date(2024, 1, 2), "price": Decimal("1.50"), "tags": ["=a"], "to": {"zip": "01"}}
    case = {"Total Spend": 150, "channel": "web", "member": True}
    table = pa.Table.from_pylist([own | case | {"odd": float("nan")}])
    table = table.set_column(7, "odd", table["odd"].cast(pa.float16()))
    (folder := tmp_path / "cases" / "Segment=new").mkdir(parents=True)
    pq.write_table(table, folder / "part-0.parquet")
    for ending in READERS:
        policy.assign(folder.parent, to=tmp_path / f"out{ending}")
    found = pq.read_table(tmp_path / "out.parquet")
    assert found.column_names[:10] == [*table.column_names, "Segment", "action"]
    assert found.select(range(7)) == pq.read_table(folder / "part-0.parquet").select(range(7))
    assert rows_of(tmp_path / "out.csv")[1][:4] == ["2024-01-02", "1.50", '["=a"]', '{"zip":"01"}']
    line = json.loads((tmp_path / "out.ndjson").read_text())
    assert (line["to"], line["odd"], line["Segment"]) == (own["to"], None, "new")

    line = {"id": 10**30, "note": "a }\n", "observation": "new", "features": case}
    (file := tmp_path / "cases.json").write_text(json.dumps([line], indent=2))
    policy.assign(file, to=tmp_path / "out.ndjson")
    assert json.loads((tmp_path / "out.ndjson").read_text()).items() >= line.items()


@pytest.mark.parametrize("ending", READERS)
def test_a_file_with_no_rows_gives_one_with_no_rows(policy, ending, tmp_path):
    (file := tmp_path / "cases.csv").write_text(HEADER)
    CASES[:0].to_parquet(typed := tmp_path / "cases.parquet")
    for each in (file, typed):
        assert policy.assign(each, to=(output := tmp_path / f"out{ending}"))["rows"] == 0
        assert READERS[ending](output).shape == (0, 0 if ending == ".ndjson" else 8)


def test_a_missing_column_is_named(policy, tmp_path):
    lacking = CASES.drop(columns="channel")
    lacking.to_csv(file := tmp_path / "cases.csv", index=False)
    misspelt = [{"observation": "new", "features": {"chanel": "web", "member": 1}}]
    for cases in (lacking, file, lacking.to_dict("records"), misspelt):
        code, detail = refusal(policy.assign, cases)
        assert code == "missing_columns"
        assert "'channel', which the policy needs" in detail
    assert "'id'" in refusal(policy.assign, lacking)[1]
    renamed = CASES.rename(columns={"Segment": "kind"})
    assert "no column 'Segment'" in refusal(policy.assign, renamed)[1]
    assert policy.assign(renamed, columns={"observation": "kind"}) == policy.assign(CASES)
    assert "kind" in policy.sql(columns={"observation": "kind"})
    assert refusal(policy.assign, CASES, columns={"action": "id"})[0] == "invalid_mapping"

    (folder := tmp_path / "parts").mkdir()
    CASES.to_csv(folder / "part-1.csv", index=False)
    file.rename(folder / "part-2.csv")
    assert "part-2.csv' has no column 'channel'" in refusal(policy.assign, folder)[1]


@pytest.mark.parametrize(
    ("column", "value", "complaint"),
    [
        ("Total Spend", "lots", "'lots' is not a finite number"),
        ("Total Spend", float("inf"), "'inf' is not a finite number"),
        ("Total Spend", "1,234", "'1,234'"),
        ("channel", "web\x00", "'web\\x00' holds a line break or a control"),
        ("Segment", "vip", "'vip' is not an observation that the policy knows"),
        ("Segment", None, "an empty value is not an observation"),
    ],
)
def test_a_bad_value_names_its_row_and_nothing_is_written(
    policy, column, value, complaint, tmp_path, small_batches
):
    cases = CASES.assign(**{column: [value if k == 40 else x for k, x in enumerate(CASES[column])]})
    cases.to_csv(file := tmp_path / "cases.csv", index=False)
    (output := tmp_path / "out.csv").write_text("earlier")
    for given, to, place in ((cases, None, "Row 41"), (file, output, "Line 42")):
        code, detail = refusal(policy.assign, given, to=to)
        assert code == "invalid_cases"
        assert detail.startswith(f"{place}, column {column!r}: {complaint}")
    assert output.read_text() == "earlier"
    assert {*tmp_path.iterdir()} == {file, output}


def test_cases_that_differ_from_the_logs_are_pointed_out(policy):
    usual = shop.log().drop(columns="action")
    assert not policy.assign(usual).summary["warnings"]
    with pytest.warns(UserWarning, match="of these cases get '=coupon', over the limit of 20.0%"):
        assert policy.assign(usual.assign(member=True, channel="web")).summary["over_limit"]
    with pytest.warns(UserWarning, match="0.0% of these cases get '=coupon', against"):
        assert not policy.assign(usual.assign(Segment="staff")).summary["over_limit"]
    found = policy.assign(CASES.assign(channel="WEB", member=False))
    warning = found.summary["warnings"][-1]
    assert warning.startswith("No value of 'channel' is one that the policy knows")


@pytest.mark.slow
def test_lots_go_by_the_column_that_held_the_logs_ids():
    log = pd.DataFrame(
        {"Customer No": range(400), "action": ["a", "b"] * 200, "reward": [0, 1] * 200}
    )
    problem = ctpsrl.Problem(actions=["a", "b"], reward={"values": [0, 1]})
    problem.upload(log, dataset="test", columns={"unit": "Customer No"})
    problem.put_dataset("test", confounded=False)
    policy = problem.policy("crm")
    assert policy.put(limit={"actions": ["b"], "share": 0.5})["unit_columns"] == ["Customer No"]
    found = policy.assign(log)
    assert 160 < found.summary["counts"]["b"] < 240
    assert policy.assign([{"unit": f"{k}"} for k in range(400)]) == found
    assert policy.assign(log.set_axis(list("kar"), axis=1), columns={"unit": "k"}) == found
    actions = duckdb.from_df(log).project(policy.sql()).fetchall()
    assert actions == [(each["action"],) for each in found]


def test_mistaken_calls_are_explained(policy, tmp_path):
    with pytest.raises(TypeError, match="single case in a list"):
        policy.assign({"channel": "web"})
    with pytest.raises(ValueError, match=r"one of \.csv"):
        policy.assign(CASES, to=tmp_path / "out.xlsx")
    with pytest.raises(FileNotFoundError, match="no such folder"):
        policy.assign(CASES, to=tmp_path / "absent" / "out.csv")
