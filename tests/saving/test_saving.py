"""Saved models: round trips, and the fixtures of every released format."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import iadgpu
from iadgpu import cluster, preprocessing, svm, tree
from iadgpu._ops.matrices.gram import KERNELS
from iadgpu._ops.metrics.metric import METRICS
from iadgpu._saving import FORMAT_VERSION
from iadgpu._saving.values import ESTIMATOR_CLASSES
from tests.saving import cases
from tests.saving.cases import FIXTURE_DIRECTORY, MODELS, X, Y, compute_outputs, fit_model

EXPECTED_OUTPUTS = {
    (version, name): outputs
    for version in range(1, FORMAT_VERSION + 1)
    for name, outputs in cases.read_expected_outputs(version).items()
}
FORMAT_1_PATHS = sorted((FIXTURE_DIRECTORY / "1").glob("*.npz"))


def save_and_load(model, directory):
    iadgpu.save(model, directory / "model")
    return iadgpu.load(directory / "model")


def get_steps(model):
    if hasattr(model, "estimator_"):
        return [model, model.transformer_, model.estimator_]
    return [step for _, step in getattr(model, "steps", [("", model)])]


def assert_same_output(actual, expected):
    if actual.dtype.kind == "f":
        assert_allclose(actual, expected, atol=1e-9)
    else:
        assert_array_equal(actual, expected)


def test_every_estimator_metric_and_kernel_has_a_fixture():
    steps = [step for model, *_ in MODELS.values() for step in get_steps(model)]
    assert set(ESTIMATOR_CLASSES.values()) <= set(map(type, steps))
    assert {*METRICS, "gower", "precomputed"} <= {getattr(step, "metric", "") for step in steps}
    assert {*KERNELS, "precomputed"} <= {getattr(step, "kernel", "") for step in steps}
    missing = (MODELS | cases.COMMANDS).keys() - cases.read_expected_outputs(FORMAT_VERSION).keys()
    assert not missing, "Run python -m tests.saving.write_fixtures"


@pytest.mark.parametrize("name", MODELS)
def test_round_trip_restores_every_attribute(tmp_path, name):
    loaded = save_and_load(model := fit_model(name), tmp_path)
    for actual, expected in zip(get_steps(loaded), get_steps(model), strict=True):
        assert (type(actual), vars(actual).keys()) == (type(expected), vars(expected).keys())
        public = {key for key in vars(expected) if key.endswith("_")}
        assert public <= expected._collect_fitted_attributes().keys()
        for key in public - {"pruning_table_", "transformer_", "estimator_"}:
            assert_equal(getattr(actual, key), getattr(expected, key), key)
    queries = cases.get_queries(name)
    assert_equal(compute_outputs(loaded, queries), compute_outputs(model, queries))


@pytest.mark.parametrize(("version", "name"), EXPECTED_OUTPUTS)
def test_fixture_predicts_as_the_code_that_wrote_it(tmp_path, version, name):
    path = FIXTURE_DIRECTORY / str(version) / f"{name}.npz"
    if name in cases.COMMANDS:
        outputs = cases.predict_with_command(path, tmp_path)
    else:
        outputs = compute_outputs(iadgpu.load(path), cases.get_queries(name))
    for method, expected in EXPECTED_OUTPUTS[version, name].items():
        assert_same_output(outputs[method], expected)


def test_format_1_fixtures_reproduce_outputs_on_their_training_rows():
    expected = dict(np.load(FIXTURE_DIRECTORY / "1-answers.npz"))
    for name in {key.rpartition("-")[0] for key in expected}:
        model = iadgpu.load(FIXTURE_DIRECTORY / "1" / f"{name}.npz")
        outputs = compute_outputs(model, MODELS[name][1][: cases.TRAINING_COUNT])
        if name == "birch":  # The stored outputs are numbered without its `transform`.
            del outputs["transform"]
        for index, actual in enumerate(outputs.values()):
            assert_same_output(actual, expected[f"{name}-{index}"])


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_migration_keeps_every_public_attribute(tmp_path, path):
    arrays = dict(np.load(path))
    encoded = json.loads(arrays["header"].tobytes())["model"]
    records = [step["tuple"][1] for step in encoded.get("pipeline", [])] or [encoded]
    model = save_and_load(iadgpu.load(path), tmp_path)
    for record, step in zip(records, get_steps(model), strict=True):
        class_name, attributes = record["object"]
        assert type(clone(step)).__name__ == class_name
        for key, value in attributes.items():
            if key.startswith("_"):
                continue
            actual = getattr(step, key)
            if not isinstance(value, dict):
                assert actual == value, key
            elif "array" in value:
                assert_array_equal(actual, arrays[value["array"]], key, strict=True)


@pytest.mark.parametrize("name", ["kmeans", "birch", "svc-linear", "cure"])
def test_model_from_a_device_loads_on_the_host(any_backend, tmp_path, name):
    loaded = save_and_load(model := fit_model(name, any_backend.to_device), tmp_path)
    device_type = type(any_backend.to_device(X))
    assert not any(type(x) is device_type is not np.ndarray for x in vars(loaded).values())
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_loaded_birch_continues_partial_fit(version):
    loaded = iadgpu.load(FIXTURE_DIRECTORY / str(version) / "birch.npz").partial_fit(X + 0.1)
    expected = fit_model("birch").partial_fit(X + 0.1)
    assert_allclose(loaded.subcluster_centers_, expected.subcluster_centers_)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_loaded_svc_keeps_its_hyperplanes_and_warm_starts(version):
    loaded = iadgpu.load(FIXTURE_DIRECTORY / str(version) / "svc-linear.npz")
    assert_allclose(loaded.coef_, fit_model("svc-linear").coef_, atol=1e-9)
    cold_iterations, rows = loaded.n_iter_.sum(), slice(cases.TRAINING_COUNT)
    assert loaded.set_params(warm_start=True).fit(X[rows], Y[rows]).n_iter_.sum() < cold_iterations


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_loaded_tree_exports_the_same_text(version):
    for name in "cart", "cart-float32", "c45":
        loaded = iadgpu.load(FIXTURE_DIRECTORY / str(version) / f"{name}.npz")
        assert tree.export_text(loaded) == tree.export_text(fit_model(name))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_set_output_is_restored(version):
    loaded = iadgpu.load(FIXTURE_DIRECTORY / str(version) / "standardizer-pandas.npz")
    assert list(loaded.transform(X).columns) == ["x0", "x1"]


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("svc-poly", {"kernel": "rbf", "degree": 5, "coef0": 0.0}),
        ("kmedoids-minkowski", {"metric": "cosine", "metric_params": None}),
    ],
)
def test_parameters_set_after_the_fit_do_not_change_predictions(tmp_path, name, params):
    queries, model = cases.get_queries(name), fit_model(name)
    expected = compute_outputs(model, queries)
    loaded = save_and_load(model.set_params(**params), tmp_path)
    assert_equal(compute_outputs(loaded, queries), expected)


def test_user_attributes_keep_their_types(tmp_path):
    model = fit_model("standardizer")
    model.metadata = {
        "$array": (1, b"\x00", Decimal("1.10"), -np.inf),
        "nested": {"date": datetime.date(2020, 2, 29), "time": datetime.time(1, 2), "empty": {}},
        3: [None, datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)],
    }
    assert save_and_load(model, tmp_path).metadata == model.metadata


def test_failed_save_leaves_the_existing_file(tmp_path):
    (path := tmp_path / "m.npz").write_text("old")
    with pytest.raises(TypeError, match="function cannot be saved"):
        iadgpu.save(svm.SVC(kernel=lambda a, b: a @ b.T).fit(X, Y), path)
    with pytest.raises(TypeError, match="each step is an estimator"):
        iadgpu.save(make_pipeline("passthrough", preprocessing.Standardizer()).fit(X), path)
    with pytest.raises(NotFittedError):
        iadgpu.save(cluster.KMeans(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
