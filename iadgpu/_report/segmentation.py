"""The automatic preparation of a table for k-means: outliers, scaling, column weights and k."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import homogeneity_score

from iadgpu import quality
from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import to_host
from iadgpu._report.relevance import SIGNIFICANCE, find_associated_pairs
from iadgpu._report.structure import assess_structure, is_unimodal
from iadgpu._table import read_table
from iadgpu.cluster import RobustClusterer, TwoStep
from iadgpu.cluster._outliers import compute_column_bounds, flag_outlier_rows
from iadgpu.preprocessing import TableEncoder
from iadgpu.quality._candidate_fits import make_kmeans_fitter

MIN_ROWS = 10
SAMPLE_SIZE = 2000  # Rows for the steps that compare all pairs, or that fit dozens of times.
_MAX_SEARCH_ROWS = 20_000
_MIN_CATEGORY_GROUP = 3
_NOISE_SIGNIFICANCE, _MIN_NOISE_FRACTION = 0.01, 0.2
_MAX_TAIL_FRACTION, _TAIL_IQR_COUNT = 0.005, 3  # Beyond 4 deviations of a normal column.
_INDICATOR_DEVIATION = 0.5**0.5  # Of the two indicators of a balanced category, together.


class SegmentationPlan(NamedTuple):
    """How a table is to be clustered."""

    encoder: TableEncoder  # fitted to the inliers
    weights: dict[str, float]  # of every column; 0 if it is uninformative
    search_matrix: np.ndarray  # the encoded inliers on which k was chosen
    choice: quality.ChoiceOfK
    recommended_k: int
    is_k_from_twostep: bool

    def make_model(self, k: int, seed: int) -> RobustClusterer:
        """Return the unfitted k-means model of the table with `k` clusters."""
        estimator = make_kmeans_fitter(self.search_matrix, k, seed)(k)[0]
        return RobustClusterer(estimator, transformer=self.encoder)


def find_inlier_indices(table: Any) -> np.ndarray:
    """Return the indices of the rows that `RobustClusterer` would fit."""
    with ArrayContext(table) as context:
        rows, schema = read_table(context, table)
        is_outlier = flag_outlier_rows(rows, compute_column_bounds(rows, schema.categories))
        return np.flatnonzero(~to_host(is_outlier))


def draw_indices(row_count: int, sample_size: int, seed: int) -> np.ndarray:
    """Return at most `sample_size` random row indices, in increasing order."""
    return np.sort(np.random.default_rng(seed).permutation(row_count)[:sample_size])


def plan_segmentation(table: Any, scale: str | None, seed: int) -> SegmentationPlan:
    """Choose the column weights and the number of clusters of a DataFrame.

    If the numeric columns have cluster structure, they bound k, and a categorical column is
    weighted by how much of it their partition explains. Otherwise, or if more categorical columns
    are associated with each other than there are numeric ones, the associated columns are used
    and TwoStep decides k. A numeric column with two values counts as categorical.
    """
    inliers = table.iloc[find_inlier_indices(table)]
    search_rows = inliers.iloc[draw_indices(len(inliers), _MAX_SEARCH_ROWS, seed)]
    sampled = draw_indices(len(search_rows), SAMPLE_SIZE, seed)
    has_numbers = np.array([dtype.kind in "iuf" for dtype in table.dtypes])
    is_numeric = has_numbers & (inliers.nunique().to_numpy() > 2)
    sample = search_rows.iloc[sampled]
    is_associated = find_associated_pairs(sample)
    is_noise = _flag_noise_columns(sample, is_numeric, is_associated, scale, seed)

    def make_plan(weights: np.ndarray, choice: Any, k: int | None = None) -> SegmentationPlan:
        weights = np.where(is_noise, 0.0, weights)
        encoder = TableEncoder(scale, weights=weights).fit(inliers)
        matrix = encoder.transform(search_rows)
        # Categories may merge the numeric clusters, but must not split them.
        if choice is None or (weights[~is_numeric].any() and choice.best_k > 2):
            k_max = choice.best_k if choice else 10
            joint = quality.choose_k(matrix, k_max, sample_size=SAMPLE_SIZE, random_state=seed)
            choice = choice if choice and choice.best_k == joint.best_k else joint
        named_weights = dict(zip(table, weights.tolist(), strict=True))
        return SegmentationPlan(encoder, named_weights, matrix, choice, k or choice.best_k, bool(k))

    # Beside categories, a z-score is given the variance of a category's indicators.
    unit_weights = np.where(has_numbers, _INDICATOR_DEVIATION, 1.0)
    choice, has_numeric_structure = None, False

    def choose_numeric_k(is_used: np.ndarray, is_tested: bool) -> tuple[quality.ChoiceOfK, bool]:
        encoder = TableEncoder(scale).fit(inliers.loc[:, is_used])
        numbers = encoder.transform(search_rows.loc[:, is_used])
        choice = quality.choose_k(numbers, sample_size=SAMPLE_SIZE, random_state=seed)
        if not is_tested:
            return choice, False
        test = assess_structure(numbers[sampled], [0] * numbers.shape[1], choice.best_k, seed)
        return choice, test.is_significant

    if (is_numeric & ~is_noise).any():
        is_tested = bool(is_noise.any()) or not is_numeric.all()
        choice, has_numeric_structure = choose_numeric_k(is_numeric & ~is_noise, is_tested)
    if is_noise.any():  # A column is noise only if there are segments that do not differ in it.
        is_restored = is_noise.copy()
        if choice and (has_numeric_structure or is_associated[is_numeric][:, ~is_numeric].any()):
            tests = quality.association(choice.labels[sampled], sample.loc[:, is_noise])
            is_restored[is_noise] = tests.pvalue < _NOISE_SIGNIFICANCE
        if is_restored.any():
            is_noise &= ~is_restored
            choice, has_numeric_structure = choose_numeric_k(is_numeric & ~is_noise, True)
    if is_numeric.all():
        return make_plan(np.ones(len(is_numeric)), choice)

    is_grouped = ~is_numeric & is_associated[:, ~is_numeric].any(axis=1)
    group_size = _count_unnested_columns(sample.loc[:, is_grouped]) if has_numeric_structure else 0
    is_informative = (is_associated & ~np.outer(is_numeric, is_numeric)).any(axis=1)
    is_outnumbered = group_size >= max(_MIN_CATEGORY_GROUP, is_numeric.sum() + 1)
    if choice and ((has_numeric_structure and not is_outnumbered) or not is_informative.any()):
        weights = np.ones(len(is_numeric))
        explained = _measure_explained_fractions(sample.loc[:, ~is_numeric], choice.labels[sampled])
        weights[~is_numeric] = np.sqrt(explained) * unit_weights[~is_numeric]
        return make_plan(weights, choice)

    is_informative |= not is_informative.any()
    # With categories, the silhouette rises until each combination of them is a cluster.
    k = TwoStep(random_state=seed).fit(sample.loc[:, is_informative]).n_clusters_
    return make_plan(is_informative * unit_weights, None, max(k, 2))


def _flag_noise_columns(
    sample: Any, is_numeric: np.ndarray, is_associated: np.ndarray, scale: str | None, seed: int
) -> np.ndarray:
    """Return the mask of the unimodal numeric columns that are associated with no other column.

    k-means would cut every segment along such a column. One with a heavy tail after scaling is not
    flagged, since the tail may be a segment that is too small for either test. Nor are a few
    among many numeric columns, which hardly affect the partition.
    """
    is_noise, rng = is_numeric & ~is_associated.any(axis=1), np.random.default_rng(seed)
    for index in np.flatnonzero(is_noise):
        values = sample.iloc[:, index].dropna().to_numpy(float)
        if len(levels := np.unique(values)) < 2:
            continue
        scaled = TableEncoder(scale).fit_transform(values[:, None])
        lower, median, upper = np.quantile(scaled, [0.25, 0.5, 0.75])
        tail_fraction = np.mean(np.abs(scaled - median) > _TAIL_IQR_COUNT * (upper - lower))
        # Without dithering, each value of a rounded column would be a mode.
        dithered = values + np.median(np.diff(levels)) * rng.random(len(values))
        is_noise[index] = tail_fraction <= _MAX_TAIL_FRACTION and is_unimodal(dithered)
    return is_noise & (is_noise.sum() >= _MIN_NOISE_FRACTION * is_numeric.sum())


def _count_unnested_columns(categories: Any) -> int:
    """Count the columns, except those that another determines, as a city does its region."""
    codes = [column.factorize(use_na_sentinel=False)[0] for _, column in categories.items()]
    kept: list[np.ndarray] = []
    for coarse in sorted(codes, key=np.max, reverse=True):
        pair_counts = (len(np.unique(fine * len(coarse) + coarse)) for fine in kept)
        if all(count > fine.max() + 1 for count, fine in zip(pair_counts, kept, strict=True)):
            kept.append(coarse)
    return len(kept)


def _measure_explained_fractions(categories: Any, labels: np.ndarray) -> np.ndarray:
    """Return the fraction of each column's entropy that `labels` explain; 0 if not significant."""
    if len(np.unique(labels[labels >= 0])) < 2:
        return np.zeros(categories.shape[1])
    tests = quality.association(labels, categories, categorical_features=range(categories.shape[1]))
    fractions = [homogeneity_score(x.factorize()[0], labels) for _, x in categories.items()]
    return np.where(tests.pvalue < SIGNIFICANCE, fractions, 0.0)
