"""The pictures are checked by reading their pixels."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

from iadgpu import plot, quality
from iadgpu.cluster import HDBSCAN, AgglomerativeClustering, linkage
from iadgpu.plot._style import NOISE, get_label_colors
from iadgpu.preprocessing import PrincipalFactors
from iadgpu.svm import SVC
from iadgpu.tree import CARTClassifier


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3)).add_subplot()


def get_pixel_color(ax, x, y):
    (image,) = ax.images
    left, right, bottom, top = image.get_extent()
    pixels = image.get_array()
    row = int((y - bottom) / (top - bottom) * pixels.shape[0])
    return np.asarray(pixels[row, int((x - left) / (right - left) * pixels.shape[1])])


def test_survey_points_are_drawn_at_their_coordinates(backend, ax):
    X = np.array([[0, 0], [0.01, 0.03], [0.05, 0.01]]) + np.array([5e5, 6.2e6])
    labels = np.array([0, 70000, -1])
    drawn = plot.clusters(
        backend.to_device(X), backend.to_device(labels), centers=backend.to_device(X[:2]), ax=ax
    )

    assert drawn is ax
    assert_allclose([get_pixel_color(ax, *point)[:3] for point in X], get_label_colors(labels))
    assert get_pixel_color(ax, *X.mean(axis=0))[3] == 0
    assert_array_equal(ax.collections[0].get_offsets(), X[:2])
    assert ax.get_title() == "3 points in 2 clusters"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["noise", "0", "70000"]
    ax.figure.draw_without_rendering()
    assert all(text.get_text().startswith(("619", "620")) for text in ax.get_yticklabels())


def test_only_noise_is_grey_and_colours_do_not_repeat():
    colors = get_label_colors(np.arange(-1, 50_000))
    assert_array_equal(colors[0], NOISE)
    assert np.ptp(colors[1:], axis=1).min() > 0.2
    assert len(np.unique(colors, axis=0)) == len(colors)


def test_noise_never_hides_a_cluster_and_outliers_are_drawn(ax):
    X = np.r_[np.zeros((100_000, 2)), [[1, 1]]]
    labels = np.r_[0, np.full(99_999, -1), 1]
    plot.clusters(X, labels, ax=ax)
    assert_allclose(
        [get_pixel_color(ax, 0, 0)[:3], get_pixel_color(ax, 1, 1)[:3]],
        get_label_colors(np.arange(2)),
    )


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_nearer_point_hides_the_farther(ax, order):
    X = np.array([[0, 0, 0], plot._views.make_oblique_view(np.zeros(3)).basis[2], [1, 0, 0]])
    assert X[1, 2] > 0
    plot.clusters(X[[*order, 2]], np.array([*order, 2]), ax=ax)
    brightness = get_pixel_color(ax, *plot._views.make_oblique_view(X.min(axis=0))(X[:1])[:2, 0])[
        :3
    ]
    brightness = brightness / get_label_colors(np.array([1]))[0]
    assert_allclose(brightness, brightness[0])


@pytest.mark.parametrize("d", [1, 4, 300])
def test_separate_groups_are_drawn_apart(ax, rng, d):
    labels = np.arange(400) % 2
    X = rng.normal(size=(400, d))
    X[:, -1] += 100 * labels
    plot.clusters(X, labels, ax=ax)
    pixels = np.asarray(ax.images[0].get_array())[..., :3]
    left, right = sorted(
        np.flatnonzero((pixels == color).all(axis=2).any(axis=0)).tolist()
        for color in get_label_colors(np.arange(2))
    )
    assert left[-1] + pixels.shape[1] / 2 < right[0]


def test_many_clusters_make_one_image_and_no_legend(ax, rng):
    X = rng.random((200_000, 3), "f4")
    plot.clusters(X, np.arange(len(X)) % 30_000, centers=X[:30_000], ax=ax)
    assert (len(ax.images), len(ax.collections), ax.get_legend()) == (1, 1, None)
    assert ax.get_title() == "200,000 points in 30,000 clusters"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("d", [1, 2, 3, 5])
@pytest.mark.parametrize("n", [1, 4])
@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_equal_points_are_still_drawn(ax, n, d, dtype):
    plot.clusters(np.full((n, d), 250, dtype), np.zeros(n, "u1"), ax=ax)
    ax.figure.draw_without_rendering()
    assert ax.images[0].get_array()[..., 3].any()


def test_axes_are_made_when_none_are_given():
    pyplot.switch_backend("agg")
    ax = plot.clusters([1.0, 2.0, 9.0], [0, 0, 1], feature_names=["height"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("height", "row")
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": np.zeros((0, 2))}, "X must be"),
        ({"X": np.full((3, 2), np.nan)}, "NaN"),
        ({"labels": [0, 1]}, "labels must be 3 integers"),
        ({"labels": [0.5, 1, 2]}, "labels must be 3 integers"),
        ({"centers": np.eye(3)}, "centers must have 2 columns"),
        ({"feature_names": ["x"]}, "feature_names"),
    ],
)
def test_bad_input(ax, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        plot.clusters(**{"X": np.eye(3, 2), "labels": [0, 1, 2]} | arguments, ax=ax)


def test_radius_sweep(ax):
    sweep = SimpleNamespace(
        radii=np.array([0.1, 1, 2, 30]),
        n_clusters=np.array([90, 3, 3, 1]),
        agreement=np.array([np.nan, 0.1, 1, 0]),
        best_radius=1.5,
    )
    assert plot.radius_sweep(sweep, ax=ax) is ax
    counts, best = ax.lines
    assert_array_equal(counts.get_data(), [sweep.radii, sweep.n_clusters])
    assert_array_equal(best.get_xdata(), 1.5)
    assert_array_equal(ax.figure.axes[1].lines[0].get_data(), [[1, 2, 30], [0.1, 1, 0]])
    assert ax.get_xscale() == "log"


def create_axes():
    return Figure().add_subplot()


def test_a_dendrogram_equals_scipy_and_truncates(backend, rng):
    Z = linkage(rng.normal(size=(30, 2)), "average")
    for max_leaves in (40, 6):
        ax = plot.dendrogram(backend.to_device(Z), 3, max_leaves=max_leaves, ax=create_axes())
        expected = hierarchy.dendrogram(Z, max_leaves, "lastp", no_plot=True)
        assert [tick.get_text() for tick in ax.get_xticklabels()] == expected["ivl"]
        heights = sorted(link[:, 1].tolist() for link in ax.collections[0].get_segments())
        assert heights == sorted(expected["dcoord"])
    assert len({tuple(color) for color in ax.collections[0].get_colors()[-2:]}) == 1


def test_deep_hierarchy_is_drawn():
    model = AgglomerativeClustering(linkage="single").fit((np.arange(3000.0) ** 2)[:, None])
    ax = plot.dendrogram(model, max_leaves=3000, labels=["$\\x$"] * 3000, ax=create_axes())
    assert len(ax.collections[0].get_segments()) == 2999


def test_silhouette_bar_count_is_bounded(backend, rng):
    X, labels = rng.normal(size=(60, 2)), np.arange(60) % 4 - 1
    ax = plot.silhouette(backend.to_device(X), backend.to_device(labels), ax=create_axes())
    widths = [path.vertices[1, 0] for path in ax.collections[0].get_paths()]
    assert np.allclose(widths[:15], np.sort(quality.silhouette_samples(X, labels)[1::4])[::-1])
    ax = plot.silhouette(rng.random(300_000), np.arange(300_000) % 999, ax=create_axes())
    assert len(ax.collections[0].get_paths()) == 2000


def test_scree_and_choice_of_k(rng):
    X = rng.normal(size=(80, 4)) + np.arange(80)[:, None] % 2 * 9
    ax = plot.scree(PrincipalFactors().fit(X), ax=create_axes())
    assert np.allclose(ax.lines[0].get_ydata(), np.linalg.eigvalsh(np.corrcoef(X.T))[::-1])
    ax = plot.choose_k(choice := quality.choose_k(X, 4, random_state=0), ax=create_axes())
    assert np.array_equal(ax.lines[0].get_ydata(), choice.silhouette)
    assert ax.lines[-1].get_label() == "recommended: 2"


def test_a_tree_shows_its_heaviest_nodes(rng):
    model = CARTClassifier().fit(rng.random((200, 2)), rng.choice(["$\\a", "b$"], 200))
    ax = plot.tree(model, max_leaves=5, feature_names=["$\\p$", "q"], ax=create_axes())
    texts = [text.get_text() for text in ax.texts]
    assert sum("(" in text for text in texts) == 5
    assert any(text.endswith("...") for text in texts)
    ax.figure.savefig(io.BytesIO())


def test_a_decision_boundary_shades_what_is_predicted(backend, rng):
    X = rng.uniform(-1, 1, (80, 2))
    model = SVC(kernel="linear", C=100).fit(X, y := np.where(X[:, 1] > 0, "up", "down"))
    ax = plot.decision_boundary(model, backend.to_device(X), y, resolution=20, ax=create_axes())
    shades = ax.images[-1].get_array()
    assert len(np.unique(shades[:8].reshape(-1, 3), axis=0)) == 1
    assert (shades[0] != shades[-1]).any()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["down", "up"]


def test_condensed_tree_has_a_bar_per_cluster_as_wide_as_its_rows(ax, rng):
    sizes = [100, 60, 30]
    X = np.repeat([0, 10, 100], sizes)[:, None] + rng.random((190, 2))
    plot.condensed_tree(model := HDBSCAN(30, min_samples=5).fit(X), ax=ax)
    bars = [bar for bar in ax.collections if isinstance(bar, PolyCollection)]
    widths = {
        np.ptp(bar.get_paths()[0].vertices[:, 0]).round(): bar.get_facecolor() for bar in bars
    }
    assert_allclose([widths[size][0, :3] for size in sizes], get_label_colors(np.arange(3)))
    assert_allclose([widths[size][0, :3] for size in (190, 160)], [NOISE, NOISE])
    plot.condensed_tree(model, max_clusters=2, ax=(ax := Figure().add_subplot()))
    assert sum(isinstance(bar, PolyCollection) for bar in ax.collections) == 2
    for degenerate in np.zeros((9, 2)), X[:9]:
        plot.condensed_tree(HDBSCAN(allow_single_cluster=True).fit(degenerate), ax=ax)
