"""Every line with the table's shape is a record; anything ambiguous raises with its line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from iadgpu import io


def format_table(header, format_row):
    return "".join(f"{line}\n" for line in [*filter(None, [header]), *map(format_row, range(40))])


@pytest.fixture
def read_text(tmp_path):
    def read(text, suffix=".csv", **options):
        path = tmp_path / f"in{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return io.read(path, **options)

    return read


PLAIN = format_table("name,a,b", lambda i: f"n{i % 3},{i % 7},{i % 5}")
ALL_RECORDS = {
    "comment prefix": format_table(
        "url,hits,ms,error",
        lambda i: f"{'/app' if i % 4 else '//cdn'}/p{i},{i % 7},{i % 5},{'' if i % 3 else 'late'}",
    ),
    "hash prefix": format_table("tag,a,b", lambda i: f"# {i % 3},{i % 7},{'' if i % 2 else 1}"),
    "sparse end": format_table("day,rain,wind", lambda i: f"{i},," if i > 37 else f"{i},{i % 7},2"),
    "sparse text end": format_table("n,a,b", lambda i: f"n{i},," if i > 37 else f"n{i},{i % 7},2"),
    "sparse start": format_table("", lambda i: f"{i},," if i < 2 else f"{i},{i % 7}.5,{i % 3}"),
    "one column": pd.DataFrame({"a": [np.nan, *range(38), np.nan]}).to_csv(index=False),
    "unlabelled sum": format_table(
        "name,n", lambda i: f"n{i % 3},{ {3: 1, 9: 1, 39: 2}.get(i, 0) }"
    ),
    "total as a category": format_table("kind,a", lambda i: f"{['part', 'total'][i % 2]},{i % 7}"),
    "series": pd.Series(np.arange(40) / 7).to_csv(),
    "default titles": pd.DataFrame(np.arange(200).reshape(40, 5) / 7).to_csv(index=False),
    "omitted trailing cells": format_table("a,b,c", lambda i: f"{i},{i % 7}" + ",1" * (i % 3 > 0)),
    "long cell": format_table("a,b", lambda i: f'{i % 7},"{"x, " * (70_000 if i == 3 else 1)}"'),
    "multi-line cell": format_table("a,b", lambda i: f'{i % 7},"Main St\nLeeds, UK"'),
    "inch marks": format_table("a,b", lambda i: f'{i % 7},"Big" {i}" pipe'),
    "labelled totals": PLAIN + "Total,115,80\nAverage,2.875,2\n",
    "notes": "Report\n\n" + PLAIN + "# end\n\nSource: survey,,\n",
    "metadata": "Rows,40\nExported,today\n\n" + PLAIN,
    "double-spaced": format_table(
        "n,a,b", lambda i: f"\nn{i},," if i > 38 else f"\nn{i},{i % 7},2"
    ),
}


@pytest.mark.parametrize("name", ALL_RECORDS)
def test_all_records_are_read_and_labelled(read_text, tmp_path, name):
    cloud = read_text(ALL_RECORDS[name])
    assert len(cloud) == 40
    assert not cloud.faults
    io.write(cloud, np.arange(40) % 4, tmp_path / "out.csv")
    assert_array_equal(io.read(tmp_path / "out.csv").fields[io.LABEL], np.arange(40) % 4)


AMBIGUOUS = {
    "leading words": (
        format_table("name,score", lambda i: f"n{i},{'absent' if i < 3 else i % 7}"),
        "line 2, column score: 'absent'.*--missing",
        {"missing": ["absent"]},
    ),
    "units": (PLAIN.replace("\n", "\n,kg,m\n", 1), "line 2.*--skip-lines", {"skip_lines": [2]}),
    "dashes": (PLAIN.replace("\n", "\n,-,-\n", 1), "line 2.*--skip-lines", {"skip_lines": [2]}),
    "unordered titles": (
        format_table("gene,7,3,12", lambda i: f"g{i},0.{i % 7},0.{i % 5},0.{i % 3}"),
        "line 1.*--header",
        {"header": 1},
    ),
    "repeated index": (
        pd.concat([pd.Series(np.arange(20) / 7)] * 2).to_csv(),
        "line 1.*--header",
        {"header": 1},
    ),
    "sparse record after a blank line": (
        format_table("n,a,b", lambda i: f"n{i},{i % 7},2" if i < 39 else "\nn39,,"),
        "line 42.*--keep-lines",
        {"keep_lines": [42]},
    ),
    "numeric titles": (
        format_table("sample,400,450,500", lambda i: f"s{i},0.{i % 7},0.{i % 5},0.{i % 3}"),
        "line 1.*--header",
        {"header": 1},
    ),
    "series without index": (
        pd.Series(np.arange(40) / 7 + 1).to_csv(index=False),
        "line 1.*--header",
        {"header": 1},
    ),
    "first record 0,1,2": (
        format_table("", lambda i: f"{i / 7},1.5,{i % 3}.5" if i else "0,1,2"),
        "line 1.*--header",
        {"header": 0},
    ),
    "headerless with a word": (
        format_table("", lambda i: f"n{i},{i % 7 if i else 'absent'}"),
        "line 1.*--header",
        {"header": 0, "missing": ["absent"]},
    ),
    "headerless categories": (
        format_table("", lambda i: f"{'abc'[i % 3]},{'uvwxy'[i % 5]}"),
        "line 1.*--header",
        {"header": 0},
    ),
    "ditto marks": (
        format_table("a\tb\tnote", lambda i: f"{i % 7}\t{i % 5}\t" + 'x"'[i in (10, 20)]),
        "line 12.*--quote none",
        {"quote": "none"},
    ),
    "truncated": (PLAIN[:-3], "line 41 has 2 of 3 cells", {"keep_lines": [41]}),
    "wrong total": (
        PLAIN + "Total,1,1\n",
        "line 42.*--skip-lines 42",
        {"skip_lines": [range(42, 50)]},
    ),
    "adjacent note": (PLAIN + "Source: survey\n", "line 42.*--skip-lines", {"skip_lines": [42]}),
    "percent": (
        format_table("a,b", lambda i: f"{i % 7},{50 + i % 3}{'%' * (i % 2)}"),
        "line 3, column b: '51%' has another unit",
        {"categorical": ["b"]},
    ),
    "currencies": (
        format_table("a,b", lambda i: f"{i % 7},{'$€'[i == 5]}{i % 3}"),
        "line 7, column b: '€2' has another unit",
        {"categorical": ["b"]},
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_line_raises_until_an_option_resolves_it(read_text, name):
    text, message, options = AMBIGUOUS[name]
    with pytest.raises(io.FileError, match=message):
        read_text(text).frame()
    assert len(read_text(text, **options).frame()) == 40


def test_xyz_keeps_a_first_point_that_counts_up(read_text):
    cloud = read_text(format_table("", lambda i: f"{i / 7} 1.5 2.5" if i else "0 1 2"), ".xyz")
    assert_array_equal(cloud.features()[0][0], [0, 1, 2])
    assert len(cloud) == 40


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("x,y,intensity,z", ["x", "y", "z"]),
        (",a,b,c", ["a", "b", "c"]),
        ("Unnamed: 0,a,b,ClusterID", ["a", "b"]),
    ],
)
def test_default_columns(read_text, header, expected):
    text = format_table(header, lambda i: f"{i * 7 % 11},{i % 7},{i % 5},{i % 3}")
    assert read_text(text).defaults() == expected


def test_markers_in_a_long_numeric_column(read_text):
    expected = np.arange(40_000.0) / 8
    expected[[0, 32_767, 39_999]] = np.nan
    text = pd.DataFrame({"a": expected}).to_csv(index=False, na_rep=" NA")
    assert_array_equal(read_text(text).fields["a"], expected)


def test_serial_dates_are_omitted(read_text):
    cloud = read_text(format_table("order_date,a", lambda i: f"{45000 + 3 * i},{i % 7}"))
    assert cloud.left_out == {"order_date": "dates or times"}


def test_a_leading_zero_among_decimals_is_a_number(read_text):
    cloud = read_text(format_table("a,b", lambda i: f"{i % 3},{i / 8 if i != 9 else '05'}"))
    assert cloud.frame()["b"][9] == 5


def test_labels_of_a_headerless_file_are_not_clustered_again(read_text, tmp_path):
    cloud = read_text(format_table("", lambda i: f"{i % 7},{i % 5}"))
    for name in "first.csv", "second.csv":
        assert cloud.defaults() == ["column 0", "column 1"]
        io.write(cloud, np.arange(40) % 3 - 1, tmp_path / name)
        cloud = io.read(tmp_path / name)
    assert_array_equal(np.loadtxt(tmp_path / name, delimiter=",")[:, 2:].T, [np.arange(40) % 3 - 1])


def test_long_integers_and_unit_symbols_stay_distinct(read_text):
    cloud = read_text(format_table("k,unit", lambda i: f"{2**60 + i % 2},{'mM'[i % 2]}Sv"))
    assert cloud.frame().nunique().tolist() == [2, 2]


@pytest.mark.parametrize("suffix", [".tsv", ".xlsx", ".parquet", ".npz"])
def test_a_guessed_code_page_is_not_transcoded(read_text, tmp_path, suffix):
    data, output = PLAIN.replace("n1", "Łódź", 1).encode("cp1250"), tmp_path / f"out{suffix}"
    with pytest.raises(io.FileError, match="--encoding"):
        io.write(read_text(data), np.zeros(40, int), output)
    io.write(read_text(data, encoding="cp1250"), np.zeros(40, int), output)
    assert io.read(output).fields["name"][1] == "Łódź"


@pytest.mark.parametrize(
    ("suffix", "header", "row", "message"),
    [
        (".xyz", "id,x,y,z", "p{i},{a},{b},1", "starts with 3 coordinates"),
        (".xyz", "x,y,z,w,v", "{a},{b},1,,2", "column w has an empty cell"),
        (".ply", "x,y,z,id", "{a},{b},1,1234567890123456{i:02}9", "id"),
        (".ply", "x,y,z,share", "{a},{b},1,{a}%", "share"),
    ],
)
def test_a_conversion_that_would_alter_cells_raises(
    read_text, tmp_path, suffix, header, row, message
):
    cloud = read_text(format_table(header, lambda i: row.format(i=i, a=i % 7, b=i % 5)))
    with pytest.raises(io.FileError, match=message):
        io.check_output(cloud, tmp_path / f"out{suffix}")


def test_a_line_that_widens_the_table_past_the_limit_raises(read_text):
    with pytest.raises(io.FileError, match="record 3001 widens"):
        read_text("1,2\n" * 3000 + "," * 3000 + "\n")
