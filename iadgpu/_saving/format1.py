"""The migration of a model from format 1 to format 2.

Format 1 stored the class names, private attributes and kernel codes of version 0.1.0. This module
maps JSON to JSON and arrays to arrays. It uses no estimator, so it does not change with them.
"""

from typing import Any

import numpy as np

from iadgpu._saving.archive import ArrayStore

_Json = dict[str, Any]

_PARAMETER_NAMES = {
    "AgglomerativeClustering": """beta coefficients distance_threshold linkage metric metric_params
        n_clusters tau""",
    "Birch": "branching_factor max_subclusters n_clusters threshold",
    "C45Classifier": """categorical_features class_weight confidence max_depth max_leaf_nodes
        min_samples_leaf prune subtree_raising""",
    "CARTClassifier": """categorical_features ccp_alpha class_weight cp criterion max_depth
        max_leaf_nodes max_surrogates min_impurity_decrease min_samples_leaf min_samples_split
        n_folds""",
    "CARTRegressor": """categorical_features ccp_alpha cp criterion max_depth max_leaf_nodes
        max_surrogates min_impurity_decrease min_samples_leaf min_samples_split n_folds""",
    "Chameleon": """alpha max_part_size metric metric_params min_cluster_size n_clusters n_neighbors
        random_state""",
    "ClumpSearch": "metric metric_params radius random_state start",
    "Cure": """min_cluster_size n_clusters n_partitions n_representatives outlier_share random_state
        sample_size shrink""",
    "DBSCAN": "eps metric metric_params min_cluster_size min_samples",
    "Diana": "distance_threshold metric metric_params n_clusters",
    "ID3Classifier": """categorical_features class_weight criterion feature_order max_depth
        max_leaf_nodes min_samples_split root""",
    "KMeans": "algorithm init max_iter metric metric_params n_clusters n_init random_state tol",
    "KMedians": "init max_iter n_clusters n_init random_state tol",
    "KMedoids": """init max_iter maxneighbor method metric metric_params n_clusters n_sampling
        numlocal random_state sample_size""",
    "PrincipalFactors": "n_factors rotation",
    "Rock": "baskets min_cluster_size n_clusters random_state sample_size theta",
    "SVC": """C break_ties cache_size class_weight coef0 decision_function_shape degree gamma kernel
        max_iter random_state shrinking tol warm_start""",
    "Standardizer": "ddof method",
    "TableEncoder": "categorical_features scale",
    "TwoStep": """categorical_features max_clusters max_subclusters n_clusters outlier_share
        random_state""",
    "WaveCluster": "cell_size level min_cluster_size n_levels noise threshold wavelet",
}
_FITTED_ATTRIBUTE_NAMES = """bartlett_df_ bartlett_pvalue_ bartlett_statistic_ bic_ categories_
    cell_size_ children_ class_weight_ classes_ cluster_centers_ coefficient_ communalities_
    complexity_ core_sample_indices_ distance_ratios_ distances_ dual_coef_ eigenvalues_ eps_
    explained_variance_ explained_variance_ratio_ feature_names_in_ gamma_ inertia_ intercept_
    kkt_violation_ kmo_ kmo_per_feature_ labels_ linkage_matrix_ loadings_ mean_ medoid_indices_
    n_clusters_ n_clusters_by_level_ n_factors_ n_features_in_ n_iter_ n_leaves_ n_support_
    objective_ offset_ part_labels_ pruning_table_ radius_ representative_labels_ representatives_
    scale_ score_weights_ subcluster_centers_ subcluster_labels_ subcluster_radii_
    subcluster_weights_ support_ support_vectors_ theta_ threshold_ tree_ unrotated_loadings_"""
_MAX_CODE, _ZERO_ROW_CODE, _RATIO_CODE = 1, 6, 7  # Values of a format 1 `MetricSpec.reduction`.
_CATEGORY_BITS = 31  # The low bits of an element of a format 1 `SplitTests.keys`.

