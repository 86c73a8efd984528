"""Scaling, factors and table encoding."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from iadgpu import config_context
from iadgpu.preprocessing import PrincipalFactors, Standardizer, TableEncoder, varimax


@parametrize_with_checks([Standardizer(), PrincipalFactors(), TableEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ddof", [0, 1])
def test_zscores_of_any_scale_with_missing_values(any_backend, rng, ddof):
    Z = rng.normal(size=(300, 4))
    Z[:150, 1] = np.nan
    X = np.c_[Z * [1, 1e-200, 1e100, 1] + [0, 0, 0, 1e6], np.full(300, 0.1)]
    with config_context(memory_limit=40_000):
        model = Standardizer(ddof=ddof).fit(any_backend.to_device(X))
        actual = model.transform(any_backend.to_device(X))
    expected = np.c_[stats.zscore(Z, ddof=ddof, nan_policy="omit"), np.zeros(300)]
    assert_allclose(any_backend.to_host(actual), expected, atol=1e-9)
    assert not any_backend.to_host(actual)[:, -1].any()
    assert_allclose(any_backend.to_host(model.inverse_transform(actual)), X)


def test_range_scaling_and_types():
    X = np.uint8([[3, 7], [250, 7]])
    assert_array_equal(Standardizer("range").fit_transform(X), [[0, 0], [1, 0]])
    assert Standardizer().fit_transform(X).dtype == np.float64
    assert Standardizer().fit_transform(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("name", ["mtcars", "swiss"])
def test_factors_equal_r(shared, backend, name):
    golden = json.loads(shared(f"golden/principal_varimax_{name}.json").read_text())
    X = backend.to_device(golden["data"]["X"])
    for case in golden["cases"]:
        model, expected = PrincipalFactors(case["params"]["n_factors"]).fit(X), case["answer"]
        assert_allclose(model.loadings_, expected["loadings_converged"], atol=1e-6)
        for field in ("eigenvalues", "unrotated_loadings", "communalities"):
            assert_allclose(getattr(model, f"{field}_"), expected[field], atol=1e-10)
        # R stops its rotation early, and these follow from that.
        assert_allclose(model.explained_variance_ratio_, expected["proportion_variance"], atol=2e-3)
        assert_allclose(backend.to_host(model.transform(X)), expected["scores"], atol=1e-2)


def test_factor_tests_and_scores_follow_their_definitions(any_backend, rng):
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(200, 6)) + 1e7
    model = PrincipalFactors().fit(any_backend.to_device(np.c_[X, np.full(200, 0.1)]))
    R = np.corrcoef(X.T)
    assert model.n_factors_ == np.count_nonzero(np.linalg.eigvalsh(R) > 1)
    scores = any_backend.to_host(model.transform(any_backend.to_device(np.c_[X, np.ones(200)])))
    assert_allclose(np.cov(scores.T), np.eye(model.n_factors_), atol=1e-8)
    assert_allclose(model.loadings_[:6], np.corrcoef(X.T, scores.T)[:6, 6:], atol=1e-8)
    assert not model.loadings_[6].any()
    P = np.linalg.inv(R)
    simple, partial = (np.triu(M, 1) ** 2 for M in (R, P / np.sqrt(np.outer(*[np.diag(P)] * 2))))
    assert model.kmo_ == pytest.approx(simple.sum() / (simple + partial).sum())
    chi2 = -(199 - 17 / 6) * np.log(np.linalg.det(R))
    assert model.bartlett_statistic_ == pytest.approx(chi2)
    assert model.bartlett_pvalue_ == pytest.approx(stats.chi2.sf(chi2, 15))
    assert list(model.summary().to_frame())[:2] == ["feature", "factor 1"]


def test_singular_correlations(rng):
    A = rng.normal(size=(20, 2))
    model = PrincipalFactors(2).fit(X := np.c_[A, A @ [0.3, 0.7]])
    assert_allclose(model.communalities_, 1)
    assert_allclose(np.cov(model.transform(X).T), np.eye(2), atol=1e-9)
    assert (model.bartlett_pvalue_, np.isfinite(model.kmo_)) == (0, True)
    with pytest.raises(ValueError, match="only 2 directions"):
        PrincipalFactors(3).fit(X)


def test_varimax_escapes_a_stationary_point():
    loadings = np.array([[0.7, 0.6], [0.7, 0.6], [0.7, -0.6], [0.7, -0.6]])
    rotated, rotation = varimax(loadings)
    assert_allclose(np.sort(np.abs(rotated)), [[0.071, 0.919]] * 4, atol=1e-3)
    assert_allclose(loadings @ rotation, rotated)


def test_encoder_scales_imputes_and_one_hot_encodes():
    table = pd.DataFrame({"n": [1, None, 3], "c": ["b", "a", None]})
    model = TableEncoder("range").fit(table)
    assert_array_equal(model.transform(table), [[0, 0, 1], [0.5, 1, 0], [1, 0, 0]])
    assert_array_equal(model.transform(pd.DataFrame({"n": [5], "c": ["new"]})), [[2, 0, 0]])
    assert model.get_feature_names_out().tolist() == ["n", "c=a", "c=b"]
