"""The report's page, labels and model; `-k auto`; and the scores of `train` and `predict`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, recall_score

import iadgpu
from iadgpu._report import page
from iadgpu._report.segmentation import plan_segmentation
from iadgpu.cli._methods import METHODS, PREDICTORS
from tests.cli.runner import parse_summary, run_cli
from tests.report.tables import make_customers

_PLANS = {}


@pytest.fixture(autouse=True)
def customers(tmp_path, monkeypatch):
    """Work in a directory with c.csv, whose record 8 is mistyped. Figures are tested elsewhere."""
    monkeypatch.chdir(tmp_path)
    names = ["clusters", "dendrogram", "choice", "silhouette", "tree", "scree"]
    monkeypatch.setattr(page, "_render_figures", lambda _: dict.fromkeys(names, ""))
    table, segments = make_customers(row_count=150, deviation=0.2)
    table["Plan"] = np.where(segments == 3, "gold", "basic")
    table.loc[7, "Income"], segments[7] = 98_765_432, -1
    table.loc[20, "Tenure"] = None
    table.assign(ID=[f"C{index:04}" for index in range(150)]).to_csv("c.csv", index=False)
    return table, segments


def read_labels(path):
    return pd.read_csv(path)["ClusterID"].to_numpy()


def test_report_labels_model_and_page_agree(customers):
    table, segments = customers
    lines = parse_summary(run_cli("report", "c.csv", "--labels", "l.csv", "--model", "m.npz"))
    labels = read_labels("l.csv")
    assert (adjusted_rand_score(segments, labels), labels[7]) == (1, -1)
    assert lines["Outliers"].endswith("record 8 (Income = 98765432)")
    assert lines["Ignored"].startswith("Gender, Region (")
    assert_array_equal(iadgpu.load("m.npz").predict(table), labels)
    run_cli("train", "c.csv", "-m", "kmeans", "-k", "auto", "-o", "trained.npz")
    run_cli("cluster", "c.csv", "-k", "auto", "-o", "clustered.csv")
    assert_array_equal(read_labels("clustered.csv"), labels)
    for model_path in "m.npz", "trained.npz":
        run_cli("predict", model_path, "c.csv", "-o", "p.csv")
        assert_array_equal(read_labels("p.csv"), labels)

    text = Path("report.html").read_text(encoding="utf-8")
    headings = re.findall(r"<h2.*?>(.*?)</h2>", text)
    assert headings == ["Segments", "Profiles", "Rules", "What was done", "Diagnostics"]
    sizes = list(map(int, re.findall(r">(\d+) rows, ", text)))
    assert sizes == np.bincount(labels[labels >= 0]).tolist() == sorted(sizes, reverse=True)
    gold_card = text.split("<h3>Segment ")[1 + labels[segments == 3][0]].split("</section>")[0]
    assert "Plan is gold" in gold_card
    assert "basic" not in gold_card
    for expected in "8 (ID C0007)", "logarithms of the skewed Income", "recommended number is 4":
        assert expected in text


@pytest.fixture
def shared_plans(monkeypatch):
    """Compute the plan of each distinct table once for all tests, since it is most of a run."""

    def plan_once(table, scale, seed):
        key = table.to_csv(), scale, seed
        if key not in _PLANS:
            _PLANS[key] = plan_segmentation(table, scale, seed)
        return _PLANS[key]

    monkeypatch.setattr("iadgpu._report.model.plan_segmentation", plan_once)


@pytest.mark.usefixtures("shared_plans")
@pytest.mark.parametrize(
    "options",
    ["twostep", "kmedoids", "clump", "hdbscan", "leiden", "rock", "agglomerative --scale rank"],
)
def test_method_overrides_the_choice(customers, options):
    method, arguments = METHODS[options.split()[0]], ["c.csv", "-m", *options.split()]
    outputs = ["--labels", "l.csv"] + ["--model", "m.npz"] * method.predicts
    assert parse_summary(run_cli("report", *arguments, *outputs))["Method"] == method.title
    labels = read_labels("l.csv")
    assert adjusted_rand_score(customers[1], labels) > 0.85
    run_cli("cluster", *arguments, "-k", "auto", "-o", "clustered.csv")
    assert_array_equal(read_labels("clustered.csv"), labels)
    if method.predicts:
        run_cli("predict", "m.npz", "c.csv", "-o", "p.csv")
        assert_array_equal(read_labels("p.csv"), labels)


@pytest.mark.usefixtures("shared_plans")
@pytest.mark.parametrize("name", PREDICTORS)
def test_auto_k_ignores_random_categories_with_every_method(customers, name):
    arguments = ["c.csv", "-m", name, "-k", "auto"]
    run_cli("cluster", *arguments, "-o", "clustered.csv")
    lines = parse_summary(run_cli("train", *arguments, "-o", "m.npz"))
    run_cli("predict", "m.npz", "c.csv", "-o", "p.csv")
    assert lines["Ignored"].startswith("Gender, Region (")
    assert_array_equal(read_labels("p.csv"), read_labels("clustered.csv"))
    assert adjusted_rand_score(customers[1], read_labels("p.csv")) > 0.85


@pytest.mark.parametrize(
    "options",
    [
        *("", "-m agglomerative --schedule s.csv", "-m twostep", "--n-init 5 --scale robust"),
        *("-m hdbscan", "-m dbscan"),
    ],
)
def test_auto_k_on_points_names_the_outlier(rng, options):
    groups = np.arange(60) % 3
    X = rng.normal(size=(60, 2)) + 20 * groups[:, None]
    X[0], groups[0] = 9999, -1
    np.save("X.npy", X)
    result = run_cli("cluster", "X.npy", "-k", "auto", "-o", "y.npy", *options.split())
    assert "record 1 (" in parse_summary(result)["Outliers"]
    assert adjusted_rand_score(groups, np.load("y.npy")) == 1
    if "--schedule" in options:
        assert pd.read_csv("s.csv")["first"].min() == 1


def test_auto_k_on_voxels(rng):
    groups = np.arange(90) % 3
    np.save("X.npy", rng.normal(size=(90, 2)) + 20 * groups[:, None])
    run_cli("cluster", "X.npy", "-k", "auto", "--voxel", 0.3, "-o", "y.npy")
    assert adjusted_rand_score(groups, np.load("y.npy")) == 1


def test_cart_is_pruned_by_default(rng):
    x = rng.random(300)
    pd.DataFrame({"a": x, "class": (x > 0.5) ^ (rng.random(300) < 0.15)}).to_csv("n.csv")
    leaf_counts = []
    for options in [], ["--cp", 0], ["--param", "ccp_alpha=0"]:
        run_cli("train", "n.csv", "-m", "cart", "--target", "class", "-o", "m.npz", *options)
        leaf_counts.append(iadgpu.load("m.npz").get_n_leaves())
    assert leaf_counts[0] == 2
    assert min(leaf_counts[1:]) > 30


@pytest.mark.parametrize(
    ("method", "target", "flag"),
    [
        ("c45", "Region", "--probabilities"),
        ("svm", "Region", "--scores"),
        ("svm", "Gender", "--scores"),
    ],
)
def test_predict_writes_scores_and_prints_recalls(customers, method, target, flag):
    run_cli("train", "c.csv", "-m", method, "--target", target, "-o", "m.npz")
    lines = parse_summary(run_cli("predict", "m.npz", "c.csv", flag, "-o", "p.csv"))
    model, written = iadgpu.load("m.npz"), pd.read_csv("p.csv")
    X, y = customers[0].drop(columns=target), customers[0][target]
    expected = model.decision_function(X) if method == "svm" else model.predict_proba(X)
    scores = written.filter(like="Prediction_")
    assert_allclose(scores, expected.reshape(150, -1))
    assert scores.columns[-1].endswith(f"_{model.classes_[-1]}")
    recalls = recall_score(y, written["Prediction"], average=None)
    assert re.findall(r"(\w+) ([\d.]+%)", lines["Recall"]) == [
        (name, f"{recall:.2%}") for name, recall in zip(model.classes_, recalls, strict=True)
    ]
    assert "Prediction" not in parse_summary(run_cli("cluster", "p.csv"))["Columns"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report c.csv -m dbscan --model m.npz", "DBSCAN does not"),
        ("report c.csv --labels c.csv", "never overwritten"),
        ("report c.csv --labels x.npz --model x.npz", "the same file"),
        ("report c.csv -m dbscan -k 3", "-k is for"),
        ("report c.csv -m dbscan --eps 9", "found 1 cluster"),
        ("predict svm.npz c.csv --scores", "needs -o"),
        ("predict svm.npz c.csv --probabilities -o p.csv", "no probabilities"),
    ],
)
def test_invalid_options_write_nothing(command, message):
    run_cli("train", "c.csv", "-m", "svm", "--target", "Plan", "-o", "svm.npz")
    assert message in run_cli(*command.split(), status=1).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["c.csv", "svm.npz"]
