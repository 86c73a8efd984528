"""DataFrames keep their column names and types on the way to the workers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import iadgpu.dask
from iadgpu import cluster, tree

pytestmark = pytest.mark.filterwarnings("error")
each_frame_type = pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=3)]
)


@pytest.fixture
def frame(rng):
    return pd.DataFrame(
        rng.normal(size=(60, 2)) + np.eye(2)[np.arange(60) % 2] * 9, None, ["a", "b"]
    )


@each_frame_type
def test_predict_rejects_swapped_columns(frame, convert):
    model = cluster.KMeans(2, random_state=0).fit(frame)
    assert_array_equal(iadgpu.dask.predict(model, convert(frame)).compute(), model.labels_)
    with pytest.raises(ValueError, match="same order"):
        iadgpu.dask.predict(model, convert(frame[["b", "a"]]))


@each_frame_type
def test_predict_keeps_categories(frame, convert):
    y = np.arange(60) % 3 == 0
    frame = frame.assign(id=2**60 + y, text=["u", "v"] * 30)
    model = tree.CARTClassifier(categorical_features=["id"]).fit(frame, y)
    assert_array_equal(iadgpu.dask.predict(model, convert(frame)).compute(), y)


@each_frame_type
def test_kmeans_records_column_names(frame, convert):
    model = iadgpu.dask.KMeans(2, random_state=0).fit(convert(frame))
    assert_array_equal(model.labels_.compute(), model.predict(frame))
    for method in (model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match="same order"):
            method(convert(frame[["b", "a"]]))
