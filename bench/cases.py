"""Every row of the benchmark, by device."""

from bench.case import Case
from bench.data import Blobs, Classes, Documents, Noise, Real, Survey, Table, Tiled

K, M = 10**3, 10**6
SKLEARN, INTELEX, SCIPY = "scikit-learn", "scikit-learn-intelex", "SciPy"
TORCH, FLASHLIB, FLASH_KMEANS, KEOPS = "torch", "flashlib", "flash-kmeans", "KeOps"
FAISS, SUPER, TREE_LOOP, CUPY_LOOP = "faiss-cpu", "superkmeans", "cKDTree loop", "CuPy loop"
DBSCAN, FASTCLUSTER, QUITEFAST = "dbscan", "fastcluster", "quitefastmst"
CUHC, DBSCAN_TORCH, THUNDER = "cuhc", "dbscan-torch", "ThunderSVM"
HDBSCAN_PEERS = ("hdbscan-rs", "fast_hdbscan")

FULL_PRECISION = (SKLEARN, INTELEX, FAISS)
CPU_KMEANS = (*FULL_PRECISION, SUPER)
FLASH = (FLASHLIB, FLASH_KMEANS)


def _make_gpu_kmeans_cases(shape, n, d, k, dtype, speedup, h200):
    data, lloyd = Blobs(n, d, k, dtype), f"kmeans-{shape}"
    return [
        Case(lloyd, "kmeans", data, {"k": k}, FLASH, speedup=speedup, h200=h200),
        Case(f"seeding-{shape}", "seeding", data, {"k": k}, within=(3, lloyd)),
    ]


def _make_dbscan_case(name, data, eps, peers=(), **targets):
    return Case(name, "dbscan", data, {"eps": eps, "min_samples": 10}, peers, **targets)


def _make_leiden_case(name, data, peers=(), **targets):
    return Case(name, "leiden", data, {"n_neighbors": 15}, peers, **targets)


def _make_hdbscan_case(name, data, peers=(), **targets):
    return Case(name, "hdbscan", data, {"min_samples": 10}, peers, **targets)


def _make_linkage_case(name, data, peers=(), **targets):
    """The method is the last word but one of the name."""
    return Case(name, "linkage", data, {"method": name.split("-")[-2]}, peers, **targets)


def _make_svc_case(name, data, peers, *, kernel="rbf", C=1, tol=1e-3, gamma="auto", **targets):
    params = {"kernel": kernel, "C": C, "tol": tol, "gamma": gamma}
    return Case(name, "svc", data, params, peers, **targets)


def _make_real_cases(kmeans, counts, clump, dbscan, single, single_speedup=1):
    clouds = [
        ("lone-star", Real("clouds/lone_star"), 0.21, 0.8),
        ("kitti", Real("clouds/kitti_000000"), 0.22, 0.6),
    ]
    vectors = [
        ("mnist", Real("vectors/mnist_5k"), 64),
        ("adult", Real("vectors/adult_onehot"), 256),
    ]
    for name, data, small_radius, large_radius in clouds:
        yield Case(f"real-kmeans-{name}", "kmeans", data, {"k": 256}, kmeans, speedup=1)
        yield Case(
            f"real-counts-{name}", "counts", data, {"radius": small_radius}, counts, speedup=1
        )
        yield Case(f"real-clump-{name}", "clump", data, {"radius": large_radius}, clump, speedup=1)
        yield _make_dbscan_case(f"real-dbscan-{name}", data, small_radius / 2, dbscan, speedup=1)
        yield Case(
            f"real-single-{name}",
            "linkage",
            data,
            {"method": "single"},
            single,
            speedup=single_speedup,
        )
    for name, data, k in vectors:
        yield Case(f"real-kmeans-{name}", "kmeans", data, {"k": k}, kmeans, speedup=1)


