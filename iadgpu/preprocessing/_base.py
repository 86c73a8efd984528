"""The base class of the transformers."""

from typing import Any

from sklearn.base import TransformerMixin

from iadgpu._estimator import Estimator


class Transformer(TransformerMixin, Estimator):
    """A transformer that computes in float64, and returns float32 for float32 or narrower input."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
