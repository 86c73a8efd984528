"""Which columns of a table are associated with each other, by χ² tests of all pairs."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

SIGNIFICANCE = 0.001
_MIN_CRAMERS_V = 0.2
_MAX_LEVELS, _MIN_LEVEL_COUNT = 16, 5


def find_associated_pairs(table: Any) -> np.ndarray:
    """Return the symmetric mask (d, d) of the associated pairs of columns of a DataFrame.

    A pair needs a Cramér's V of 0.2, and p < 0.001 after Bonferroni's correction for a column's
    tests. Numbers are binned at their quartiles.
    """
    import pandas

    indicators = []
    for _, column in table.items():
        if column.dtype.kind in "iuf" and column.nunique() > _MAX_LEVELS:
            column = pandas.qcut(column, 4, labels=False, duplicates="drop")
        codes = pandas.factorize(column, use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        block = codes[:, None] == common[counts[common] >= _MIN_LEVEL_COUNT]
        block = np.c_[block, ~block.any(axis=1)]  # The rare levels are pooled.
        indicators.append(block[:, block.any(axis=0)])
    level_counts = np.array([block.shape[1] for block in indicators])
    starts, normalized = np.cumsum(level_counts) - level_counts, np.hstack(indicators, dtype=float)
    normalized /= np.sqrt(normalized.sum(axis=0))
    # χ² / n = Σ observed² / (row total · column total) − 1
    phi_squared = np.array(
        [
            np.add.reduceat(((block.T @ normalized) ** 2).sum(axis=0), starts) - 1
            for block in np.split(normalized, starts[1:], axis=1)
        ]
    )
    df = np.outer(level_counts - 1, level_counts - 1)
    pvalues = chdtrc(np.maximum(df, 1), len(table) * np.maximum(phi_squared, 0))
    max_phi_squared = np.minimum.outer(level_counts, level_counts) - 1
    is_strong = phi_squared >= _MIN_CRAMERS_V**2 * max_phi_squared
    is_associated = (df > 0) & is_strong & (pvalues < SIGNIFICANCE / len(level_counts))
    np.fill_diagonal(is_associated, False)
    return is_associated
