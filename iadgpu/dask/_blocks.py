"""A Dask array as blocks of complete rows, and tasks on those blocks."""

import copy
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from iadgpu._core.array_context import ArrayContext
from iadgpu._core.arrays import Array, to_host
from iadgpu._core.config import config_context, get_config
from iadgpu._core.threads import get_thread_count
from iadgpu._ops.validation import check_rows, check_weights
from iadgpu._table import is_frame, take_table_rows


class RowBlock(NamedTuple):
    """The row range of a block, with its delayed rows and weights."""

    start: int
    stop: int
    rows: Any
    weights: Any


class DistributedRows:
    """A 2-D Dask array. `blocks` are its non-empty chunks of rows.

    If `X` is a DataFrame, `frame` is `X`, and otherwise None.
    """

    def __init__(self, X: Any, sample_weight: Any = None) -> None:
        self.frame: Any = X if hasattr(X, "columns") else None
        if hasattr(X, "to_dask_array"):
            X = X.to_dask_array(lengths=True)  # A chunk for each partition.
        elif self.frame is not None:
            X = da.from_array(
                values := np.asarray(X), chunks=("auto", -1) if values.dtype != object else -1
            )
        X = (
            X
            if isinstance(X, da.Array)
            else da.asarray(X, asarray=False)
            if hasattr(X, "ndim")
            else da.asarray(X)
        )
        if np.isnan(X.shape).any():
            X = X.copy().compute_chunk_sizes()
        if X.ndim != 2 or 0 in X.shape:
            raise ValueError(
                f"X must be 2-D (rows, features) and not empty, but its shape is {X.shape}."
            )
        self.X, self.shape = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X, X.shape
        ends = np.cumsum(self.X.chunks[0]).tolist()
        weights: Any = [None] * len(ends)
        if sample_weight is not None:
            if (weights := da.asarray(sample_weight)).shape != X.shape[:1]:
                raise ValueError(
                    f"sample_weight must have shape {X.shape[:1]}, got {weights.shape}."
                )
            weights = weights.rechunk(self.X.chunks[:1]).to_delayed()
        blocks = map(RowBlock, [0, *ends], ends, self.X.to_delayed().ravel(), weights)
        self.blocks = [block for block in blocks if block.stop > block.start]
        # Tasks apply the caller's configuration on every worker.
        self._settings = get_config() | {"progress": False}, len(self.blocks)

    @property
    def header(self) -> Any:
        """An input with the feature names of `X`, if it has any, for
        `Estimator._check_feature_names`."""
        if self.frame is None:
            return np.empty((0, self.shape[1]))
        return self.frame._meta if dask.is_dask_collection(self.frame) else self.frame

    def split_frame(self) -> list[Any]:
        """Return a delayed DataFrame for each block, with the original column names and types."""
        if not dask.is_dask_collection(self.frame):
            block_results = (
                take_table_rows(self.frame, np.arange(b.start, b.stop)) for b in self.blocks
            )
            return [dask.delayed(part, traverse=False) for part in block_results]
        partitions = zip(self.frame.to_delayed(), self.X.chunks[0], strict=True)
        return [partition for partition, row_count in partitions if row_count]

    def create_task(self, function: Callable[..., Any], *args: Any, nout: int | None = None) -> Any:
        """Return a delayed call of `function` under the caller's configuration."""
        name = f"{getattr(function, '__name__', 'task').strip('_')}-{uuid.uuid4().hex}"
        return dask.delayed(_call_with_config, nout=nout)(
            self._settings, function, *args, dask_key_name=name
        )

    def compute_first_row(self) -> np.ndarray:
        """Return the validated first row (1, d), on the host."""
        return self.create_task(_get_first_row, self.blocks[0].rows).compute()

    def assemble_array(
        self, block_results: list[Any], dtype_source: Array, trailing_shape: tuple[int, ...] = ()
    ) -> da.Array:
        """Join one delayed result per block into an array with the same row chunks as `X`."""
        meta = (
            dtype_source
            if isinstance(dtype_source, np.ndarray) and dtype_source.dtype.kind in "OUS"
            else self.X._meta
        )
        meta, results = (
            np.empty_like(meta, dtype_source.dtype, shape=(0,) * (1 + len(trailing_shape))),
            iter(block_results),
        )
        chunks = [
            da.from_delayed(
                next(results) if size else dask.delayed(meta.reshape(0, *trailing_shape)),
                (size, *trailing_shape),
                meta=meta,
            )
            for size in self.X.chunks[0]
        ]
        if len(chunks) == 1:
            return chunks[0]
        name = f"result-{uuid.uuid4().hex}"
        keys: Any = {
            (name, i, *[0] * len(trailing_shape)): (c.name, *[0] * c.ndim)
            for i, c in enumerate(chunks)
        }
        graph = HighLevelGraph.from_collections(name, keys, dependencies=chunks)
        return da.Array(graph, name, (self.X.chunks[0], *((w,) for w in trailing_shape)), meta=meta)