def _list_interface_cases():
    yield Case(
        "sparse-kmeans-50kx50k",
        "sparse_kmeans",
        Documents(50 * K, 50 * K),
        {"k": 50},
        (SKLEARN,),
        speedup=2,
    )
    for name, data, speedup in ("", Blobs(M, 32), 2), ("noise-", Noise(M, 32), 1):
        yield Case(
            f"{name}minibatch-1Mx32",
            "minibatch",
            data,
            {"k": 64},
            (SKLEARN,),
            speedup=speedup,
            inertia=(1.05, SKLEARN),
        )
    # About 50 neighbours a row.
    for name, data, radius, max_count in [
        ("lone-star", Real("clouds/lone_star"), 0.19, 256),
        ("kitti", Real("clouds/kitti_000000"), 0.2, 400),
    ]:
        params = {"radius": radius, "max_count": max_count}
        yield Case(
            f"real-radius-lists-{name}", "radius_lists", data, params, (SCIPY, "pgeof"), speedup=2
        )


def _make_small_cases():
    low_dim, high_dim, both = Blobs(K, 3, 8), Blobs(K, 64, 8), (SKLEARN, SCIPY)
    for name, job, data, params, peers in [
        ("euclidean", "matrix", high_dim, {"metric": "euclidean"}, both),
        ("manhattan", "matrix", high_dim, {"metric": "cityblock"}, both),
        ("gram", "gram", high_dim, {}, (SKLEARN,)),
        ("nearest", "neighbors", low_dim, {"k": 1, "among": 100}, both),
        ("k-nearest", "neighbors", low_dim, {"k": 10, "among": K}, both),
        ("counts", "counts", low_dim, {"radius": 1.0}, (SCIPY,)),
        ("kmeans-3", "kmeans", low_dim, {"k": 8}, (SKLEARN,)),
        ("kmeans-64", "kmeans", high_dim, {"k": 8}, (SKLEARN,)),
        ("seeding", "seeding", low_dim, {"k": 8}, (SKLEARN,)),
        ("clump", "clump", low_dim, {"radius": 2.0}, (TREE_LOOP,)),
        ("dbscan-3", "dbscan", low_dim, {"eps": 1.0, "min_samples": 10}, (SKLEARN,)),
        ("dbscan-64", "dbscan", high_dim, {"eps": 10.0, "min_samples": 10}, (SKLEARN,)),
        ("hdbscan", "hdbscan", low_dim, {"min_samples": 10}, (SKLEARN,)),
        ("birch", "birch", low_dim, {"k": 8, "threshold": 1.0}, (SKLEARN,)),
        ("silhouette", "silhouette", high_dim, {"k": 8}, (SKLEARN,)),
        ("factors", "factors", high_dim, {"k": 8}, (SKLEARN,)),
        ("single", "linkage", low_dim, {"method": "single"}, (SCIPY,)),
        ("average", "linkage", low_dim, {"method": "average"}, (SCIPY,)),
        ("ward-3", "linkage", low_dim, {"method": "ward"}, (SCIPY,)),
        ("ward-64", "linkage", high_dim, {"method": "ward"}, (SCIPY,)),
    ]:
        yield Case(f"small-{name}", job, data, params, peers, speedup=1)


def _make_large_cases():
    for d in (3, 16):
        for name, n, model in [
            ("clara", M, "KMedoids(20, method='clara')"),
            ("kmedians", M, "KMedians(20)"),
            ("birch", M, "Birch(20)"),
            ("cure", M, "Cure(20)"),
            ("twostep", M, "TwoStep(20)"),
            ("wavecluster", M, "WaveCluster()"),
            ("chameleon", 100 * K, "Chameleon(20)"),
        ]:
            if d == 3 or name != "wavecluster":
                yield Case(
                    f"large-{name}-{d}", "large", Blobs(n, d, 20), {"model": model}, seconds=20
                )


