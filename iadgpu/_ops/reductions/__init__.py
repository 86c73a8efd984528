"""Reductions over rows, groups and segments."""
