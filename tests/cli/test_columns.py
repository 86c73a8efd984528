"""The columns, units, classes and categories that `cluster`, `train` and `predict` use."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import iadgpu
from iadgpu.cli._geography import find_projection, project_coordinates
from tests.cli.runner import parse_summary, run_cli

INDICES = np.arange(40)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    """Return the summary's lines by heading."""
    return parse_summary(run_cli(*command.split()))


def write_csv(name="in.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


def test_train_uses_the_columns_after_the_coordinates():
    write_csv(
        easting=INDICES % 7,
        northing=INDICES % 5,
        ph=INDICES % 2 + 5.5,
        year=INDICES + 1980,
        crop=INDICES % 2,
    )
    lines = run_command("train in.csv -m cart --target crop -o m.npz")
    assert lines["Columns"].startswith("easting, northing, ph, year (")


def test_excluding_the_coordinates_selects_the_other_columns():
    write_csv(x=INDICES % 7, y=INDICES % 5, a=INDICES % 3, b=INDICES % 4)
    assert run_command("cluster in.csv -k 2 --exclude x,y")["Columns"].startswith("a, b (")


@pytest.mark.parametrize(
    "classes",
    [
        ["mSv", "MSv"],
        ["Polish", "polish"],
        ["1", "2", "3", "none"],
        [2**60, 2**60 + 1],
        ["07", "7"],
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_classes_are_literal(classes, suffix):
    frame = pd.DataFrame({"a": INDICES % len(classes), "target": np.resize(classes, 40)})
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(f"in{suffix}", index=False)
    run_command(f"train in{suffix} -m cart --target target -o m.npz")
    assert set(iadgpu.load("m.npz").classes_.tolist()) == set(classes)
    assert run_command(f"predict m.npz in{suffix} -o o.csv")["Score"].startswith("accuracy 100.00%")
    actual = pd.read_csv("o.csv", dtype=str)
    assert actual["Prediction"].tolist() == actual["target"].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_long_integer_categories_stay_distinct(suffix):
    expected = INDICES % 2
    frame = pd.DataFrame({"kind": 2**60 + expected, "y": expected})
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(f"in{suffix}", index=False)
    run_command(f"train in{suffix} -m cart --target y --categorical kind -o m.npz")
    run_command(f"predict m.npz in{suffix} -o o.csv")
    assert pd.read_csv("o.csv")["Prediction"].tolist() == expected.tolist()
    for options in "-m kmeans", "-m kmedoids --metric gower":
        run_command(f"cluster in{suffix} -k 2 --columns kind --categorical kind {options} -o o.csv")
        actual = pd.read_csv("o.csv")
        assert adjusted_rand_score(expected, actual["ClusterID"]) == 1
        assert actual["kind"].tolist() == frame["kind"].tolist()


def test_predict_reads_columns_as_the_model_has_them():
    write_csv(kind=INDICES % 2, time=900 + INDICES % 4 // 2 * 300, target=INDICES % 4)
    run_command("train in.csv -m cart --target target --categorical kind -o m.npz")
    Path("new.csv").write_text("kind,time\n1.0,0900\n0.0,1200\n")
    assert "Unseen" not in run_command("predict m.npz new.csv -o o.csv")
    assert pd.read_csv("o.csv")["Prediction"].tolist() == [1, 2]


def test_degrees_and_metres_are_clustered_on_the_ground():
    write_csv(lat=50 + INDICES % 2 / 100, lon=8 + INDICES % 3 / 1e5, z=INDICES % 5 * 10)
    run_command("train in.csv -m kmeans -k 2 -o m.npz")
    for command in "cluster in.csv -k 2 -o o.csv", "predict m.npz in.csv -o o.csv":
        run_command(command)
        assert adjusted_rand_score(INDICES % 2, pd.read_csv("o.csv")["ClusterID"]) == 1


def test_projected_distances_are_metres():
    table = {
        "z": np.array([0, 0, 0, 7.0]),
        "lon": np.array([0, 0, 0.01, 0]),
        "lat": np.array([0, 0.01, 0, 0]),
    }
    points = project_coordinates(pd.DataFrame(table), find_projection(table, None)).to_numpy()
    # A degree at the equator is 110,574 m of latitude and 111,319 m of longitude.
    assert_allclose(np.linalg.norm(points[1:] - points[0], axis=1), [1105.74, 1113.19, 7], 1e-5)


@pytest.mark.parametrize("factor", [1, np.pi / 180])
def test_haversine_takes_columns_by_name(factor):
    # At 80° north, 10° of longitude are 0.03 radians and 5° of latitude are 0.09.
    write_csv(longitude=INDICES % 2 * 10 * factor, latitude=(80 - INDICES // 20 * 5) * factor)
    run_command("cluster in.csv -m dbscan --eps 0.06 --metric haversine -o o.csv")
    assert adjusted_rand_score(INDICES // 20, pd.read_csv("o.csv")["ClusterID"]) == 1


def test_line_options_take_ranges():
    Path("in.csv").write_text("a,b\nkg,m\n-,x\n1,2\n3,5\n4,4\n")
    assert run_command("cluster in.csv -k 2 --skip-lines 2-3")["Rows"] == "3"