def _list_kmeans_grid_cases():
    """Shapes of product-quantiser codebooks, and small inputs."""
    for n, d, k in [
        (50, 4, 2048),
        (50, 4, 256),
        (10, 8, 16),
        (300, 8, 16),
        (100, 8, 256),
        (10, 16, 16),
        (10, 16, 256),
        (300, 16, 64),
        (100, 16, 256),
        (20, 32, 16),
        (20, 128, 16),
    ]:
        data = Blobs(n * K, d, k)
        yield Case(f"kmeans-{n}kx{d}-k{k}", "kmeans", data, {"k": k}, (FAISS, SKLEARN), speedup=2)


def _list_neighbor_cases():
    for name, file, k in [
        ("lone-star", "lone_star", 20),
        *(("kitti", "kitti_000000", k) for k in (1, 20, 50)),
    ]:
        data, params = Real(f"clouds/{file}"), {"k": k, "among": None}
        peers = "pgeof", "pykdtree"
        yield Case(f"real-nearest-{name}-k{k}", "neighbors", data, params, peers, speedup=2)


def _list_scaling_cases():
    for name, call in [
        ("kmeans", "KMeans(256, init=X[::len(X) // 256][:256], max_iter=20, tol=0).fit_predict(X)"),
        ("nearest", "k_nearest(X, k=20)"),
        ("counts", "radius_counts(X, 0.21)"),
        ("dbscan", "DBSCAN(0.105, min_samples=10).fit_predict(X)"),
        ("single", "linkage(X, 'single')"),
        ("ward", "linkage(X, 'ward')"),
        ("hdbscan", "HDBSCAN(50, min_samples=10).fit_predict(X)"),
    ]:
        data = Tiled("clouds/lone_star", 4)
        yield Case(f"scaling-{name}", "scaling", data, {"call": call}, scaling=8)


def _list_point_cloud_cases():
    sweep, airborne = Real("scans/semantickitti_00_000000"), Real("scans/isprs_samp42")
    yield Case(
        "ground-sweep",
        "pointcloud.ground",
        sweep,
        {"max_error": 0.025},
        ("Patchwork++",),
        speedup=2,
    )
    yield Case(
        "ground-airborne", "pointcloud.ground", airborne, {"max_error": 0.036}, ("PDAL",), speedup=5
    )
    yield Case("segment-1M", "pointcloud.segment", Survey(M))
    star, open3d = Real("clouds/lone_star"), ("Open3D",)
    for name, data in ("lone-star", star), ("kitti", Real("clouds/kitti_000000")):
        yield Case(
            f"normals-{name}", "pointcloud.normals", data, {"k": 20}, (*open3d, "pgeof"), speedup=2
        )
        yield Case(f"outliers-{name}", "pointcloud.outliers", data, {"k": 20}, open3d, speedup=2)
        yield Case(f"voxels-{name}", "pointcloud.voxels", data, {"size": 0.2}, open3d, speedup=2)
    yield Case(
        "farthest-lone-star", "pointcloud.farthest", star, {"k": 4096}, ("fpsample",), speedup=2
    )


def _make_reading_cases():
    """Reading may take three times as long as pandas."""
    for n_rows, n_columns, kind in [
        (100 * K, 10, "float"),
        (100 * K, 10, "integer"),
        (100 * K, 10, "mixed"),
        (300, 3000, "mixed"),
    ]:
        params = {"n_rows": n_rows, "n_columns": n_columns, "kind": kind}
        yield Case(
            f"reading-{n_columns}-{kind}", "reading", None, params, ("pandas",), speedup=0.34
        )


def _make_startup_cases():
    yield Case("startup-import", "startup", None, seconds=0.3)
    for name, model in [
        ("kmeans", "KMeans(64, random_state=0)"),
        ("clump", "ClumpSearch(0.1)"),
        ("dbscan", "DBSCAN(0.03)"),
        ("ward", "AgglomerativeClustering(64)"),
    ]:
        for cache, seconds in [("warm", 2), ("empty", 10)]:
            params = {"model": model, "cache": cache}
            yield Case(f"startup-{name}-{cache}", "startup", None, params, seconds=seconds)


