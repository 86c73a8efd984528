"""Spatial indexes and the searches that use them."""
