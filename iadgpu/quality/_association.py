"""Association between clusters and the columns of a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, take_rows, to_host
from iadgpu._ops.validation import compute_column_ranges
from iadgpu._record import Record
from iadgpu._table import read_table
from iadgpu.quality._agreement import count_overlaps
from iadgpu.quality._moments import anova
from iadgpu.quality._partition import LabelPartition, check_labels


@dataclass(frozen=True, repr=False, eq=False)
class CrossTable(Record):
    """The number of rows of each cluster in each category."""

    _non_column_fields = ("categories",)
    cluster: np.ndarray
    categories: list[Any]
    counts: np.ndarray  # (clusters, categories)

    def columns(self) -> dict[str, Any]:
        return super().columns() | {
            f"= {c}": n for c, n in zip(self.categories, self.counts.T, strict=True)
        }


@dataclass(frozen=True, repr=False, eq=False)
class Association(Record):
    """The result of `association`, with a row for each column.

    Attributes
    ----------
    column : str array
    test : str array
        "F" or "chi2".
    statistic, pvalue : float64 arrays
    df : int array
        The degrees of freedom; for F, those between clusters.
    effect : float64 array
        η² or Cramér's V, from 0 to 1.
    n : int array
        The number of rows with a cluster and a value.
    tables : dict
        The cross-table of each categorical column, with `cluster`, `categories` and `counts`.

    Examples
    --------
    >>> from iadgpu.quality import association
    >>> result = association([0, 0, 1, 1], [[0, "a"], [2, "a"], [10, "b"], [14, "b"]])
    >>> result.tables["x1"].counts.tolist()
    [[2, 0], [0, 2]]
    """

    _non_column_fields = ("tables",)
    column: np.ndarray
    test: np.ndarray
    statistic: np.ndarray
    df: np.ndarray
    pvalue: np.ndarray
    effect: np.ndarray
    n: np.ndarray
    tables: dict[str, CrossTable]


def association(labels: Any, table: Any, *, categorical_features: Any = None) -> Association:
    """Test each column against the clusters: numbers by ANOVA, and categories by χ².

    Missing values are excluded column by column. A column that is then constant, or confined to
    one cluster, has a statistic of 0 and p = 1. χ² has no continuity correction.

    Parameters
    ----------
    labels : array of shape (n,)
        Of any type. A negative integer marks noise, whose rows are excluded.
    table : array or DataFrame of shape (n, d)
    categorical_features : names, indices or a mask, optional
        Numeric columns that hold categories.

    Returns
    -------
    Association

    Examples
    --------
    >>> from iadgpu.quality import association
    >>> result = association([0, 0, 1, 1], [[0, "a"], [2, "a"], [10, "b"], [14, "b"]])
    >>> result.test.tolist(), result.effect.round(2).tolist()
    (['F', 'chi2'], [0.92, 1.0])
    """
    with ArrayContext(table) as context:
        X, schema = read_table(context, table, categorical_features)
        partition, rows, tables = check_labels(labels, X.shape[0], min_clusters=2), [], {}
        is_numeric = np.array([categories is None for categories in schema.categories])
        # Columns without missing values have the same rows, and are tested together.
        complete = np.flatnonzero(is_numeric & np.isfinite(compute_column_ranges(X).high)).tolist()
        tests = (
            dict(zip(complete, _test_numeric_columns(context, X, complete, partition), strict=True))
            if complete
            else {}
        )
        for index, (name, categories) in enumerate(
            zip(schema.names, schema.categories, strict=True)
        ):
            if categories is None:
                rows.append(
                    (
                        name,
                        "F",
                        *(
                            tests.get(index)
                            or _test_numeric_columns(context, X, [index], partition)[0]
                        ),
                    )
                )
            else:
                category_partition = check_labels(
                    np.nan_to_num(to_host(X[:, index]), nan=-1).astype(np.int64), min_clusters=0
                )
                counts = count_overlaps(partition, category_partition).toarray().astype(np.int64)
                tables[name] = CrossTable(
                    partition.names, [categories[c] for c in category_partition.names], counts
                )
                rows.append((name, "chi2", *_test_contingency_table(counts)))
    name, test, statistic, df, p, effect, n = map(np.array, zip(*rows, strict=True))  # type: ignore[assignment]
    return Association(name, test, statistic, df, p, effect, n, tables)  # type: ignore[arg-type]


def _test_numeric_columns(
    context: ArrayContext, X: Array, columns: list[int], partition: LabelPartition
) -> list[tuple]:
    """Return (F, df, p, η², n) of each of `columns`, which must be missing in the same rows."""
    X = X if len(columns) == X.shape[1] else context.xp.take(X, context.to_device(columns), axis=1)
    codes = np.where(to_host(context.xp.isnan(X[:, 0])), -1, partition.codes)
    sizes = np.bincount(codes + 1)[1:]
    if np.count_nonzero(sizes) < 2:
        return [(0.0, 0, 1.0, 0.0, sizes.sum())] * len(columns)
    rows = np.flatnonzero(codes >= 0)
    result = anova(
        X if len(rows) == len(codes) else take_rows(X, context.to_device(rows)), codes[rows]
    )
    tests = zip(result.statistic, result.pvalue, result.eta_squared, strict=True)
    return [(F, result.df_between, p, eta, len(rows)) for F, p, eta in tests]


def _test_contingency_table(counts: np.ndarray) -> tuple[Any, ...]:
    """Return (χ², df, p, Cramér's V, n) of `counts`, without its empty rows and columns."""
    counts, n = counts[counts.any(axis=1)][:, counts.any(axis=0)], int(counts.sum())
    if min(counts.shape) < 2:
        return 0.0, 0, 1.0, 0.0, n
    expected = np.outer(counts.sum(axis=1) / n, counts.sum(axis=0))
    chi2, df = ((counts - expected) ** 2 / expected).sum(), np.prod(np.subtract(counts.shape, 1))
    return chi2, df, chdtrc(df, chi2), np.sqrt(chi2 / n / (min(counts.shape) - 1)), n