# format 1 attribute: format 2 key, for values that need no other change
_RENAMED_ATTRIBUTES = {
    "Birch": {"_origin": "origin"},
    "KMedoids": {"_centers": "encoded_medoids"},
    "Rock": {"_sample": "sample", "_sample_labels": "sample_labels", "_absent": "absent_values"},
    "TwoStep": {
        "_numeric": "numeric_columns",
        "_nominal": "categorical_columns",
        "_mean": "means",
        "_scale": "scales",
        "_levels": "category_counts",
        "_clusters": "cluster_features",
        "_log_volume": "log_volume",
        "_reach": "max_distance",
    },
    "WaveCluster": {"_origin": "origin"},
}


def migrate_value(value: Any, arrays: ArrayStore) -> Any:
    """Return the format 2 JSON of a format 1 `value`. Derived arrays are added to `arrays`."""
    if isinstance(value, list):
        return [migrate_value(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, body)] = value.items()
    if tag == "object":
        name, attributes = body[0], {k: migrate_value(v, arrays) for k, v in body[1].items()}
        if name in _PARAMETER_NAMES:
            return {"$estimator": _migrate_estimator(name, attributes, arrays)}
        return _migrate_component(name, attributes, arrays)
    if tag == "function":  # The haversine embedding, which the metric's name implies.
        return {}
    body = migrate_value(body, arrays)
    return {f"${tag}": [step["$tuple"] for step in body] if tag == "pipeline" else body}


def _migrate_estimator(name: str, attributes: _Json, arrays: ArrayStore) -> _Json:
    parameters = {key: attributes.pop(key) for key in _PARAMETER_NAMES[name].split()}
    public = {key: value for key, value in attributes.items() if not key.startswith("_")}
    state = {key: public.pop(key) for key in _FITTED_ATTRIBUTE_NAMES.split() if key in public}
    state |= {new: attributes[old] for old, new in _RENAMED_ATTRIBUTES.get(name, {}).items()}
    state |= {key[1:]: attributes[key] for key in ("_metric", "_schema") if key in attributes}
    state.pop("categories_", None)  # It repeats the schema.
    if "tree_" in state:
        state |= {"tree": state.pop("tree_"), "is_float32_input": attributes["_is_narrow"]}
    match name:
        case "Birch":
            state["cf_tree"] = attributes["_tree"]
        case "ClumpSearch":
            state["indicator_counts"] = attributes["_spread"]
        case "Rock":
            columns, lower_bounds, upper_bounds = _get_array(attributes["_items"], arrays)
            state |= _add_arrays(
                arrays,
                item_columns=columns.astype(np.int64),
                item_lower_bounds=lower_bounds,
                item_upper_bounds=upper_bounds,
            )
        case "SVC":
            state |= _migrate_svc(attributes)
        case "WaveCluster":
            state["levels"] = attributes["_levels"]
    output_config = dict(attributes.get("_sklearn_output_config", {}).get("$dict", []))
    return {
        "class": name,
        "parameters": parameters,
        "state": state,
        "user_attributes": public,
        "transform_output": output_config.get("transform"),
    }


def _migrate_svc(attributes: _Json) -> _Json:
    kernel = {"name": attributes["_kind"]}
    if kernel["name"] in ("poly", "polynomial", "sigmoid"):
        epilogue = attributes["_steps"]["$tuple"][1]
        kernel["coef0"] = epilogue["offset"]
        if kernel["name"] != "sigmoid":
            kernel["degree"] = epilogue["constant"]
    training_indices, class_counts = attributes["_shape"]["$tuple"]
    state = {"kernel": kernel, "training_indices": training_indices, "class_counts": class_counts}
    if kernel["name"] == "linear":
        normals, intercepts = attributes["_plane"]["$tuple"]
        origin = attributes["_origin"]
        state["hyperplanes"] = {"origin": origin, "normals": normals, "intercepts": intercepts}
    return state


