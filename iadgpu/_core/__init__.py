"""Namespaces, transfers, validation, configuration, compilation, threads and progress."""
