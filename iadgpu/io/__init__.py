"""Point and table files: read their columns, and write them back with new columns added."""

from iadgpu.io._cloud import LABEL, Cloud, FileError
from iadgpu.io._registry import check_output, read, write

__all__ = ["LABEL", "Cloud", "FileError", "check_output", "read", "write"]