def _call_with_config(
    settings: tuple[dict[str, Any], int], function: Callable[..., Any], *args: Any
) -> Any:
    config, n_blocks = settings
    # Blocks run concurrently, so each gets a fraction of the threads.
    threads = config["threads"] or max(1, get_thread_count() // n_blocks)
    with config_context(**config | {"threads": threads}):
        return function(*args)


def _get_first_row(block: Array) -> np.ndarray:
    with ArrayContext(block) as context:
        return to_host(check_rows(context, block[:1]))


def check_block(
    context: ArrayContext, block: Array, weights: Array | None, start: int
) -> tuple[Array, Array | None]:
    """Return a block's validated rows and weights. All weights of one block may be zero."""
    try:
        rows = check_rows(context, block)
        if weights is not None and not to_host(
            context.xp.any((weights := context.to_device(weights)) != 0)
        ):
            return rows, context.xp.astype(weights, context.xp.float64)
        return rows, check_weights(context, weights, rows.shape[0])
    except ValueError as error:
        raise ValueError(f"In the block from row {start:,}: {error}") from error


def predict(model: Any, X: Any, *, method: str = "predict") -> da.Array:
    """Apply a fitted estimator to each block of a Dask array.

    Parameters
    ----------
    model : fitted estimator
    X : Dask array or DataFrame (n, d)
    method : str, default="predict"
        Any method that maps rows to rows, such as "transform" or "predict_proba".

    Returns
    -------
    Dask array
        It is lazy, and has the row chunks of `X`.

    Examples
    --------
    >>> import dask.array as da
    >>> import iadgpu
    >>> model = iadgpu.tree.CARTClassifier().fit([[1.0], [9.0]], [0, 1])
    >>> iadgpu.dask.predict(model, da.from_array([[2.0], [8.0], [7.0]], (2, 1))).compute().tolist()
    [0, 1, 1]
    """
    rows = DistributedRows(X)
    model = model.plain(labels=False) if hasattr(model, "plain") else _copy_without_labels(model)
    if rows.frame is None:
        blocks, example = [b.rows for b in rows.blocks], np.ones((1, rows.shape[1]), rows.X.dtype)
    else:  # The model checks the names and the order of the columns, as it does in memory.
        blocks = rows.split_frame()
        example = rows.create_task(take_table_rows, blocks[0], np.arange(1)).compute()
    example_result = to_host(_apply_method(model, method, example))
    delayed_model = dask.delayed(model, name=f"model-{uuid.uuid4().hex}", traverse=False)
    block_results = [
        rows.create_task(_apply_method, delayed_model, method, block) for block in blocks
    ]
    return rows.assemble_array(block_results, example_result, example_result.shape[1:])


def _copy_without_labels(model: Any) -> Any:
    """Return a shallow copy of `model` without `labels_`, which the workers do not need."""
    model = copy.copy(model)
    if "labels_" in vars(model):
        model.labels_ = np.empty(0, np.int32)
    return model


def _apply_method(model: Any, method: str, block: Array) -> Array:
    result = getattr(model, method)(block)
    return np.asarray(result) if is_frame(result) else result


class DistributedMixin:
    """Mixin for the subclass of an in-memory estimator whose per-row results are Dask arrays."""

    def plain(self, *, labels: bool = True) -> Any:
        """Return the equivalent in-memory estimator. With `labels`, lazy arrays are computed."""
        base_class = next(
            k for k in type(self).__mro__ if k.__module__.startswith("iadgpu.cluster")
        )
        lazy = {name: x for name, x in vars(self).items() if isinstance(x, da.Array)}
        arrays = dask.compute(lazy)[0] if labels else dict.fromkeys(lazy, np.empty(0, np.int32))
        model: Any = object.__new__(base_class)
        vars(model).update(vars(self) | arrays)
        return model
