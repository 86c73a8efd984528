"""Metric definitions and reduced distances."""
