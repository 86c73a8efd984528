"""The command, from its arguments to its files and messages."""

import inspect
import os
import signal
import subprocess
import sys

import laspy
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_array_equal

import iadgpu
from iadgpu._core import cuda
from iadgpu.cli import _app
from iadgpu.cli._commands import cluster
from iadgpu.cli._methods import METHODS
from tests.cli.runner import DEVICES, parse_summary, run_cli

pytestmark = pytest.mark.usefixtures("blobs")


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "find_cuda_problem", lambda: "CuPy finds no GPU; install the driver")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["kmeans", "clump"])
@pytest.mark.parametrize(
    ("name", "radius"),
    [("clouds/lone_star.npz", 2), ("clouds/kitti_000000.npz", 3), ("formats/simple.laz", 400)],
)
def test_real_clouds(shared, name, radius, method, device):
    source = shared(f"data/{name}")
    if method == "kmeans":
        options, model = ["-k", 8], iadgpu.cluster.KMeans(8, random_state=0)
    else:
        options, model = ["--radius", radius], iadgpu.cluster.ClumpSearch(radius)
    output = f"out{source.suffix}"
    lines = parse_summary(
        run_cli("cluster", source, "--method", method, *options, "--device", device, "-o", output)
    )
    if source.suffix == ".npz":
        with np.load(output) as arrays:
            X, labels = arrays["X"], arrays["ClusterID"]
    else:
        X, labels = laspy.read(source).xyz, laspy.read(output)["ClusterID"]
    assert_array_equal(labels, model.fit(X).labels_)
    assert lines["Rows"] == f"{len(X):,}"
    assert lines["Clusters"] == f"{labels.max() + 1:,}"


def test_summary_progress_and_picture(no_gpu):
    arguments = "cluster blobs.npz -m clump --radius 20 --threads 1 -o l.npy --plot p.png"
    result = run_cli(*arguments.split())
    lines = parse_summary(result)
    assert lines.pop("Time").endswith(" s")
    assert lines == {
        "Input": "blobs.npz",
        "Rows": "60",
        "Columns": "X[0], X[1], X[2] (3 of float64)",
        "Device": "CPU, 1 thread (no GPU: CuPy finds no GPU; install the driver)",
        "Method": "clump search, radius 20",
        "Clusters": "3",
        "Largest": "30 (#0), 20 (#1), 10 (#2)",
        "Output": "l.npy (the labels)",
        "Picture": "p.png",
    }
    assert "%|" not in result.stderr  # It is not a terminal.
    assert_array_equal(np.load("l.npy"), np.load("blobs.npz")["y"])
    assert imread("p.png").std() > 0
    assert sorted(os.listdir()) == ["blobs.npz", "l.npy", "p.png"]


def test_quiet_runs_repeat_unless_the_seed_changes():
    for name, seed in [("a.npy", []), ("b.npy", []), ("c.npy", ["--seed", 1])]:
        assert run_cli("cluster", "blobs.npz", "-k", 12, "-q", "-o", name, *seed).output == ""
    assert_array_equal(np.load("a.npy"), np.load("b.npy"))
    assert not np.array_equal(np.load("a.npy"), np.load("c.npy"))


