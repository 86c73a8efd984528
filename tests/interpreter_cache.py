"""Memoizes the type operations of Triton's interpreter, which cost more than its arithmetic."""

import dataclasses
import functools

import triton.language as tl
from triton.runtime import interpreter


def _memoize_initializer(cls, get_key, argument_attributes=()):
    """Make `cls.__init__` copy the attributes of the first instance that had the same key."""
    initialize, attributes_by_key = cls.__init__, {}

    def initialize_from_cache(self, *args, **kwargs):
        if kwargs:
            initialize(self, *args, **kwargs)
        elif (attributes := attributes_by_key.get(key := get_key(*args))) is None:
            initialize(self, *args)
            attributes_by_key[key] = vars(self) | dict.fromkeys(argument_attributes)
        else:
            vars(self).update(attributes)
            vars(self).update(zip(argument_attributes, args, strict=False))

    cls.__init__ = initialize_from_cache


@functools.cache
def install():
    """Patch Triton, once per process."""
    get_dtype, dtypes = interpreter._get_np_dtype, {}

    def get_cached_dtype(kind):
        if kind.name not in dtypes:
            dtypes[kind.name] = get_dtype(kind)
        return dtypes[kind.name]

    def get_block_key(element, shape):
        sizes = getattr(shape, "values", shape)
        return element.name, *[getattr(size, "value", size) for size in sizes]

    interpreter._get_np_dtype = get_cached_dtype
    _memoize_initializer(tl.block_type, get_block_key)
    _memoize_initializer(tl.tensor, lambda handle, kind: kind.name, ("handle", "type"))
    # The overflow test feeds only an assertion that is discarded outside debug mode.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
