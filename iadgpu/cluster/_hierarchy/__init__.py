"""Agglomerative and divisive hierarchies."""
