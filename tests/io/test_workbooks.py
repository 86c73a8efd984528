"""Workbooks: formulas, Excel tables, merged cells, other formats and limits."""

import errno
import zipfile
from io import BytesIO

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
from openpyxl.worksheet.table import Table

from iadgpu import io
from iadgpu.io._formats import excel

LABELS = np.arange(12) % 3


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in [["site", "a", "b"], *([f"s{i // 4}", i % 5, i / 8] for i in range(12))]:
        sheet.append(row)
    return sheet


def label_sheet(sheet, directory, suffix=".xlsx"):
    sheet.parent.save(directory / f"in{suffix}")
    io.write(cloud := io.read(directory / f"in{suffix}"), LABELS, directory / f"out{suffix}")
    return cloud, openpyxl.load_workbook(directory / f"out{suffix}").active


def test_a_formula_without_a_cached_result_is_kept(sheet, tmp_path):
    sheet["D3"] = "=B3*2"
    cloud, result = label_sheet(sheet, tmp_path)
    assert (result["D3"].value, result["E1"].value) == ("=B3*2", "ClusterID")
    with pytest.raises(io.FileError, match="D3 has no cached result"):
        io.check_output(cloud, tmp_path / "out.csv")
    sheet["B4"] = "=1+1"
    with pytest.raises(io.FileError, match="B4 has no cached result"):
        label_sheet(sheet, tmp_path)[0].frame()


def test_an_excel_table_includes_the_labels(sheet, tmp_path):
    sheet.add_table(Table(displayName="Data", ref="A1:C13"))
    table = label_sheet(sheet, tmp_path)[1].tables["Data"]
    assert (table.ref, table.autoFilter.ref) == ("A1:D13", "A1:D13")
    assert table.column_names == ["site", "a", "b", "ClusterID"]


def test_a_filter_includes_the_labels(sheet, tmp_path):
    sheet.auto_filter.ref = "A1:C13"
    assert label_sheet(sheet, tmp_path, ".xlsm")[1].auto_filter.ref == "A1:D13"
    assert b"$A$1:$D$13" in zipfile.ZipFile(tmp_path / "out.xlsm").read("xl/workbook.xml")


def test_merged_cells_have_the_merged_value(sheet, tmp_path):
    sheet.merge_cells("A2:A5")
    assert label_sheet(sheet, tmp_path)[0].fields["site"][:5].tolist() == ["s0"] * 4 + ["s1"]


def test_a_stray_cell_is_ignored_or_named(sheet, tmp_path):
    sheet["H500"] = "x"
    cloud, result = label_sheet(sheet, tmp_path)
    assert (len(cloud), result["D1"].value, result["H500"].value) == (12, "ClusterID", "x")
    sheet["Z1048576"] = "x"
    with pytest.raises(io.FileError, match="extends to Z1048576"):
        label_sheet(sheet, tmp_path)


def test_cell_types_survive_conversion(sheet, tmp_path):
    for row in range(2, 14):
        sheet.cell(row, 1, "1.10")
    io.write(label_sheet(sheet, tmp_path)[0], LABELS, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist()[1] == {
        "site": "1.10",
        "a": 1,
        "b": 0.125,
        "ClusterID": 1,
    }


def write_ods(path, rows):
    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    namespaces = " ".join(
        f'xmlns:{name}="{prefix}:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def test_ods_is_read_with_merged_cells_and_limits(tmp_path):
    word = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}" {}/>'
    rows = [
        word.format("a") + word.format("b"),
        number.format(1.5, 'table:number-rows-spanned="2"') + number.format(3, ""),
        "<table:covered-table-cell/>" + number.format(4, ""),
    ]
    content = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    write_ods(tmp_path / "in.ods", content)
    io.write(io.read(tmp_path / "in.ods"), [0, 1], tmp_path / "out.xlsx")
    actual = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert actual == [("a", "b", "ClusterID"), (1.5, 3, 0), (1.5, 4, 1)]
    cell = number.format(1, 'table:number-columns-repeated="1000"')
    repeated = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>'
    write_ods(tmp_path / "in.ods", content + repeated)
    with pytest.raises(io.FileError, match="extends to"):
        io.read(tmp_path / "in.ods")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("capacity", [100, 5000])
def test_a_full_disk_raises_only_an_os_error(tmp_path, capacity):
    class FullDisk(BytesIO):
        def write(self, data):
            if self.tell() + len(data) > capacity:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    np.save(tmp_path / "in.npy", np.random.default_rng(0).random((3000, 3)))
    encode = excel.create_encoder(io.read(tmp_path / "in.npy"), tmp_path / "out.xlsx", {})
    with pytest.raises(OSError, match="No space"), FullDisk() as stream:
        encode(stream, {io.LABEL: np.zeros(3000, int)})
