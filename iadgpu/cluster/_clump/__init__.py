"""Clump search (FOREL)."""