def test_options_reach_the_estimator(blobs):
    options = {"init": "first", "n_init": 1, "max_iter": 2, "tol": 0.0, "metric": "euclidean"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    run_cli(
        "cluster", "blobs.npz", "-k5", *flags, "--metric-param=w=1,900", "--columns=2,0", "-ol.npy"
    )
    model = iadgpu.cluster.KMeans(5, metric_params={"w": [1, 900]}, **options)
    assert_array_equal(np.load("l.npy"), model.fit(blobs[:, [2, 0]]).labels_)


def test_an_automatic_radius_is_reported():
    lines = parse_summary(run_cli("cluster", "blobs.npz", "--method", "clump", "--radius", "auto"))
    assert 2 < float(lines["Method"].split()[-1]) < 71
    assert lines["Clusters"] == "3"


def test_las_fields_as_columns_and_a_rerun(shared):
    source = shared("data/formats/simple.laz")
    run_cli("cluster", source, "-k", 2, "--columns", "classification", "-o", "a.las")
    first = laspy.read("a.las")
    assert len(set(zip(first["ClusterID"], np.array(first.classification), strict=True))) == 2

    assert (
        parse_summary(run_cli("cluster", "a.las", "-k", 5, "-o", "b.laz"))["Columns"][:9]
        == "x, y, z ("
    )
    second = laspy.read("b.laz")
    assert list(second.point_format.extra_dimension_names) == ["ClusterID"]
    assert set(second["ClusterID"]) == set(range(5))


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_the_method_table_matches_the_command_and_the_estimators(method):
    for function in (_app.cluster, getattr(iadgpu.cluster, method.estimator)):
        assert set(method.options) <= set(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.laz", "missing.laz: No such file"),
        (".", "Is a directory"),
        ("empty.ply", "empty.ply: the file is empty"),
        ("cut.npz", "cut.npz: truncated"),
        ("nan.npy", "row 1, column X[0] is NaN"),
        ("two.npz", "--array"),
        ("nan.npy --array a", "--array applies only"),
        ("blobs.npz --columns x,y", "no column 'x'"),
        ("blobs.npz --radius 2", "--radius is for --method clump, not kmeans"),
        ("blobs.npz -m clump --radius 2 -k 3", "rock, chameleon or twostep, not clump"),
        ("blobs.npz -m clump", "--method clump needs --radius"),
        ("blobs.npz -m clump --radius wide", "a number or auto"),
        ("blobs.npz --metric-param p", "NAME=NUMBERS"),
        ("blobs.npz --device cuda", "install the driver"),
        ("blobs.npz -o blobs.npz", "is the input"),
        ("blobs.npz -o ./link.png", "is the input"),
        ("blobs.npz --plot link.png", "is the input"),
        ("blobs.npz -o a.png --plot a.png", "same file"),
        ("blobs.npz -o nowhere/a.npy", "does not exist"),
        ("blobs.npz -o blobs.npz/a.npy", "does not exist"),
        ("blobs.npz -o .", "a directory"),
        (f"blobs.npz -o {'a' * 300}.npy", "too long"),
        ("blobs.npz -o a.doc", "unknown format"),
        ("blobs.npz -o a.las", "would lose"),
        ("blobs.npz -o a.npy --plot nowhere/a.png", "does not exist"),
        ("blobs.npz -o a.npy --plot a.txt", ".png"),
    ],
    ids=lambda text: text[:40],
)
def test_invalid_arguments_give_one_line_before_fitting(
    tmp_path, monkeypatch, no_gpu, arguments, cause
):
    (tmp_path / "empty.ply").touch()
    (tmp_path / "cut.npz").write_bytes((tmp_path / "blobs.npz").read_bytes()[:500])
    (tmp_path / "link.png").hardlink_to("blobs.npz")
    np.save("nan.npy", [[0], [np.nan]])
    np.savez("two.npz", a=np.eye(2), b=np.eye(2))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(cluster, "_fit_and_label", lambda *args: pytest.fail("clustering started"))

    (line,) = run_cli("cluster", *arguments.split(), status=1).output.splitlines()
    assert line.startswith("iadgpu: ")
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-k 61", "n_clusters"),
        ("--init best", "init"),
        ("--metric nearest", "metric"),
        ("--metric-param q=1", "q"),
        ("-m clump --radius=-1", "radius"),
    ],
)
def test_estimator_error_is_one_line(arguments, cause):
    result = run_cli("cluster", "blobs.npz", "-q", "-o", "a.npy", *arguments.split(), status=1)
    (line,) = result.output.splitlines()
    assert cause in line
    assert os.listdir() == ["blobs.npz"]


@pytest.mark.filterwarnings("default")
def test_warning_is_one_line():
    np.save("equal.npy", np.zeros((9, 2)))
    (line,) = run_cli("cluster", "equal.npy", "-k", 3, "-q").output.splitlines()
    assert line.startswith("iadgpu: warning: ")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_leaves_no_file(signal_number):
    code = (
        "import os, signal; from iadgpu.cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"os.fsync = lambda fd: signal.raise_signal({int(signal_number)}); main()"
    )
    result = run_python(code, "cluster", "blobs.npz", "-k3", "-q", "--device=cpu", "-o", "a.npz")
    assert (result.returncode, result.stderr.strip()) == (128 + signal_number, "")
    assert os.listdir() == ["blobs.npz"]


def test_info_and_version():
    assert {"iadgpu", "cpu", "cuda"} <= parse_summary(run_cli("info")).keys()
    assert run_cli("--version").output == f"iadgpu {iadgpu.__version__}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "iadgpu.cli", "cluster", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "--radius" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "sklearn", "matplotlib", "laspy"}


def test_without_the_extra_one_line_says_what_to_install():
    result = run_python("import sys; sys.modules['typer'] = None; import iadgpu.cli as c; c.main()")
    assert result.returncode == 1
    assert result.stderr == "iadgpu: the command needs typer: pip install 'iadgpu[cli]'\n"
