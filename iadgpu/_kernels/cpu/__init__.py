"""Numba kernels. Each public function takes NumPy arrays and runs on the thread pool."""
