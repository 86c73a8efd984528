"""The report. `segmentation` prepares a table, `analysis` evaluates it, and `page` renders it."""
