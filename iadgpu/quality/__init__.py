"""Measures of a partition, and procedures that choose and validate one.

Labels may be of any type. A negative integer marks noise, whose rows are excluded unless a
function states otherwise. Records are on the host for every back end.
"""

from iadgpu.quality._agreement import Comparison, compare, match_rate
from iadgpu.quality._association import Association, association
from iadgpu.quality._choose_k import ChoiceOfK, choose_k
from iadgpu.quality._hotelling import Hotelling, hotelling
from iadgpu.quality._moments import (
    Anova,
    ClusterSummary,
    anova,
    calinski_harabasz,
    cluster_summary,
    generalized_variance,
    within_variance,
)
from iadgpu.quality._pairs import mean_scatter, silhouette, silhouette_samples, within_pairwise
from iadgpu.quality._partition import concentration
from iadgpu.quality._stability import Stability, stability

__all__ = [
    "Anova",
    "Association",
    "ChoiceOfK",
    "ClusterSummary",
    "Comparison",
    "Hotelling",
    "Stability",
    "anova",
    "association",
    "calinski_harabasz",
    "choose_k",
    "cluster_summary",
    "compare",
    "concentration",
    "generalized_variance",
    "hotelling",
    "match_rate",
    "mean_scatter",
    "silhouette",
    "silhouette_samples",
    "stability",
    "within_pairwise",
    "within_variance",
]
