"""k-means, DBSCAN, radius counts and prediction on Dask arrays of NumPy or CuPy blocks.

They run on the current `Client` if there is one, and otherwise on Dask's threads.
"""

import importlib.util

if importlib.util.find_spec("dask") is None:
    raise ModuleNotFoundError("iadgpu.dask needs Dask: pip install 'iadgpu[dask]'", name="dask")

from iadgpu.dask._blocks import predict
from iadgpu.dask._dbscan import DBSCAN
from iadgpu.dask._halos import radius_counts
from iadgpu.dask._kmeans import KMeans

__all__ = ["DBSCAN", "KMeans", "predict", "radius_counts"]
