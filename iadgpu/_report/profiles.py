"""Descriptions of segments, in the units of the table."""

from typing import Any, NamedTuple

import numpy as np

from iadgpu._record import format_value
from iadgpu._report.analysis import Analysis

_MIN_EFFECT = 0.5  # In standard deviations, or twice a difference of fractions.
_MAX_LEVELS, _MAX_TRAITS = 5, 5


class ProfileRow(NamedTuple):
    """A numeric column or one category, with an entry of `values` and `effects` per segment."""

    column: str
    level: Any  # None for a numeric column
    statistic: str  # "mean", "median" or "fraction"
    values: np.ndarray
    overall: float
    effects: np.ndarray

    @property
    def marks(self) -> np.ndarray:
        """For each segment, "high", "low" or ""."""
        conditions = [self.effects >= _MIN_EFFECT, self.effects <= -_MIN_EFFECT]
        return np.select(conditions, ["high", "low"], "")


def build_profile(analysis: Analysis) -> list[ProfileRow]:
    """Return a row for each numeric column, and for the most distinctive categories of the rest."""
    rows = []
    for index, (name, column) in enumerate(analysis.table.items()):
        if name not in analysis.column_tests.tables:
            is_skewed = index in analysis.plan.encoder.log_columns_
            statistic, scores = ("median", column.rank()) if is_skewed else ("mean", column)
            differences = scores.groupby(analysis.labels).mean().to_numpy() - scores.mean()
            values = column.groupby(analysis.labels).agg(statistic).to_numpy()
            effects = np.nan_to_num(differences / (scores.std() or 1))
            rows.append(ProfileRow(name, None, statistic, values, column.agg(statistic), effects))
            continue
        cross_table = analysis.column_tests.tables[name]
        categories, counts = cross_table.categories, cross_table.counts
        fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        overall = counts.sum(axis=0) / max(counts.sum(), 1)
        effects = 2 * (fractions - overall) * counts.any(axis=1, keepdims=True)
        max_effects = effects.max(axis=0).round(9)
        level_count = max(_MAX_LEVELS, np.count_nonzero(max_effects >= _MIN_EFFECT))
        rows += [
            ProfileRow(name, categories[j], "fraction", fractions[:, j], overall[j], effects[:, j])
            for j in sorted(np.argsort(-max_effects, kind="stable")[:level_count])
        ]
    return rows


def describe_segment(profile: list[ProfileRow], label: int) -> list[tuple[str, str]]:
    """Return the segment's most distinctive traits, each as a statement and its figures.

    A category is named only if the segment has more of it than the table.
    """
    traits = []
    for row in sorted(profile, key=lambda row: -abs(row.effects[label])):
        mark, value = row.marks[label], row.values[label]
        if row.level is None and mark:
            figures = f"{row.statistic} {format_value(value)}; overall {format_value(row.overall)}"
            traits.append((f"{row.column} is {mark}", figures))
        elif mark == "high":
            statement = f"{row.column} is {'' if value > 0.5 else 'often '}{row.level}"
            traits.append((statement, f"{value:.0%}; overall {row.overall:.0%}"))
    return traits[:_MAX_TRAITS]
