"""Tables as people save them: each gives the clean file's values, and is written back as it was."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl.chart import BarChart, Reference

from iadgpu import io

ROWS = [
    ["ID", "Город", "Доход", "Visits"],
    ["007", "Москва", "1200.5", "3"],
    ["012", "Тверь", "-80.25", ""],
    ["013", "Москва", "31000.75", "1"],
    ["020", "Тверь", "0.5", "4"],
]
LABELS = np.array([1, 0, -1, 1])


def format_text(delimiter=",", cell=lambda cell: cell, end="\n", rows=ROWS):
    return "".join(delimiter.join(map(cell, row)) + end for row in rows)


def format_regional(cell):
    return cell.replace(".", ",").replace("1200", "1\xa0200").replace("31000", "31\xa0000")


def write_file(tmp_path, data, name="in.csv"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path / name


def assert_clean(cloud):
    assert cloud.fields["ID"].tolist() == ["007", "012", "013", "020"]
    assert cloud.left_out["ID"] == "an identifier"
    frame = cloud.frame()
    assert frame["Город"].tolist() == ["Москва", "Тверь"] * 2
    assert_array_equal(
        frame[["Доход", "Visits"]].T, [[1200.5, -80.25, 31000.75, 0.5], [3, np.nan, 1, 4]]
    )


FORMS = {
    "clean": format_text().encode(),
    "regional": ("Отчёт за год;;;\r\n\r\n" + format_text(";", format_regional, "\r\n")).encode(
        "cp1251"
    ),
    "quoted": format_text(cell=lambda cell: f'"{format_regional(cell)}"').encode("utf-8-sig"),
    "unicode text": format_text("\t", end="\r\n").encode("utf-16"),
    "hint": ("sep=|\n" + format_text("|", end="\r")).encode(),
    "empty rows": format_text(end="\n,,,\n\n").encode(),
    "margins": format_text(rows=[["", *row, ""] for row in ROWS]).encode(),
    "totals": (format_text() + "Total,,32121.5,8\n\nSource: our own\n").encode(),
    "two pages": (format_text(rows=ROWS[:3]) + format_text(rows=[ROWS[0], *ROWS[3:]]))
    .rstrip()
    .encode(),
    "money": format_text("\t").replace("1200.5", "$1,200.50").replace("-80.25", "(80.25)").encode(),
    "spelling": format_text()
    .replace("013,Москва", "013, МОСКВА ")
    .replace("25,", "25,NA")
    .encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_dialects_give_the_clean_table_and_round_trip(tmp_path, form):
    assert_clean(cloud := io.read(write_file(tmp_path, FORMS[form])))
    io.write(cloud, np.full(4, 987), tmp_path / "first.csv")
    first = io.read(tmp_path / "first.csv")
    old, new = (f"{cloud.delimiter}{cell}".encode(cloud.encoding) for cell in (987, "ClusterID"))
    assert (tmp_path / "first.csv").read_bytes().replace(old, b"").replace(new, b"") == FORMS[form]
    io.write(first, LABELS, tmp_path / "second.csv.gz")
    assert_clean(second := io.read(tmp_path / "second.csv.gz"))
    assert list(second.fields)[-2:] == ["Visits", "ClusterID"]
    assert_array_equal(second.fields["ClusterID"], LABELS)


@pytest.mark.parametrize("suffix", [".tsv", ".xlsx", ".parquet"])
def test_conversions_keep_the_table(tmp_path, suffix):
    source = io.read(write_file(tmp_path, FORMS["regional"]), encoding="cp1251")
    io.write(source, LABELS, path := tmp_path / f"a{suffix}")
    for name in f"b{suffix}", "c.csv":
        io.write(io.read(path), LABELS, path := tmp_path / name)
        assert_clean(cloud := io.read(path))
        assert len(cloud.fields) == 5
        assert_array_equal(cloud.fields["ClusterID"], LABELS)


@pytest.mark.parametrize(
    ("data", "cause", "options", "expected"),
    [
        ("a;b\n1.234;2\n5.678;3\n", "line 2, column a: '1.234'.*--decimal", {"decimal": ","}, 1234),
        ("a\tb\n1,234\t2\n5\t3\n", "two readings", {"decimal": ","}, 1.234),
        (
            "a,b\n7,1\n" + "2,2\n" * 8 + "lots,3\n",
            "line 11.*'lots'.*--missing",
            {"missing": ["lots"]},
            7,
        ),
    ],
)
def test_ambiguous_file_error_names_the_option(tmp_path, data, cause, options, expected):
    path = write_file(tmp_path, data)
    with pytest.raises(io.FileError, match=cause):
        io.read(path).frame()
    assert io.read(path, **options).frame()["a"][0] == expected


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", 'a,b\n1,"open\n2,3\n', "line 2 opens a quote"),
        ("a.csv", "a,b\n" + "1,2\n" * 20 + "1,2,3\n", "line 22 has 3 cells"),
        ("a.csv", "a,b\n7,5,2\n3,25,4\n9,5,1\n", "line 2 has 3 cells"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.csv", "\n\n", "empty"),
        ("a.csv", b"PK\x03\x04rest", "starts like a .npz or .xlsx"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "truncated"),
        ("a.xlsx", b"PK\x03\x04rest", "damaged"),
        ("a.parquet", b"PAR1rest of it", "damaged"),
    ],
)
def test_corrupt_files_are_rejected(tmp_path, name, data, cause):
    with pytest.raises(io.FileError, match=cause):
        io.read(write_file(tmp_path, data, name))


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ("1.5,2\n3,4\n5,7\n", ["column 0", "column 1"]),
        ("land,2019,2020\nA,3,1\nB,4,2\nA,5,7\n", ["land", "2019", "2020"]),
        ('"p" "q"\n"1" 3 4\n"2" 4 1\n"3" 5 7\n', ["column 0", "p", "q"]),
        ("a,a,\n1,2,0\n3,4,1\n5,7,1\n", ["a", "a (2)", "column 2"]),
    ],
)
def test_headers(tmp_path, data, names):
    cloud = io.read(write_file(tmp_path, data, "in.txt"))
    assert (list(cloud.fields), len(cloud)) == (names, 3)
    io.write(cloud, [4, 5, 6], tmp_path / "out.txt")
    assert_array_equal(list(io.read(tmp_path / "out.txt").fields.values())[-1], [4, 5, 6])


@pytest.mark.parametrize("head", ["", "# a scan of the yard, from May\n", "//X Y Z i\n", "3\n"])
def test_xyz(tmp_path, head):
    body = "  500000.125  6.2e6 -3 9\n500001.5 6200000   1 8\n500002 6200001 2 8\n"
    cloud = io.read(write_file(tmp_path, head + body, "in.xyz"))
    X, names = cloud.features()
    assert_array_equal(X[0], [500000.125, 6.2e6, -3])
    assert cloud.share_units(names)
    io.write(cloud, [0, 0, 1], tmp_path / "out.xyz")
    assert (tmp_path / "out.xyz").read_text().endswith("500002 6200001 2 8 1\n")


def test_an_untitled_index_is_left_out_but_not_a_first_coordinate(tmp_path):
    rows = "3,10,5\n8,30,1\n9,20,7\n"
    assert io.read(write_file(tmp_path, ",a,b\n" + rows)).defaults() == ["a", "b"]
    assert len(io.read(write_file(tmp_path, rows)).defaults()) == 3


def test_numeric_missing_marker_matches_any_notation(tmp_path):
    cloud = io.read(write_file(tmp_path, "a,b\n1,-999\n2,-999.0\n4,3.5\n"), missing=["-999"])
    assert_array_equal(cloud.fields["b"], [np.nan, np.nan, 3.5])


def test_one_column_of_decimal_commas(tmp_path):
    assert io.read(write_file(tmp_path, "a\n1,5\n2,25\n")).fields["a"].tolist() == [1.5, 2.25]


def test_uninformative_columns_are_omitted(tmp_path, rng):
    n = 40
    table = {
        "No": np.arange(n) + 1,
        "CustomerId": rng.permutation(1000)[:n],
        "income": rng.permutation(1000)[:n],
        "land": ["NA", "None"] * 20,
        "same": 1,
        "seen": pd.date_range("2020-01-01", periods=n).strftime("%d.%m.%Y"),
        "remark": [f"rang us {i} times" for i in range(n)],
        "x": rng.random(n),
        "y": rng.random(n),
    }
    cloud = io.read(write_file(tmp_path, pd.DataFrame(table).to_csv(index=False)))
    assert cloud.defaults() == ["income", "land", "x", "y"]
    assert list(cloud.left_out.values())[1:] == [
        "an identifier",
        "constant",
        "dates or times",
        "free text",
    ]
    assert cloud.fields["land"][0] == "NA"


def test_a_workbook_keeps_its_formulas_formats_and_charts(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], sheet = "Read me", book.create_sheet("Data")
    sheet["B1"] = "A title"
    sheet.append([])
    for row in ROWS:
        sheet.append(
            [None, *row[:2], *(float(c) if c[-1:].isdigit() else c or None for c in row[2:])]
        )
    sheet["D4"].number_format, book.active["A2"] = "0.0", "=SUM(Data!D4:D7)"
    chart = BarChart()
    chart.add_data(Reference(sheet, 4, 3, 4, 7))
    sheet.add_chart(chart, "J2")
    book.save(tmp_path / "in.xlsx")
    assert_clean(cloud := io.read(tmp_path / "in.xlsx"))
    io.write(cloud, np.array(["=1+1", "b", "c", "d"]), tmp_path / "out.xlsx", "Prediction")
    before, after = (zipfile.ZipFile(tmp_path / name) for name in ("in.xlsx", "out.xlsx"))
    assert [n for n in before.namelist() if before.read(n) != after.read(n)] == [
        "xl/worksheets/sheet2.xml"
    ]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx")["Data"]
    assert (sheet["F3"].value, sheet["F4"].value, sheet["F4"].data_type) == (
        "Prediction",
        "=1+1",
        "s",
    )
    assert sheet["D4"].number_format == "0.0"
    with pytest.raises(io.FileError, match="would lose the input's sheet Sheet"):
        io.write(cloud, LABELS, tmp_path / "out.csv")


def test_text_stays_text_in_new_spreadsheets(tmp_path):
    pq.write_table(
        pa.table({"=name": ["=1+1", "@x", "-5"], "n": [-1, 2, 3]}), tmp_path / "in.parquet"
    )
    for name in "out.csv", "out.xlsx":
        io.write(io.read(tmp_path / "in.parquet"), [0, 1, 2], tmp_path / name)
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=name,n,ClusterID", "'=1+1,-1,0", "'@x,2,1", "-5,3,2"]
    assert [c.data_type for c in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]] == [
        "s"
    ] * 4


def test_parquet_keeps_its_types_and_gives_vectors(tmp_path, rng):
    vectors = rng.normal(size=(5, 3)).astype(np.float32)
    table = pa.table(
        {"key": [2**60 + i for i in range(5)], "v": list(vectors), "tags": [["a"]] * 5}
    )
    pq.write_table(table, tmp_path / "in.parquet")
    cloud = io.read(tmp_path / "in.parquet")
    X, names = cloud.features()
    assert_allclose(X, vectors)
    assert cloud.share_units(names)
    io.write(cloud, np.arange(5), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").drop_columns("ClusterID").equals(table)
