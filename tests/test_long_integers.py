"""Categories and classes that float64 cannot tell apart."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from iadgpu import distance, preprocessing, quality, svm, tree

CODES = np.arange(12) % 2
IDS = 2**60 + CODES
TABLES = {
    "int64": IDS[:, None],
    "uint64": IDS[:, None].astype(np.uint64) + np.uint64(2**63),
    "list": [[int(value), 0.5] for value in IDS],
    "pandas": pd.DataFrame({"id": IDS, "x": 0.5}),
    "nullable": pd.DataFrame({"id": pd.array(IDS, "Int64")}),
    "categorical": pd.DataFrame({"id": pd.Categorical(IDS)}),
    "polars": pl.DataFrame({"id": IDS, "x": 0.5}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_categories_stay_distinct(kind):
    X, is_different = TABLES[kind], CODES[:, None] != CODES
    model = tree.ID3Classifier(categorical_features=[0]).fit(X, CODES)
    assert np.diff(np.array(model.categories_[0], object)).tolist() == [1]
    assert_array_equal(model.predict(X), CODES)
    encoded = preprocessing.TableEncoder(categorical_features=[0]).fit_transform(X)
    assert_array_equal(distance.pairwise_distances(encoded) > 0, is_different)
    gower = distance.pairwise_distances(X, metric="gower", categorical=[0])
    assert_array_equal(gower > 0, is_different)
    assert_array_equal(distance.pairwise_distances(X, metric="hamming") > 0, is_different)


@pytest.mark.parametrize(
    "convert", [np.array, list, pl.Series, lambda y: pd.Series(y, dtype="Int64")]
)
def test_labels_stay_distinct(convert):
    y = convert(IDS)
    assert tree.entropy(y) == 1
    assert quality.match_rate(y, np.zeros(12, int)) == 0.5
    for model in (tree.CARTClassifier(), tree.C45Classifier(), svm.SVC()):
        assert_array_equal(model.fit(CODES[:, None], y).predict(CODES[:, None]), IDS)
        assert model.score(1 - CODES[:, None], y) == 0