# fmt: off
CPU = [
    Case("kmeans-2Mx3", "kmeans", Blobs(2 * M, 3, 256), {"k": 256}, CPU_KMEANS, speedup=5),
    Case("kmeans-200kx128", "kmeans", Blobs(200 * K, 128, 256), {"k": 256}, CPU_KMEANS, speedup=2),
    Case("kmeans-100kx768", "kmeans", Blobs(100 * K, 768, 1024), {"k": 1024}, CPU_KMEANS,
         speedup=2),
    *_list_kmeans_grid_cases(),
    Case("batched-2000x256x8", "batched", Blobs(2000 * 256, 8, 8), {"problem_count": 2000, "k": 8},
         (FAISS,), speedup=10),
    Case("seeding-2Mx3", "seeding", Blobs(2 * M, 3, 256), {"k": 256}, (SKLEARN, INTELEX),
         speedup=2, inertia=(1.01, SKLEARN)),
    Case("euclidean-10kx64", "matrix", Blobs(10 * K, 64), {"metric": "euclidean"}, (SKLEARN,),
         speedup=1),
    Case("manhattan-10kx64", "matrix", Blobs(10 * K, 64), {"metric": "cityblock"}, (SKLEARN,),
         speedup=3),
    Case("counts-1Mx3", "counts", Blobs(M, 3), {"radius": 0.7}, (SCIPY,), speedup=5),
    Case("clump-1Mx3", "clump", Blobs(M, 3), {"radius": 2.7}, (TREE_LOOP,), speedup=10),
    _make_dbscan_case("dbscan-1Mx3", Blobs(M, 3), 0.5, (DBSCAN, SKLEARN), speedup=2),
    _make_dbscan_case("dbscan-10Mx3", Blobs(10 * M, 3), 0.25, (DBSCAN,), speedup=1),
    _make_dbscan_case("dbscan-50kx32", Blobs(50 * K, 32), 5.75, (SKLEARN,), speedup=2),
    _make_hdbscan_case("real-hdbscan-lone-star", Real("clouds/lone_star"), HDBSCAN_PEERS,
         speedup=5),
    _make_hdbscan_case("hdbscan-100kx8", Blobs(100 * K, 8), HDBSCAN_PEERS, speedup=2),
    _make_hdbscan_case("hdbscan-20kx64", Blobs(20 * K, 64), HDBSCAN_PEERS, speedup=5),
    _make_hdbscan_case("noise-hdbscan-500kx3", Noise(500 * K, 3), HDBSCAN_PEERS, speedup=1),
    _make_hdbscan_case("hdbscan-10Mx3", Blobs(10 * M, 3)),
    _make_leiden_case("leiden-200kx384", Blobs(200 * K, 384, 256), (FAISS,), speedup=1),
    _make_leiden_case(
        "real-leiden-banking77", Real("vectors/banking77_minilm"), (FAISS,), speedup=1
    ),
    _make_linkage_case("ward-100kx3", Blobs(100 * K, 3), (FASTCLUSTER,), speedup=20),
    _make_linkage_case("ward-1Mx3", Blobs(M, 3), seconds=30),
    _make_linkage_case("ward-20kx64", Blobs(20 * K, 64), (FASTCLUSTER,), speedup=4),
    _make_linkage_case("average-20kx64", Blobs(20 * K, 64), (FASTCLUSTER,), speedup=3),
    _make_linkage_case("single-1Mx3", Blobs(M, 3), (QUITEFAST,), speedup=1),
    _make_linkage_case("centroid-100kx3", Blobs(100 * K, 3), (FASTCLUSTER,), speedup=1),
    _make_svc_case("svc-20kx32", Classes(20 * K, 32), (SKLEARN, INTELEX), speedup=2),
    _make_svc_case("svc-20kx32-C100", Classes(20 * K, 32), (SKLEARN, INTELEX), C=100, speedup=2),
    _make_svc_case("svc-20kx2-C1000", Classes(20 * K, 2), (SKLEARN, INTELEX), C=1000, tol=1e-6,
         speedup=10),
    _make_svc_case("svc-20kx32-linear", Classes(20 * K, 32), (SKLEARN, INTELEX), kernel="linear",
         tol=1e-6,
         speedup=20),
    _make_svc_case("real-svc-letter", Real("vectors/letter"), (SKLEARN,), gamma="scale",
         others=(INTELEX,),
         speedup=2),
    _make_svc_case("real-svc-mnist", Real("vectors/mnist_5k"), (SKLEARN,), gamma="scale",
         others=(INTELEX,),
         speedup=2),
    _make_svc_case("small-svc", Classes(K, 32), (SKLEARN,), speedup=1),
    Case("cart-200kx20", "tree", Classes(200 * K, 20), {"method": "CART"}, (SKLEARN,), speedup=4),
    Case("real-cart-scan", "tree", Real("scans/semantickitti_00_000000"), {"method": "CART"},
         (SKLEARN,), speedup=4),
    Case("cart-predict-200kx20", "tree", Classes(200 * K, 20), {"method": "CART", "predicts": True},
         (SKLEARN,), speedup=1),
    Case("small-cart", "tree", Classes(K, 20), {"method": "CART"}, (SKLEARN,), speedup=1),
    Case("small-cart-predict", "tree", Classes(K, 20), {"method": "CART", "predicts": True},
         (SKLEARN,), speedup=1),
    Case("fasterpam-10kx16", "medoids", Blobs(10 * K, 16), {"k": 20}, ("kmedoids",), speedup=2),
    Case("birch-500kx3", "birch", Blobs(500 * K, 3, 256), {"k": 256, "threshold": 1.5},
         (SKLEARN, "betula-cluster"), speedup=1, also=(20, SKLEARN)),
    *_make_large_cases(),
    Case("silhouette-50kx32", "silhouette", Blobs(50 * K, 32), {"k": 64}, (SKLEARN,), speedup=2),
    Case("factors-1Mx100", "factors", Blobs(M, 100), {"k": 10}, (SKLEARN,), speedup=2),
    Case("kmeans-10Mx16", "kmeans", Blobs(10 * M, 16), {"k": 64}, FULL_PRECISION, speedup=1),
    Case("dask-10Mx16", "split", Blobs(10 * M, 16), {"k": 64, "how": "on Dask"}, ("dask-ml",),
         speedup=2, within=(1.5, "kmeans-10Mx16")),
    Case("real-c45-adult", "tree", Table("tables/adult"), {"method": "C4.5"}, seconds=1),

    Case("noise-kmeans-2Mx3", "kmeans", Noise(2 * M, 3), {"k": 256}, FULL_PRECISION, speedup=1),
    Case("noise-kmeans-200kx128", "kmeans", Noise(200 * K, 128), {"k": 256}, FULL_PRECISION,
         (SUPER,), speedup=1),
    Case("noise-euclidean-10kx64", "matrix", Noise(10 * K, 64), {"metric": "euclidean"},
         (SKLEARN,), speedup=1),
    Case("noise-counts-1Mx3", "counts", Noise(M, 3), {"radius": 0.0245}, (SCIPY,), speedup=1),
    Case("noise-clump-200kx3", "clump", Noise(200 * K, 3), {"radius": 0.07}, (TREE_LOOP,),
         speedup=1),
    _make_dbscan_case("noise-dbscan-1Mx3", Noise(M, 3), 0.0125, (DBSCAN, SKLEARN), speedup=1),
    _make_linkage_case("noise-single-1Mx3", Noise(M, 3), (QUITEFAST,), speedup=1),
    _make_linkage_case("noise-ward-10kx64", Noise(10 * K, 64), (FASTCLUSTER,), speedup=1),

    *_make_real_cases(CPU_KMEANS, (SCIPY,), (TREE_LOOP,), (DBSCAN, SKLEARN), (QUITEFAST,), 2),
    *_list_point_cloud_cases(),
    *_list_neighbor_cases(),
    *_list_scaling_cases(),
    *_list_interface_cases(),
    *_make_reading_cases(),
    *_make_small_cases(),
    *_make_startup_cases(),
]

