"""The methods that the commands offer. A new one needs an entry here, and its options."""

from typing import Any, NamedTuple

import iadgpu


class Method(NamedTuple):
    title: str
    estimator: str  # A name in iadgpu's `package`, which is too slow to import for --help.
    options: tuple[str, ...]  # Named alike in the estimator and in the `cluster` command.
    results: tuple[str, ...]  # Fitted attributes for the summary.
    required: tuple[str, ...] = ()
    takes_weights: bool = True
    predicts: bool = True
    tables: str = "encoded"  # Or "gower" for a mixed one, or "native".
    fixed: tuple[tuple[str, Any], ...] = ()
    package: str = "cluster"

    @property
    def is_hierarchy(self) -> bool:
        return "distance_threshold" in self.options


_CUT_OPTIONS = ("n_clusters", "distance_threshold")
_METRIC_OPTIONS = ("metric", "metric_params")
_SAMPLING_OPTIONS = ("n_clusters", "sample_size", "min_cluster_size")


def _make_medoid_method(title: str, *options: str) -> Method:
    fixed, options = (("method", title.lower()),), ("n_clusters", *options, *_METRIC_OPTIONS)
    return Method(title, "KMedoids", options, ("inertia_",), tables="gower", fixed=fixed)


def _make_tree_method(title: str, estimator: str, *options: str) -> Method:
    return Method(title, estimator, ("max_depth", *options), (), tables="native", package="tree")


METHODS = {
    "kmeans": Method(
        "k-means",
        "KMeans",
        ("n_clusters", "init", "n_init", "max_iter", "tol", "algorithm", "metric", "metric_params"),
        ("n_iter_", "inertia_"),
    ),
    "clump": Method(
        "clump search",
        "ClumpSearch",
        ("radius", "start", "metric", "metric_params"),
        ("radius_",),
        required=("radius",),
    ),
    "dbscan": Method(
        "DBSCAN",
        "DBSCAN",
        ("eps", "min_samples", "min_cluster_size", "metric", "metric_params"),
        ("eps_",),
        required=("eps",),
        predicts=False,
        tables="gower",
    ),
    "hdbscan": Method(
        "HDBSCAN",
        "HDBSCAN",
        ("min_cluster_size", "min_samples", "assign_noise", *_METRIC_OPTIONS),
        ("min_cluster_size_", "min_samples_"),
        tables="gower",
        fixed=(("min_cluster_size", "auto"),),
    ),
    "leiden": Method(
        "Leiden",
        "Leiden",
        ("n_neighbors", "resolution", *_METRIC_OPTIONS),
        ("metric", "resolution", "modularity_"),
        takes_weights=False,
        tables="gower",
    ),
    "agglomerative": Method(
        "agglomerative clustering",
        "AgglomerativeClustering",
        (*_CUT_OPTIONS, "linkage", "beta", "coefficients", "tau", "metric", "metric_params"),
        ("linkage", "coefficient_"),
        predicts=False,
    ),
    "diana": Method(
        "DIANA",
        "Diana",
        (*_CUT_OPTIONS, "metric", "metric_params"),
        ("coefficient_",),
        takes_weights=False,
        predicts=False,
        tables="gower",
    ),
    "kmedians": Method(
        "k-medians",
        "KMedians",
        ("n_clusters", "init", "n_init", "max_iter", "tol"),
        ("n_iter_", "inertia_"),
    ),
    "kmedoids": _make_medoid_method("FasterPAM", "max_iter"),
    "pam": _make_medoid_method("PAM", "max_iter"),
    "clara": _make_medoid_method("CLARA", "max_iter", "sample_size"),
    "clarans": _make_medoid_method("CLARANS"),
    "birch": Method("BIRCH", "Birch", ("n_clusters", "threshold"), ("threshold_",)),
    "cure": Method("CURE", "Cure", (*_SAMPLING_OPTIONS, "shrink"), (), takes_weights=False),
    "rock": Method(
        "ROCK",
        "Rock",
        (*_SAMPLING_OPTIONS, "theta"),
        ("theta_",),
        takes_weights=False,
        tables="native",
    ),
    "chameleon": Method(
        "CHAMELEON",
        "Chameleon",
        ("n_clusters", "n_neighbors", "min_cluster_size", *_METRIC_OPTIONS),
        (),
        takes_weights=False,
        predicts=False,
        tables="gower",
    ),
    "wavecluster": Method(
        "WaveCluster",
        "WaveCluster",
        ("cell_size", "level", "threshold", "min_cluster_size", "noise"),
        ("cell_size_",),
        takes_weights=False,
    ),
    "twostep": Method(
        "TwoStep", "TwoStep", ("n_clusters",), (), takes_weights=False, tables="native"
    ),
}
PREDICTORS = {name: method for name, method in METHODS.items() if method.predicts}
SUPERVISED_METHODS = {
    "svm": Method(
        "SVM", "SVC", ("C", "kernel", "gamma", "tol"), ("kkt_violation_",), package="svm"
    ),
    "id3": _make_tree_method("ID3", "ID3Classifier"),
    "c45": _make_tree_method("C4.5", "C45Classifier"),
    "cart": _make_tree_method("CART", "CARTClassifier", "cp"),
    "cart-regression": _make_tree_method("CART regression", "CARTRegressor", "cp"),
}


def select_options(
    methods: dict[str, Method], name: str, values: dict[str, Any], flags: dict[str, str]
) -> dict[str, Any]:
    """Return the parameters of method `name` among the option `values`; None means not given."""
    options: dict[str, Any] = {}
    if values.get("n_clusters") == "auto" and methods[name].package == "cluster":
        # Every clusterer takes it: one without a k chooses its radius or size instead.
        options, radii = {"n_clusters": "auto"}, methods[name].required
        values = values | {option: "auto" for option in radii if values[option] is None}
        del values["n_clusters"]
    for option, value in values.items():
        accepting_methods = [other for other, method in methods.items() if option in method.options]
        if value is None and option in methods[name].required:
            raise ValueError(f"--method {name} needs {flags[option]}")
        if value is None or not accepting_methods:
            continue
        if name not in accepting_methods:
            others = " or ".join(
                filter(None, [", ".join(accepting_methods[:-1]), accepting_methods[-1]])
            )
            raise ValueError(f"{flags[option]} is for --method {others}, not {name}")
        options[option] = value
    if "distance_threshold" in options and options.setdefault("n_clusters", None):
        raise ValueError("give -k or --distance-threshold, not both")
    return options


def make_estimator(method: Method, options: dict[str, Any], seed: int) -> Any:
    """Return the unfitted estimator. Parameters not in `options` keep their defaults."""
    estimator = getattr(getattr(iadgpu, method.package), method.estimator)()
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    options = dict(method.fixed) | options
    if options.get("n_clusters") == "auto" and "n_clusters" not in method.options:
        del options["n_clusters"]
    return estimator.set_params(**options)
