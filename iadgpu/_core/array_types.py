"""The static type of an array of any back end."""

from typing import TYPE_CHECKING, Any, TypeAlias

Array: TypeAlias = Any

# The base of containers that are passed as an `Array` and recognised with `isinstance`.
if TYPE_CHECKING:
    ArraySubstitute: TypeAlias = Any
else:
    ArraySubstitute = object
