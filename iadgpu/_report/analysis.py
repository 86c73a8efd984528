"""Everything that a report shows, as records and fitted models."""

import warnings
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from iadgpu import cluster, quality
from iadgpu._report.model import MethodOverride, make_segment_model, plan_for_method
from iadgpu._report.segmentation import (
    MIN_ROWS,
    SAMPLE_SIZE,
    SegmentationPlan,
    draw_indices,
)
from iadgpu._report.structure import StructureTest, assess_structure
from iadgpu.preprocessing import PrincipalFactors, TableEncoder
from iadgpu.quality._agreement import compare_labels
from iadgpu.tree import CARTClassifier

_MAX_SEGMENTS, _MAX_PAIRED_SEGMENTS = 200, 10

PairTest = tuple[int, int, quality.Hotelling | None]


class Analysis(NamedTuple):
    """The contents of a report. Segments are numbered from the largest."""

    plan: SegmentationPlan
    model: cluster.RobustClusterer  # with the labels of all rows
    method: str
    requested_k: int | None
    uses_k: bool  # False for a method that determines the number of clusters itself
    table: Any  # the rows that are in a segment, as are those of all the following fields
    labels: np.ndarray
    matrix: np.ndarray  # their informative columns, encoded
    sample_indices: np.ndarray
    silhouettes: np.ndarray  # of the sample
    structure: StructureTest
    factors: PrincipalFactors | None
    hierarchy: cluster.AgglomerativeClustering
    column_tests: quality.Association
    excluded_column_tests: quality.Association | None
    pair_tests: list[PairTest]
    stability: quality.Stability
    comparison: quality.Comparison
    tree: CARTClassifier


def analyze_table(
    table: Any,
    excluded_columns: Any = None,
    *,
    scale: str | None = "auto",
    k: int | None = None,
    method: MethodOverride | None = None,
    seed: int = 0,
) -> Analysis:
    """Segment the DataFrame `table`, and test the DataFrame `excluded_columns` on the result."""
    if len(table) < MIN_ROWS or (distinct_count := len(table.drop_duplicates())) < 2:
        raise ValueError(
            f"a report needs at least {MIN_ROWS} rows, not all equal; there are {len(table)}"
        )
    if k is not None and not 2 <= k <= (max_k := min(distinct_count, _MAX_SEGMENTS)):
        raise ValueError(f"-k must be from 2 to {max_k} for this table, got {k}")
    plan = plan_for_method(table, scale, method, seed)
    informative = [name for name, weight in plan.weights.items() if weight]
    model, model_input = make_segment_model(table, plan, k or plan.recommended_k, method, seed)
    model.fit(model_input)
    title = method.title if method else "k-means"
    if not 2 <= (segment_count := int(model.labels_.max()) + 1) <= _MAX_SEGMENTS:
        raise ValueError(
            f"{title} found {segment_count:,} cluster(s), but a report needs 2 to {_MAX_SEGMENTS}; "
            "change --method or its options"
        )

    assigned = np.flatnonzero(model.labels_ >= 0)
    table, labels = table.iloc[assigned], model.labels_[assigned]
    widths = np.array([len(categories or ()) for categories in plan.encoder.categories_])
    is_informative = np.array(list(plan.weights.values())) > 0
    is_kept = np.repeat(is_informative, np.maximum(widths, 1))
    matrix = plan.encoder.transform(table)[:, is_kept]
    sample_indices = draw_indices(len(table), SAMPLE_SIZE, seed)
    X, sample_labels = matrix[sample_indices], labels[sample_indices]
    sample = table.iloc[sample_indices][informative]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # A trial may draw few distinct rows.
        search_sample = plan.search_matrix[draw_indices(len(plan.search_matrix), SAMPLE_SIZE, seed)]
        structure = assess_structure(
            search_sample[:, is_kept], widths[is_informative].tolist(), plan.recommended_k, seed
        )
        hierarchy = cluster.AgglomerativeClustering(segment_count).fit(X)
        kmeans = cluster.KMeans(segment_count, n_init=10, random_state=seed)
        twostep = cluster.TwoStep(segment_count, random_state=seed)
        partitions = {title: sample_labels, "Ward linkage": hierarchy.labels_}
        partitions.setdefault(
            "TwoStep", twostep.fit_predict(_replace_numbers(sample, X, widths[is_informative]))
        )
        if title == "k-means":
            kmedoids = cluster.KMedoids(segment_count, random_state=seed)
            partitions["k-medoids"] = kmedoids.fit_predict(X)
        else:
            partitions["k-means"] = kmeans.fit_predict(X)
        stability = quality.stability(
            model.estimator if method else kmeans,
            sample if method and method.takes_table else X,
            labels=sample_labels,
            random_state=seed,
        )

    numbers = table.select_dtypes("number")
    imputed = TableEncoder(None).fit_transform(numbers) if numbers.shape[1] else None
    has_factors = imputed is not None and np.count_nonzero(np.ptp(imputed, axis=0)) > 1
    # A rule for very few rows would describe those rows, not their segment.
    min_leaf_size = max(1, min(len(table) // 20, int(np.bincount(labels).min()) // 2))
    tree = CARTClassifier(
        max_leaf_nodes=max(8, 2 * segment_count), min_samples_leaf=min_leaf_size, cp=0.002
    )
    return Analysis(
        plan=plan,
        model=model,
        method=title,
        requested_k=k,
        uses_k=method is None or method.takes_k or method.searches_resolution,
        table=table,
        labels=labels,
        matrix=matrix,
        sample_indices=sample_indices,
        silhouettes=quality.silhouette_samples(X, sample_labels)
        if np.ptp(sample_labels)
        else np.zeros(len(X)),
        structure=structure,
        factors=PrincipalFactors().fit(numbers.fillna(numbers.mean()).fillna(0))
        if has_factors
        else None,
        hierarchy=hierarchy,
        column_tests=quality.association(labels, table),
        excluded_column_tests=None
        if excluded_columns is None
        else quality.association(labels, excluded_columns.iloc[assigned]),
        pair_tests=[] if imputed is None else _test_segment_pairs(imputed, labels),
        stability=stability,
        comparison=compare_labels(partitions),
        tree=tree.fit(table[informative], labels),
    )


def _replace_numbers(table: Any, encoded: np.ndarray, widths: np.ndarray) -> Any:
    """Return `table` with its numeric columns, whose `widths` are 0, taken from `encoded`."""
    result, last_indices = table.copy(), np.cumsum(np.maximum(widths, 1)) - 1
    result[table.columns[widths == 0]] = encoded[:, last_indices[widths == 0]]
    return result


def _test_segment_pairs(X: np.ndarray, labels: np.ndarray) -> list[PairTest]:
    """Return Hotelling's T² of each pair of the largest segments; None if it has too few rows."""
    groups = [X[labels == label] for label in range(min(labels.max() + 1, _MAX_PAIRED_SEGMENTS))]
    return [
        (first, second, quality.hotelling(A, B) if len(A) + len(B) >= X.shape[1] + 3 else None)
        for (first, A), (second, B) in combinations(enumerate(groups), 2)
    ]
