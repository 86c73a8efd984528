"""Functions that several search kernels share. `get_kernels` does not return these modules."""
