"""Parquet: types, codecs, directories of parts and limits."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iadgpu import io


def label_file(source, directory):
    cloud = io.read(source)
    io.write(cloud, np.arange(len(cloud)), directory / "out.parquet")
    return directory / "out.parquet"


def test_int96_timestamps_outside_the_nanosecond_range_are_kept(shared, tmp_path):
    source = shared("data/formats/int96_from_spark.parquet")
    expected, actual = (
        pq.read_table(path, coerce_int96_timestamp_unit="us")["a"]
        for path in (source, label_file(source, tmp_path))
    )
    assert actual.equals(expected)
    assert actual[2].as_py().year == 9999


def test_the_crs_is_kept(shared, tmp_path):
    output = label_file(shared("data/formats/crs-srid.parquet"), tmp_path)
    assert str(pq.ParquetFile(output).schema.column(1).logical_type) == "Geometry(crs=srid:5070)"


@pytest.mark.parametrize("codec", ["zstd", "none", "lz4", {"a": "gzip", "b": "zstd"}])
def test_codecs_are_kept(tmp_path, codec):
    pq.write_table(pa.table({"a": [1, 2], "b": [3, 5]}), tmp_path / "in.parquet", compression=codec)
    expected, actual = (
        [pq.read_metadata(path).row_group(0).column(index).compression for index in (0, 1)]
        for path in (tmp_path / "in.parquet", label_file(tmp_path / "in.parquet", tmp_path))
    )
    assert actual == expected


@pytest.mark.parametrize("name", ["parts", "parts.parquet"])
def test_a_partitioned_directory_is_one_table(tmp_path, name):
    frame = pd.DataFrame({"a": np.arange(6) / 4, "site": list("pppqqq")})
    frame.to_parquet(tmp_path / name, partition_cols=["site"], index=False)
    (tmp_path / name / "_SUCCESS").touch()
    actual = pq.read_table(label_file(tmp_path / name, tmp_path)).to_pydict()
    assert actual == frame.assign(ClusterID=range(6)).to_dict("list")
    with pytest.raises(io.FileError, match="inside the input directory"):
        label_file(tmp_path / name, tmp_path / name)


def test_long_integers_stay_distinct_and_a_saved_index_is_omitted(tmp_path):
    frame = pd.DataFrame({"k": 2**60 + np.arange(6) % 2}, index=[5, 3, 9, 1, 0, 7])
    frame.to_parquet(tmp_path / "in.parquet")
    assert io.read(tmp_path / "in.parquet").frame().nunique().to_dict() == {"k": 2}


def test_expansion_past_the_limit_raises(tmp_path):
    zeros = pa.chunked_array([np.zeros(1 << 20, np.int8)] * 36)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["x" * 100_000])
    for column in zeros, repeated:
        options = {"compression": "zstd", "store_schema": False, "row_group_size": 1 << 26}
        pq.write_table(pa.table({"a": column}), tmp_path / "in.parquet", **options)
        with pytest.raises(io.FileError, match="expand past the limit"):
            io.read(tmp_path / "in.parquet")
