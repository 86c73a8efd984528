"""An `Analysis` as one HTML page, which loads nothing and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import iadgpu
from iadgpu import plot
from iadgpu._record import format_value
from iadgpu._report.analysis import Analysis
from iadgpu._report.profiles import build_profile, describe_segment
from iadgpu.plot._style import get_label_colors
from iadgpu.tree import tree_rules

_MAX_DRAWN_LEAVES = 20


def render_page(
    analysis: Analysis, title: str, summary: dict[str, str], outliers: dict[str, str]
) -> str:
    """Return the page. The template escapes every value, so names from the file stay text.

    `summary` has the lines on the input and its preparation, and `outliers` the out-of-bounds
    values of each excluded record.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("iadgpu._report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "number": _format_number,
        "pvalue": _format_pvalue,
        "percent": _format_percent,
        "fixed": "{:.2f}".format,
    }
    sizes, profile = np.bincount(analysis.labels), build_profile(analysis)
    informative_profile = [row for row in profile if analysis.plan.weights[row.column]]
    tree_columns = analysis.table[analysis.tree.feature_names_in_]
    return environment.get_template("page.html").render(
        title=title,
        version=iadgpu.__version__,
        summary=summary,
        outliers=outliers,
        analysis=analysis,
        sizes=sizes,
        colors=[to_hex(color) for color in get_label_colors(np.arange(len(sizes)))],
        columns=[_describe_column(name, column) for name, column in analysis.table.items()],
        profile=profile,
        traits=[describe_segment(informative_profile, label) for label in range(len(sizes))],
        rules=tree_rules(analysis.tree),
        rule_accuracy=analysis.tree.score(tree_columns, analysis.labels),
        figures=_render_figures(analysis),
        zip=zip,
    )


def _format_number(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return "–" if value != value else format_value(value).replace("inf", "∞")


def _format_pvalue(pvalue: float) -> str:
    return "< 0.001" if pvalue < 0.001 else f"{pvalue:.3f}"


def _format_percent(fraction: float) -> str:
    """Round to whole percentages, but show 0% and 100% only if they are exact."""
    if 0 < fraction <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def _describe_column(name: str, column: Any) -> dict[str, Any]:
    row = {"name": name, "missing_count": int(column.isna().sum())}
    if column.dtype.kind in "iuf":
        statistics = column.astype(float).agg(["mean", "std", "min", "median", "max"])
        return row | {"statistics": statistics.tolist()}
    fractions = column.value_counts(normalize=True)
    return row | {"category_count": len(fractions), "commonest": list(fractions.iloc[:3].items())}


def _draw_choice_of_k(analysis: Analysis, ax: Any) -> None:
    choice, k = analysis.plan.choice, analysis.plan.recommended_k
    ax.plot(choice.k, choice.silhouette, "o-", ms=4)
    ax.axvline(k, color="0.3", linestyle=":", label=f"recommended: {k}")
    ax.set(xscale="log", xlabel="number of segments", ylabel="mean silhouette width")
    ticks = [tick for tick in (2, 3, 4, 5, 7, 10, 20, 30, 50, 100, 200) if tick <= choice.k[-1]]
    ax.set_xticks(ticks, list(map(str, ticks)))
    ax.minorticks_off()
    ax.legend(frameon=False)


def _render_figures(analysis: Analysis) -> dict[str, str]:
    """Return each figure as a PNG data URL."""
    plan = analysis.plan
    suffix = " (scaled)" if plan.encoder.scale else ""
    names = [f"{name}{suffix}" for name, weight in plan.weights.items() if weight]
    feature_names = names if len(names) == analysis.matrix.shape[1] else None
    sample_labels = analysis.labels[analysis.sample_indices]
    draw_functions: dict[str, Callable[[Any], Any]] = {
        "clusters": lambda ax: plot.clusters(
            analysis.matrix, analysis.labels, feature_names=feature_names, ax=ax
        ),
        "dendrogram": lambda ax: plot.dendrogram(analysis.hierarchy, ax=ax),
        "choice": lambda ax: _draw_choice_of_k(analysis, ax),
        "silhouette": lambda ax: plot.silhouette(analysis.silhouettes, sample_labels, ax=ax),
        "tree": lambda ax: plot.tree(analysis.tree, max_leaves=_MAX_DRAWN_LEAVES, ax=ax),
    }
    if analysis.factors:
        draw_functions["scree"] = lambda ax: plot.scree(analysis.factors, ax=ax)
    leaf_count = min(analysis.tree.get_n_leaves(), _MAX_DRAWN_LEAVES)
    heights, figures = {"tree": 0.3 + 0.5 * leaf_count, "clusters": 5}, {}
    for name, draw in draw_functions.items():
        figure = Figure(figsize=(9, heights.get(name, 3.4)), layout="constrained")
        draw(figure.add_subplot())
        with warnings.catch_warnings(), io.BytesIO() as stream:
            warnings.filterwarnings("ignore", "Glyph")  # The tables show every name in full.
            figure.savefig(stream, format="png", dpi=130, metadata={"Software": None})
            figures[name] = "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
    return figures
