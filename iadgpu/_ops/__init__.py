"""Primitives. Each has one contract, which a portable implementation defines and kernels follow."""
