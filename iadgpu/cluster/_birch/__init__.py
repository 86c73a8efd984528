"""Clustering with a CF tree: BIRCH and TwoStep."""
