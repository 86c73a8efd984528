"""The cluster count and the stability of clump search across radii."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from iadgpu.plot._style import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def radius_sweep(sweep: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cluster count, and the agreement with the previous radius, against the radius.

    A stable partition appears as a constant count with an agreement near 1.

    Parameters
    ----------
    sweep : result of `iadgpu.cluster.radius_sweep`
    ax : matplotlib Axes, optional
        It gets the count. The agreement has a second scale at the right.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import numpy as np
    >>> from iadgpu import cluster, plot
    >>> X = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([0, 20], 20)[:, None]
    >>> plot.radius_sweep(cluster.radius_sweep(X)).get_xlabel()
    'radius'
    """
    ax = get_axes(ax)
    lines = ax.plot(sweep.radii, sweep.n_clusters, "o-", color="C0", ms=4, label="clusters")
    ax.set_yscale("log")
    if np.min(sweep.radii) > 0 and np.max(sweep.radii) > 10 * np.min(sweep.radii):
        ax.set_xscale("log")
    ax.set_xlabel("radius")
    ax.set_ylabel("clusters", color="C0")

    right = ax.twinx()
    # The first radius has no previous one to agree with.
    lines += right.plot(sweep.radii[1:], sweep.agreement[1:], ".--", color="C1", label="agreement")
    right.set_ylim(np.nanmin(sweep.agreement, initial=0) - 0.03, 1.03)
    right.set_ylabel("agreement with the previous radius (adjusted Rand)", color="C1")
    best = f"best radius {sweep.best_radius:.4g}"
    lines.append(ax.axvline(sweep.best_radius, color="0.3", linestyle=":", label=best))
    ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