def _migrate_component(name: str, attributes: _Json, arrays: ArrayStore) -> Any:
    """Migrate an instance of a private class. Its own components are already migrated."""
    match name:
        case "Finish" | "Formula" | "Layout" | "Nodes":
            return attributes
        case "Directions" | "Presence":
            return {"w": attributes["w"]}
        case "Whitening":
            return _rename_keys(attributes, origin="origin", matrix="whitening_matrix")
        case "Ranged":
            return _rename_keys(attributes, low="minimums", span="ranges", absent="absent_values")
        case "Scaled":
            return _rename_keys(attributes, span="indicator_ranges")
        case "Spread":
            return attributes["counts"]
        case "Level":
            return _rename_keys(attributes, centers="centers", labels="labels", side="cell_size")
        case "Schema":
            schema = _rename_keys(attributes, names="column_names", categories="categories")
            return schema | {"ordinal_columns": attributes["ordered"]["$tuple"]}
        case "Metric":
            return _migrate_metric(attributes)
        case "CFTree":
            return _migrate_cf_tree(attributes, arrays)
        case "Tests":
            keys = _get_array(attributes["keys"], arrays)
            return _rename_keys(
                attributes,
                feature="features",
                threshold="thresholds",
                is_flipped="is_reversed",
                fallback="default_branches",
                sides="category_branches",
            ) | _add_arrays(
                arrays,
                category_tests=keys >> _CATEGORY_BITS,
                category_codes=keys & ((1 << _CATEGORY_BITS) - 1),
            )
        case "Tree":
            return attributes["tests"] | _rename_keys(
                attributes,
                n_children="child_counts",
                value="values",
                weight="weights",
                impurity="impurities",
                gains="gains",
            )
    raise ValueError(f"format 1 has no class {name!r}")


def _migrate_metric(attributes: _Json) -> _Json:
    name, metric_spec = attributes["name"], attributes["formula"]
    metric = {"name": name, "w": metric_spec["w"]} | (attributes["embedding"] or {})
    if name in ("minkowski", "power"):
        metric["p"] = {"$float": "inf"} if metric_spec["fold"] == _MAX_CODE else metric_spec["p"]
    if name == "power":
        metric["r"] = attributes["root"]
    if name in ("cosine", "correlation"):
        metric["has_zero_rows"] = metric_spec["fold"] == _ZERO_ROW_CODE
    if "indicator_ranges" in metric:
        metric["weight_sum"] = attributes["divisor"]
    elif name == "gower":
        metric["has_missing_values"] = metric_spec["fold"] == _RATIO_CODE
    return metric | ({"schema": attributes["schema"]} if attributes["schema"] else {})


def _migrate_cf_tree(attributes: _Json, arrays: ArrayStore) -> _Json:
    """Format 1 stored every allocated node, padded to the width of a SIMD vector."""
    features, children, counts, counters = (
        _get_array(attributes["nodes"][key], arrays)
        for key in ("cells", "children", "counts", "state")
    )
    root, node_count = counters[:2].tolist()
    nodes, slots = np.nonzero(np.arange(children.shape[1]) < counts[:node_count, None])
    settings = _rename_keys(
        attributes,
        branching="branching_factor",
        capacity="max_subclusters",
        threshold="squared_threshold",
    )
    entries = _add_arrays(
        arrays,
        entry_counts=counts[:node_count],
        entry_features=features[nodes, :, slots],
        entry_children=children[nodes, slots],
    )
    return settings | entries | {"root": root}


def _rename_keys(attributes: _Json, /, **new_keys: str) -> _Json:
    return {new: attributes[old] for old, new in new_keys.items()}


def _get_array(reference: _Json, arrays: ArrayStore) -> np.ndarray:
    return arrays.get_array(reference["$array"])


def _add_arrays(arrays: ArrayStore, /, **new_arrays: np.ndarray) -> _Json:
    return {key: {"$array": arrays.add_array(array)} for key, array in new_arrays.items()}
