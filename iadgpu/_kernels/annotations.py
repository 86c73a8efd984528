"""The annotation of kernel operands."""

from typing import Any, TypeAlias

# In compiled code an operand may be an array, a vector of SIMD lanes or a Triton pointer. These
# have no static type in common, so kernels do not use the protocol `_core.array_types.Array`.
Array: TypeAlias = Any
