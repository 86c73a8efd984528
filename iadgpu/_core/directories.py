"""The cache directory check that Numba, CuPy and Triton share."""

import os
import tempfile


def create_writable_directory(directory: str | os.PathLike[str]) -> bool:
    """Create `directory` if it is missing, and return whether a file can be written in it."""
    try:
        os.makedirs(directory, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True
