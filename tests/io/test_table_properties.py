"""Seeded property and fuzz tests of the table formats."""

import csv
import itertools
import random
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iadgpu import io
from iadgpu.io._table import numbers

SOURCES = [".csv", ".tsv", ".xlsx", ".parquet"]
WORDS = ["a", "Łódź", "# x", "//cdn", 'say "hi"', "a,b;c", "two\nlines", " pad ", "NA", "<r>&</r>"]
GENERATORS = [
    lambda r: str(r.randint(-99, 99)),
    lambda r: repr(r.gauss(0, 1)),
    lambda r: f"{r.uniform(0, 3):.2f}",
    lambda r: f"{r.randint(1, 99)}%",
    lambda r: f"{r.randint(0, 99):03}",
    lambda r: str(2**60 + r.randint(0, 9)),
    lambda r: str(r.randrange(10**18, 9 * 10**18)),
    lambda r: r.choice(WORDS),
    lambda r: f"2024-01-{r.randint(10, 28)}",
]


def generate_table(rng):
    generators = [GENERATORS[0], GENERATORS[2], *rng.sample(GENERATORS, rng.randint(1, 5))]
    rows = [[f"title {chr(97 + index)}" for index in range(len(generators))]]
    for _ in range(rng.randint(5, 25)):
        rows.append(
            [g(rng) if j == 0 or rng.random() < 0.85 else "" for j, g in enumerate(generators)]
        )
    return rows


def write_cells(path, rows):
    """Write `rows` as text cells with an independent library."""
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell or None for cell in row])
        book.save(path)
    elif path.suffix == ".parquet":
        columns = {c[0]: [cell or None for cell in c[1:]] for c in zip(*rows, strict=True)}
        pq.write_table(pa.table(columns), path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)


def read_cells(path):
    """Read the rows of `path` as text with an independent library."""
    if path.suffix == ".xlsx":
        rows = openpyxl.load_workbook(path).active.values
    elif path.suffix == ".parquet":
        table = pq.read_table(path)
        rows = [table.column_names, *(row.values() for row in table.to_pylist())]
    else:
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


@pytest.mark.parametrize(("source", "target"), list(itertools.product(SOURCES, SOURCES)))
def test_every_record_and_cell_survives_each_pair_of_formats(tmp_path, source, target):
    rng, converted_count = random.Random(source + target), 0
    for _ in range(8):
        write_cells(tmp_path / f"in{source}", rows := generate_table(rng))
        try:
            cloud = io.read(tmp_path / f"in{source}")
            io.write(cloud, np.arange(len(cloud)), tmp_path / f"out{target}")
        except io.FileError:
            continue
        labels = [io.LABEL, *map(str, range(len(rows) - 1))]
        expected = [[*row, label] for row, label in zip(rows, labels, strict=True)]
        assert read_cells(tmp_path / f"out{target}") == expected
        converted_count += 1
    assert converted_count >= 7


@pytest.mark.parametrize("source", SOURCES)
def test_every_cell_survives_conversion_to_npz(tmp_path, source):
    rng = random.Random(source)
    for _ in range(8):
        write_cells(tmp_path / f"in{source}", rows := generate_table(rng))
        cloud = io.read(tmp_path / f"in{source}")
        io.write(cloud, np.arange(len(cloud)), tmp_path / "out.npz")
        axes = [name for name in cloud.defaults() if cloud.fields[name].dtype.kind == "f"]
        with np.load(tmp_path / "out.npz") as archive:
            for name, *cells in zip(*rows, strict=True):
                values = archive[name] if name in archive else archive["X"][:, axes.index(name)]
                actual = ["" if value != value else str(value) for value in values.tolist()]
                assert all(a in (b, f"{b}.0") for a, b in zip(actual, cells, strict=True))


def test_numbers_in_any_notation_equal_their_value():
    rng = random.Random(0)
    expected = [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 8), 3) for _ in range(500)]
    for mark, group in (".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'"):
        table = str.maketrans({".": mark, ",": group})
        cells = [f"{value:,.{0 if value % 1 == 0 else 3}f}".translate(table) for value in expected]
        parsed = numbers.parse_numbers(pa.array(cells, pa.large_string()))
        assert numbers.apply_decimal_mark(*parsed, mark).tolist() == expected


def read_and_write(path, **options):
    """Return the cloud, or None after a `FileError`. Any other exception fails the test."""
    try:
        cloud = io.read(path, **options)
        for suffix in path.suffix, ".parquet" if path.suffix != ".parquet" else ".csv":
            io.write(cloud, np.zeros(len(cloud), int), path.with_name(f"out{suffix}"))
        cloud.frame()
    except io.FileError:
        return None
    return cloud


TOKENS = [*',,,,;\t  ""\n\n\n\r#0112.-e%', "\r\n", "ab", "Total", "ClusterID", "1e999", "é", "\0"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".csv", ".txt", ".xyz"])
def test_fuzzed_text_gives_a_table_or_a_file_error(tmp_path, suffix):
    rng, path, table_count = random.Random(suffix), tmp_path / f"in{suffix}", 0
    for _ in range(100):
        tokens = list(rng.choice(["", "a,b,c\n" + "1,2.5,x\n3,4,y\n" * 3, "1 2 3\n4 5 7\n" * 3]))
        for _ in range(rng.randint(1, 4 if tokens else 25)):
            index = rng.randint(0, len(tokens))
            tokens[index : index + rng.randint(0, 1)] = [rng.choice(TOKENS)]
        path.write_bytes("".join(tokens).encode())
        options = rng.choice([{}, {}, {"header": 0}, {"header": 1}, {"quote": "none"}])
        table_count += read_and_write(path, **options) is not None
    assert table_count > 10


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.choice([*b'09AZ<>"/ ', 0, 255])
    return bytes(data)


def test_fuzzed_workbooks_give_a_table_or_a_file_error(tmp_path):
    rng = random.Random(0)
    write_cells(tmp_path / "clean.xlsx", generate_table(rng)[:5])
    with zipfile.ZipFile(tmp_path / "clean.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for _ in range(120):
        target = rng.choice([name for name in parts if "sheet1" in name or "workbook" in name])
        with zipfile.ZipFile(tmp_path / "in.xlsx", "w") as archive:
            for name, data in parts.items():
                archive.writestr(name, mutate_bytes(data, rng) if name == target else data)
        read_and_write(tmp_path / "in.xlsx")


def test_fuzzed_parquet_gives_a_table_or_a_file_error(tmp_path):
    rng = random.Random(0)
    table = pa.table({"a": [1, 2, 4], "b": ["x", None, "y"], "c": [[1.0, 2.0]] * 3})
    pq.write_table(table, tmp_path / "clean.parquet", store_schema=False)
    for _ in range(150):
        (tmp_path / "in.parquet").write_bytes(
            mutate_bytes((tmp_path / "clean.parquet").read_bytes(), rng)
        )
        read_and_write(tmp_path / "in.parquet")
