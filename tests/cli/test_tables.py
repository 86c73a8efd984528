"""The commands on tables: cluster, train, predict and report."""

import html.parser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import iadgpu
from iadgpu._report.analysis import analyze_table
from iadgpu.cli._methods import METHODS, PREDICTORS, SUPERVISED_METHODS
from tests.cli.runner import parse_summary, run_cli

GROUPS = np.arange(120) % 3


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, rng):
    """Work in a directory with t.csv, whose widest column is noise."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        {
            "id": [f"{i:04}" for i in range(120)],
            "age": rng.normal(30 + 20 * GROUPS, 2).round(1),
            "rate": rng.normal(GROUPS == 1, 0.05).round(4),
            "income": rng.normal(5e4, 1e3, 120).round(),
            "kind": np.array(["a", "1", "2"])[GROUPS],
        }
    )
    table.loc[5, "income"] = None
    table.to_csv("t.csv", sep=";", decimal=",", index=False)
    return table


def read_output(name="o.csv"):
    return pd.read_csv(name, sep=";", decimal=",", dtype={"id": str, "kind": str})


def test_a_table_is_standardised_and_the_summary_says_how(table):
    lines = parse_summary(
        run_cli("cluster", "t.csv", "-k", 3, "-o", "o.csv", "--exclude", "kind", "--n-init", 5)
    )
    assert lines["Omitted"] == "id (an identifier), kind (excluded)"
    assert lines["Scaling"] == "z-scores"
    assert lines["Missing"].startswith("1 cell(s), in income: numbers take their column's mean")
    pd.testing.assert_frame_equal(read_output().iloc[:, :-1], table, check_dtype=False)
    assert adjusted_rand_score(GROUPS, read_output()["ClusterID"]) == 1
    run_cli("cluster", "t.csv", "-k", 3, "-o", "o.csv", "--scale", "none")
    assert adjusted_rand_score(GROUPS, read_output()["ClusterID"]) < 0.1


@pytest.mark.parametrize("name", METHODS)
def test_every_method_clusters_a_table(name):
    special = {
        "clump": ["--radius", 1],
        "dbscan": ["--eps", 0.15],
        "hdbscan": ["--assign-noise"],
        "leiden": ["--resolution", 0.3],
        "wavecluster": ["--exclude", "kind", "--cell-size", 0.25],
    }
    options = [*special.get(name, ["-k", 3]), "--columns", "age,rate,kind"]
    run_cli("cluster", "t.csv", "-m", name, "-o", "o.csv", "--objects", "c.csv", *options)
    labels = read_output()["ClusterID"]
    assert adjusted_rand_score(GROUPS, labels) == 1
    assert_allclose(
        pd.read_csv("c.csv")["centroid_age"], read_output()["age"].groupby(labels).mean()
    )


def test_coordinates_are_not_scaled_and_other_parameters_pass(rng):
    pd.DataFrame({"X": rng.random(50) * 99, "Y": rng.random(50), "i": rng.random(50)}).to_csv(
        "p.csv"
    )
    lines = parse_summary(
        run_cli(
            "cluster", "p.csv", "-m", "birch", "--param", "max_subclusters=9", "--plot", "p.png"
        )
    )
    assert (lines["Scaling"], lines["Columns"][:5]) == ("none", "X, Y ")
    assert lines["Method"] != "BIRCH, threshold 0"
    assert "nonsense" in run_cli("cluster", "p.csv", "--param", "nonsense=1", status=1).stderr


def test_transpose_clusters_the_variables(rng):
    a, b = rng.normal(size=(2, 60))
    pd.DataFrame(
        {"=a": a, "b": b, "big a": 1e6 * a, "near b": b + a / 9, "t": ["u", "v"] * 30}
    ).to_csv("v.csv")
    result = run_cli(
        "cluster",
        "v.csv",
        "--transpose",
        "-m",
        "agglomerative",
        "-o",
        "o.csv",
        "--schedule",
        "s.csv",
    )
    assert parse_summary(result)["#1"] == "b, near b"
    assert Path("o.csv").read_text().split("\n")[1:4] == ["'=a,0", "b,1", "big a,0"]
    height = pd.read_csv("s.csv")["height"][1]
    assert height == pytest.approx(np.sqrt(2 - 2 * np.corrcoef(b, b + a / 9)[0, 1]))


@pytest.mark.parametrize("name", SUPERVISED_METHODS)
def test_train_and_predict(table, name):
    target, unpruned = ("age", ["--cp", 0]) if "regression" in name else ("kind", [])
    run_cli("train", "t.csv", "-m", name, "--target", target, "-o", "m.npz", *unpruned)
    # Other columns' order, another dialect, and so few rows that the categories look like numbers.
    (part := table[1:3].iloc[:, ::-1]).to_csv("new.csv", index=False)
    run_cli("predict", "m.npz", "new.csv", "-o", "o.csv")
    assert (
        pd.read_csv("o.csv", dtype=str)["Prediction"].tolist() == part[target].astype(str).tolist()
    )
    score = parse_summary(run_cli("predict", "m.npz", "t.csv"))["Score"]
    assert score in ("accuracy 100.00% against kind", "R² 1.0000 against age")
    assert_array_equal(
        iadgpu.load("m.npz").predict(table.drop(columns=["id", target])), table[target]
    )


@pytest.mark.parametrize("name", ["kmeans", "kmedoids", "twostep", "hdbscan", "leiden"])
def test_a_trained_clusterer_predicts_its_clusters(table, name):
    assert name in PREDICTORS
    options = ["-k", 3] if "n_clusters" in PREDICTORS[name].options else []
    run_cli("cluster", "t.csv", "-m", name, *options, "-o", "o.csv")
    run_cli("train", "t.csv", "-m", name, *options, "-o", "m.npz")
    run_cli("predict", "m.npz", "t.csv", "-o", "p.csv")
    assert Path("p.csv").read_text() == Path("o.csv").read_text()
    table.assign(kind="new").to_csv("new.csv")
    assert parse_summary(run_cli("predict", "m.npz", "new.csv"))["Unseen"].endswith("kind=new")
    table.drop(columns="rate").to_csv("new.csv")
    assert "needs the column(s) rate" in run_cli("predict", "m.npz", "new.csv", status=1).stderr


def test_train_on_arrays(table):
    np.savez("a.npz", X=table[["age", "rate"]], y=GROUPS)
    run_cli("train", "a.npz", "-m", "svm", "--target", "y", "--scale", "range", "-o", "m.npz")
    run_cli("predict", "m.npz", "a.npz", "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), GROUPS)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train t.csv -m svm -o m.npz", "needs --target"),
        ("train t.csv -m cart --target rate -o m.npz", "cart-regression"),
        ("train t.csv -m kmeans -o t.csv", "never overwritten"),
        ("predict t.csv t.csv", "not a model"),
        ("report t.csv -o r.pdf", ".html"),
        ("cluster t.csv --sheet A", "--sheet applies only to .xlsx"),
        ("cluster t.csv -m twostep --scale range", "no effect"),
        ("cluster t.csv --memory-limit lots", "takes a size"),
    ],
)
def test_invalid_arguments(command, cause):
    assert cause in run_cli(*command.split(), status=1).stderr


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("exclude", ["kind", "rate"])
def test_report_is_complete_and_escapes_names(table, exclude):
    name = "<script>alert(1)</script> $\\bad{$"
    table.rename(columns={"age": name}).replace({"a": "<img src=x>"}).to_csv("t.csv", index=False)
    lines = parse_summary(run_cli("report", "t.csv", "-o", "r.html", "--exclude", exclude))
    assert (lines["Clusters"], "no cluster" in lines["Verdict"]) == ("3", False)
    page = Page("r.html")
    assert f"{name} <=" in page.text
    assert "descriptive" in page.text
    assert [tag for tag, _ in page.tags].count("h2") == 5
    sources = [element.get("src") or element.get("href") for _, element in page.tags]
    assert all(s.startswith(("data:image/png", "#")) for s in filter(None, sources))
    assert "script" not in dict(page.tags)


@pytest.mark.parametrize("kind", ["uniform", "correlated", "skewed", "mixed", "one column"])
def test_the_report_finds_no_structure_in_noise(rng, kind):
    normal = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3))
    cells = {"correlated": normal, "skewed": np.exp(normal / 2), "one column": normal[:, 0]}
    noise = pd.DataFrame(cells.get(kind, rng.random((400, 2)))).rename(columns=str)
    if kind == "mixed":
        noise["a"], noise["b"] = rng.choice(list("pq"), 400), rng.choice(list("pqr"), 400)
    assert not analyze_table(noise).structure.is_significant


def test_the_report_says_when_there_is_no_structure(rng):
    pd.DataFrame(rng.normal(size=(150, 4)), columns=list("abcd")).to_csv("n.csv")
    run_cli("report", "n.csv", "-k", 4)
    assert "The data show no cluster structure" in Page("report.html").text


@pytest.mark.parametrize(
    "name", ["house_votes.csv", "german_credit.csv", "mushroom.csv.gz", "adult.csv.gz"]
)
def test_the_report_on_real_tables(shared, name):
    path = shared(f"data/tables/{name}")
    assert parse_summary(run_cli("report", path))["Rows"] == f"{len(pd.read_csv(path)):,}"
    assert "A small decision tree puts" in Page("report.html").text
