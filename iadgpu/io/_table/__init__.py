"""Table structure and cell parsing, shared by the tabular formats."""