CUDA = [
    *_make_gpu_kmeans_cases("10Mx3", 10 * M, 3, 1024, "float32", 5, (FLASH_KMEANS, 0.132)),
    *_make_gpu_kmeans_cases("10Mx32", 10 * M, 32, 256, "float32", 2, (FLASHLIB, 0.047)),
    *_make_gpu_kmeans_cases("1Mx128", M, 128, 1024, "float32", 2, (FLASHLIB, 0.029)),
    *_make_gpu_kmeans_cases("1Mx128-half", M, 128, 1024, "float16", 1.5, (FLASHLIB, 0.018)),
    *_make_gpu_kmeans_cases("1Mx768", M, 768, 4096, "float32", 5, (FLASHLIB, 0.747)),
    *_make_gpu_kmeans_cases("1Mx768-half", M, 768, 4096, "float16", 2, (FLASHLIB, 0.284)),
    # flashlib's matrices are TF32 products, which do not reach the accuracy asked of ours.
    Case("euclidean-32kx3", "matrix", Blobs(2**15, 3), {"metric": "euclidean"}, (TORCH,),
         (FLASHLIB,), speedup=4, h200=(TORCH, 0.0062)),
    Case("euclidean-32kx64", "matrix", Blobs(2**15, 64), {"metric": "euclidean"}, (TORCH,),
         (FLASHLIB,), speedup=2, h200=(TORCH, 0.0088)),
    Case("manhattan-32kx64", "matrix", Blobs(2**15, 64), {"metric": "cityblock"}, (TORCH,),
         speedup=150, h200=(TORCH, 1.35)),
    Case("chebyshev-32kx64", "matrix", Blobs(2**15, 64), {"metric": "chebyshev"}, (TORCH,),
         speedup=150, h200=(TORCH, 1.35)),
    Case("gram-32kx128", "gram", Blobs(2**15, 128), {}, (TORCH,), (FLASHLIB,), speedup=4,
         h200=(TORCH, 0.018)),
    Case("counts-1Mx3", "counts", Blobs(M, 3), {"radius": 0.5}, (KEOPS,), speedup=150,
         h200=(KEOPS, 0.445)),
    Case("counts-10Mx3", "counts", Blobs(10 * M, 3), {"radius": 0.25}, seconds=0.015),
    Case("clump-10Mx3", "clump", Blobs(10 * M, 3), {"radius": 1.7}, (CUPY_LOOP,), speedup=50,
         seconds=2),
    _make_dbscan_case("dbscan-10Mx2", Blobs(10 * M, 2), 0.02, (DBSCAN_TORCH,), speedup=2,
            h200=(DBSCAN_TORCH, 0.011)),
    _make_dbscan_case("dbscan-10Mx2-dense", Blobs(10 * M, 2), 0.2, (DBSCAN_TORCH,), speedup=1,
            h200=(DBSCAN_TORCH, 0.0031)),
    _make_dbscan_case("dbscan-1Mx3", Blobs(M, 3), 0.5, (FLASHLIB,), speedup=200, h200=(FLASHLIB,
         1.44)),
    _make_dbscan_case("dbscan-10Mx3", Blobs(10 * M, 3), 0.25, seconds=0.03),
    _make_dbscan_case("dbscan-200kx64", Blobs(200 * K, 64), 9.5, (FLASHLIB,), speedup=2,
            h200=(FLASHLIB, 0.137)),
    _make_hdbscan_case("hdbscan-10Mx3", Blobs(10 * M, 3), seconds=0.5),
    _make_hdbscan_case("noise-hdbscan-10Mx3", Noise(10 * M, 3), seconds=0.5),
    _make_hdbscan_case("real-hdbscan-lone-star", Real("clouds/lone_star")),
    _make_leiden_case("leiden-200kx384", Blobs(200 * K, 384, 256)),
    _make_linkage_case("ward-1Mx3", Blobs(M, 3), (CUHC,), speedup=3, h200=(CUHC, 1.0)),
    _make_linkage_case("single-1Mx3", Blobs(M, 3), (CUHC,), speedup=10, h200=(CUHC, 1.7)),
    _make_linkage_case("ward-100kx64", Blobs(100 * K, 64), (CUHC,), speedup=2, h200=(CUHC, 0.37)),
    _make_linkage_case("average-50kx64", Blobs(50 * K, 64), (CUHC,), speedup=5, h200=(CUHC, 1.9)),
    _make_svc_case("svc-100kx32", Classes(100 * K, 32), (THUNDER,), speedup=2, h200=(THUNDER, 1.3)),
    _make_svc_case("svc-100kx256", Classes(100 * K, 256), (THUNDER,), speedup=3, h200=(THUNDER,
         2.9)),
    _make_svc_case("svc-500kx32", Classes(500 * K, 32), (THUNDER,), speedup=4, h200=(THUNDER,
         14.8)),
    _make_svc_case("svc-100kx32-C100", Classes(100 * K, 32), (THUNDER,), C=100, speedup=3,
         h200=(THUNDER, 17.3)),
    Case("batched-64x65536x64", "batched", Blobs(64 * 2**16, 64, 256),
         {"problem_count": 64, "k": 256}, (FLASH_KMEANS,), speedup=2),
    Case("k-nearest-1Mx3", "neighbors", Blobs(M, 3), {"k": 16, "among": M}, seconds=0.005),
    Case("segment-10M", "pointcloud.segment", Survey(10 * M), seconds=0.5),
    Case("fasterpam-100kx16", "medoids", Blobs(100 * K, 16), {"k": 100}, seconds=2),
    # 23 passes over 8.2 GB, at 80% of a pinned copy rate of 55 GB/s.
    Case("streamed-16Mx128", "split", Blobs(16 * M, 128), {"k": 64, "how": "streamed"},
         seconds=4.3),
    Case("kmeans-100Mx3", "kmeans", Blobs(100 * M, 3, 1024), {"k": 1024}),
    _make_dbscan_case("dbscan-100Mx3", Blobs(100 * M, 3), 0.12),
    Case("clump-100Mx3", "clump", Blobs(100 * M, 3), {"radius": 1.7}),
    Case("cart-10Mx20", "tree", Classes(10 * M, 20), {"method": "CART", "depth": 12}, seconds=2),

    Case("noise-kmeans-10Mx3", "kmeans", Noise(10 * M, 3), {"k": 1024}, (TORCH,), FLASH,
         speedup=1),
    Case("noise-kmeans-1Mx128", "kmeans", Noise(M, 128), {"k": 1024}, (TORCH,), FLASH, speedup=1),
    Case("noise-euclidean-32kx64", "matrix", Noise(2**15, 64), {"metric": "euclidean"}, (TORCH,),
         speedup=1),
    Case("noise-counts-1Mx3", "counts", Noise(M, 3), {"radius": 0.0245}, (KEOPS,), speedup=1),
    Case("noise-clump-1Mx3", "clump", Noise(M, 3), {"radius": 0.07}, (CUPY_LOOP,), speedup=1),

    *_make_real_cases(FLASH, (KEOPS,), (CUPY_LOOP,), (FLASHLIB,), (CUHC,)),
]
# fmt: on

CASES = {"cpu": CPU, "cuda": CUDA}
