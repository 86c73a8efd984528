"""Element kernels: one source each, which runs in Numba, in Triton and on portable arrays."""
