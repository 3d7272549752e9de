"""Analyses: one query per file in `sql/`, and the input tables that SQL cannot compute."""
